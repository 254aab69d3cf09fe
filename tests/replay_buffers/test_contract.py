"""What agents rely on, from the local buffers and from a real Reverb server alike."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment

from tests import rows as R
from tests.replay_buffers.core.test_models import ENVS, PLANS, WINDOW, model_windows
from tests.replay_buffers.servers import start_server
from tfa_ext import agents, environments, policies, replay_buffers, shapes
from tfa_ext.replay_buffers import ReverbReplayBuffer


@pytest.fixture(params=["local", "reverb"])
def make(request):
    servers = []

    def build(spec, length, stride=1, priority_exponent=0.0):
        if request.param == "reverb":
            server, address = start_server(spec, priority_exponent)
            servers.append(server)
            return ReverbReplayBuffer(spec, "rows", length, address, stride=stride)
        if length is None:
            return replay_buffers.EpisodicReplayBuffer(spec, completed_only=True)
        if priority_exponent:
            return replay_buffers.PrioritizedSequenceReplayBuffer(
                spec, ENVS, priority_exponent=priority_exponent
            )
        return replay_buffers.SequenceReplayBuffer(spec, ENVS, stride=stride)

    yield build
    for server in servers:
        server.stop()


def with_episodes_closed(plans):
    """Twelve columns, and then one that starts new episodes."""
    return [*R.columns(plans, 12), [R.episode(2, env=env, number=99)[0] for env in range(ENVS)]]


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_windows_are_those_of_the_model(make, stride):
    buffer = make(R.SPEC, WINDOW, stride)

    @settings(max_examples=5)
    @given(plans=PLANS)
    def check(plans):
        buffer.clear()
        assert not buffer.can_sample(WINDOW)
        history = with_episodes_closed(plans)
        for column in history:
            buffer.add_batch(R.to_trajectory(column))
        if expected := model_windows(history, 99, "pad", stride):
            assert buffer.can_sample(WINDOW)
            experience, info = buffer.sample(300, WINDOW)
            assert set(R.to_rows(experience)) == expected
            np.testing.assert_allclose(info.probabilities, 1 / len(expected), rtol=1e-5)

    check()


def test_episodes_come_whole_and_padded_with_their_masks(make):
    buffer = make(R.SPEC, None)
    history = R.fill(buffer, [[3, (2, "limit"), 4], [(4, "no_boundary"), 1, 5]], 12)
    buffer.add_batch(R.to_trajectory([R.episode(2, env=env, number=9)[0] for env in range(ENVS)]))
    episodes = [
        list(rows)
        for stream in zip(*history)
        for _, rows in itertools.groupby(stream, lambda row: row.episode)
    ]
    experience, _ = next(iter(buffer.as_dataset(100)))
    assert set(R.to_rows(experience)) == {R.padded(rows, 6) for rows in episodes}
    assert set(np.sum(shapes.valid_mask(experience), axis=1)) == {1, 2, 3, 4, 5}


def test_priorities_steer_samples_and_bad_ones_are_refused(make):
    buffer = make(R.SPEC, 2, priority_exponent=1.0)
    R.fill(buffer, [[2], [2]], 3)
    experience, info = buffer.sample(100, 2)
    priorities = 1 + 2 * experience.observation[:, 0, 2]
    tf.random.set_seed(1)
    tf.function(buffer.update_priorities)(info.keys, priorities)
    buffer.update_priorities([2**40], [1.0])
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="finite and not neg"):
        buffer.update_priorities(info.keys, -priorities)
    experience, info = buffer.sample(800, 2)
    second = experience.observation[:, 0, 2].numpy() == 1
    assert second.mean() == pytest.approx(0.75, abs=0.08)
    np.testing.assert_allclose(info.probabilities, np.where(second, 3 / 8, 1 / 8), rtol=1e-5)
    np.testing.assert_allclose(info.weights, np.where(second, 3**-0.6, 1), rtol=1e-5)
    # Four new windows, each with the highest priority so far.
    R.fill(buffer, [[2], [2]], 3)
    assert set(np.round(buffer.sample(200, 2)[1].probabilities * 20)) == {1, 3}


def test_an_agent_trains_on_what_a_driver_stored_with_its_state(make):
    env = TFPyEnvironment(environments.load("CartPole-P", ENVS, seed=0))
    agent = agents.RecurrentDqnAgent(env.time_step_spec(), env.action_spec(), burn_in=1)
    buffer = make(agent.collect_data_spec, 5, stride=2, priority_exponent=0.9)
    tf.function(
        DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=60).run
    )()

    @tf.function
    def train():
        experience, info = buffer.sample(32, 5)
        loss, extra = agent.train(experience, weights=info.weights)
        buffer.update_priorities(info.keys, extra.priorities)
        return experience, loss

    experience, loss = train()
    state = policies.StateRecordingPolicy.initial_state(experience)[0].numpy()
    assert state[experience.step_type[:, 0] != R.FIRST].any(axis=1).all()
    assert 0 < loss < 100
    assert len(set(buffer.sample(64, 5)[1].weights.numpy())) > 2
