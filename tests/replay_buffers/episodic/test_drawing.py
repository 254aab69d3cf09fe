"""Windows that start anywhere, and packed sequences."""

import collections
import itertools

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tfa_ext import agents, networks, returns, shapes
from tfa_ext.replay_buffers import EpisodicReplayBuffer, StatefulEpisodicReplayBuffer

PLANS = [[1, (30, "limit"), (3, "no_boundary")], [(2, "cut"), 7, (1, "no_boundary")]]


@pytest.fixture(scope="module")
def filled():
    """A buffer that has evicted episodes and has running ones, and its real transitions."""
    buffer = EpisodicReplayBuffer(R.SPEC, capacity=14, seed=0, episode_ends="pad")
    added = R.fill(buffer, PLANS, 81)
    held = set(R.to_rows(buffer.gather_all())[0])
    return buffer, {
        row
        for rows in zip(*added)
        for row, following in itertools.pairwise(rows)
        if row in held and (row.true_end or row.episode == following.episode)
    }


def assert_uniform(rows, expected):
    counts = collections.Counter(rows)
    assert set(counts) == expected
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_folded_windows_train_every_action_equally_often(filled):
    buffer, transitions = filled
    pairs = returns.n_step_transitions(buffer.sample(6000, 4)[0], gamma=0.9)
    assert not np.any(pairs.is_boundary()[:, 0])
    assert_uniform((pair[0][:3] for pair in R.to_rows(pairs)), {row[:3] for row in transitions})


def test_every_transition_is_equally_likely_in_every_column_of_a_packed_sample(filled):
    buffer, transitions = filled
    experience, _ = buffer.sample_packed(6000, 12)
    valid = shapes.valid_mask(experience).numpy()
    for column in (0, 5, 10):
        rows = R.to_rows(tf.nest.map_structure(lambda field, at=column: field[:, at], experience))
        assert_uniform(itertools.compress(rows, valid[:, column]), transitions)


def test_the_packed_dataset_has_one_shape_and_no_padding(filled):
    buffer = filled[0]
    dataset = StatefulEpisodicReplayBuffer(buffer).as_packed_dataset(3, 40)
    assert dataset.element_spec[0].observation.shape == (3, 40, 3)
    assert dataset.element_spec[1] == tf.TensorSpec([3, 40], tf.int64)
    for rows in R.to_rows(next(iter(dataset))[0]):
        assert len({row[:3] for row in rows}) == 40


def test_an_episode_that_lost_its_start_takes_no_state_from_its_neighbour():
    buffer = EpisodicReplayBuffer(R.SPEC, seed=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="is empty.*two rows"):
        buffer.sample_packed(50, 4)
    buffer.add_sequence(R.to_trajectory(R.episode(4)[2:]))
    experience, _ = buffer.sample_packed(50, 4)
    starts = experience.observation.numpy()[..., 2] == 2
    assert set(experience.step_type.numpy()[:, 0][starts[:, 0]]) == {R.MID}
    assert set(experience.step_type.numpy()[:, 1:][starts[:, 1:]]) == {R.FIRST}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EpisodicReplayBuffer(R.SPEC, episode_ends="cross"), "sample_packed"),
        (lambda: EpisodicReplayBuffer(R.SPEC.reward, episode_ends="pad"), "Trajectory"),
        (lambda: EpisodicReplayBuffer(R.SPEC.reward).sample_packed(2, 4), "Trajectory"),
        (lambda: EpisodicReplayBuffer(R.SPEC).sample_packed(2, 1), "at least 2"),
        (lambda: EpisodicReplayBuffer(R.SPEC).as_packed_dataset(None, 4), "batch size"),
    ],
)
def test_what_cannot_be_drawn_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_loss_and_gradient_are_those_of_the_same_episodes_padded():
    network = networks.RecurrentQNetwork(R.SPEC.observation, R.SPEC.action, rnn_size=4)
    agent = agents.RecurrentDqnAgent(time_step_spec(R.SPEC.observation), R.SPEC.action, network)
    buffer, random = EpisodicReplayBuffer(agent.collect_data_spec, seed=0), np.random.default_rng(0)
    for column in R.columns([[1, (14, "limit"), 3], [(2, "limit"), 4]], 24):
        info = tf.nest.map_structure(
            lambda spec: random.normal(size=(2, *spec.shape)), agent.collect_data_spec.policy_info
        )
        buffer.add_batch(R.to_trajectory(column)._replace(policy_info=info))
    packed, info = buffer.sample_packed(6, 10)
    pieces = []
    for sequence, ids in enumerate(info.ids.numpy()):
        cuts = [0, *np.flatnonzero(np.diff(ids)) + 1, len(ids)]
        for at in ((sequence, slice(*bounds)) for bounds in itertools.pairwise(cuts)):
            pieces.append(tf.nest.map_structure(lambda field, at=at: field[at], packed))
    assert len(pieces) > 12
    assert np.any(packed.step_type[:, 0] == R.MID)

    def loss_and_gradients(experience):
        with tf.GradientTape() as tape:
            loss = agent.loss(experience).loss
        return [loss, *tape.gradient(loss, network.trainable_variables)]

    for ours, theirs in zip(*map(loss_and_gradients, (packed, shapes.pad_and_stack(pieces)))):
        assert np.any(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
