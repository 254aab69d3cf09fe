"""Values must not drift upwards where episodes end at a time limit."""

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tfa_ext import agents, networks

SEEN, ACTIONS = tf.TensorSpec([8]), BoundedTensorSpec([], tf.int64, 0, 63)


def test_noise_at_the_final_observation_is_not_taken_for_value():
    """Every action pays noise alone, so every value is 0."""
    rng = np.random.default_rng(0)
    network = networks.RecurrentQNetwork(SEEN, ACTIONS, rnn_size=(), heads=2, layer_norm=True)
    agent = agents.RecurrentDqnAgent(time_step_spec(SEEN), ACTIONS, network, trim_padding=False)
    train = tf.function(agent.train, autograph=False)
    rows = R.to_trajectory([R.episode(1, "limit")] * 64)
    for _ in range(400):
        rows = rows._replace(
            observation=np.float32(rng.normal(size=(64, 2, 8))),
            action=rng.integers(64, size=(64, 2)),
            reward=np.float32(rng.normal(size=(64, 2))),
        )
        train(rows)
    assert abs(np.mean(agent.q_values(rows))) < 0.5
