"""What keeps banded values from running away on actions that are seldom tried."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import Trajectory, time_step_spec

from tests import rows as R
from tfa_ext import agents, networks

SEEN, TRIED = tf.TensorSpec([8]), 4


def agent_for(actions, dueling=None, **options):
    tf.keras.utils.set_random_seed(0)
    action_spec = BoundedTensorSpec([], tf.int64, 0, actions - 1)
    network = networks.RecurrentQNetwork(SEEN, action_spec, rnn_size=(), heads=3, dueling=dueling)
    options.update(trim_padding=False, normalize_observations=False)
    return agents.RecurrentDqnAgent(time_step_spec(SEEN), action_spec, network, **options)


def rows_that_pay(reward, rng):
    """Of a task without ends, in which only the first few actions are ever taken."""
    ones, middle = np.ones((1, 128), np.float32), np.full((1, 128), R.MID, np.int32)
    observation, action = np.float32(rng.normal(size=(1, 128, 8))), rng.integers(TRIED, size=128)
    return Trajectory(middle, observation, action[None], (), middle, reward * ones, ones)


def tried_and_untried(agent, reward):
    rng, train = np.random.default_rng(0), tf.function(agent.train, autograph=False)
    for _ in range(400):
        train(data := rows_that_pay(reward, rng))
    values = agent.q_values(data).numpy()
    return values[..., :TRIED].mean(), values[..., TRIED:].mean()


def test_untried_actions_stay_further_behind_rising_values_than_under_a_plain_head():
    tried, untried = tried_and_untried(agent_for(64), 1)
    plain = tried_and_untried(agent_for(64, dueling=False, advantage_penalty=0), 1)
    assert tried - untried > 2 * (plain[0] - plain[1]) > 0


def test_untried_actions_do_not_hold_up_falling_values():
    # On their way to -100. Without the penalty they stop near -16.
    assert max(tried_and_untried(agent_for(64), -1)) < -35


@pytest.mark.parametrize(("actions", "weight"), [(10, 0), (11, 1)])
def test_the_default_penalty_matches_a_naive_loop(actions, weight, eagerly):
    rng = np.random.default_rng(0)
    agent, without = agent_for(actions), agent_for(actions, advantage_penalty=0)
    for ours, theirs in zip(agent.trainable_variables, without.trainable_variables, strict=True):
        theirs.assign(ours.assign(0.3 * rng.normal(size=ours.shape)))
    data = rows_that_pay(1, rng)
    outputs = agent._q_network(data.observation, data.step_type)[0].numpy()[0]
    variances = [
        sum((1 - gamma) * np.var(row[band]) for band, gamma in ((1, 0.9), (2, 0.99)))
        for row in outputs[:-1]
    ]
    added = float(agent.loss(data).loss - without.loss(data).loss)
    assert added == pytest.approx(weight * np.mean(variances), rel=1e-3)


def test_a_penalty_that_cannot_work_is_refused():
    specs = time_step_spec(SEEN), R.SPEC.action
    with pytest.raises(ValueError, match="no effect without shorter_gammas"):
        agents.RecurrentDqnAgent(*specs, shorter_gammas=(), advantage_penalty=1)
    with pytest.raises(ValueError, match="advantage_penalty"):
        agents.RecurrentDqnAgent(*specs, advantage_penalty=-1)
