import contextlib

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.policies import EpsilonGreedyPolicy
from tf_agents.policies.q_policy import QPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy

from tfa_ext import environments
from tfa_ext.policies import StateRecordingPolicy
from tfa_ext.replay_buffers import SequenceReplayBuffer


def test_the_state_from_before_each_row_is_stored_also_while_exploring():
    env = TFPyEnvironment(environments.load("CartPole-P", 1, seed=0))
    network = QRnnNetwork(env.observation_spec(), env.action_spec(), lstm_size=(8,))
    greedy = QPolicy(env.time_step_spec(), env.action_spec(), network)
    policy = StateRecordingPolicy(EpsilonGreedyPolicy(greedy, epsilon=1.0))
    buffer = SequenceReplayBuffer(policy.trajectory_spec, 1)
    tf.function(
        DynamicStepDriver(env, policy, [buffer.add_batch], num_steps=60).run, autograph=False
    )()

    rows, (windows, info) = buffer.gather_all(), buffer.sample(12, 4)
    stored = policy.initial_state(windows)
    assert [part.shape for part in stored] == [(12, 8)] * 2
    for index, start in enumerate(info.ids[:, 0].numpy()):
        true_state = network.get_initial_state(1)
        if not rows.is_first()[0, start]:
            _, true_state = network(rows.observation[:, :start], rows.step_type[:, :start])
        for part, true_part in zip(stored, true_state):
            np.testing.assert_allclose(part[index], true_part[0], atol=1e-5)


@pytest.mark.parametrize("way", ["no info", "no info, in a graph", "info_spec"])
def test_a_random_policy_warms_up_a_buffer_with_zero_states(way):
    env = TFPyEnvironment(environments.load("CartPole-v1", 2, seed=0))
    specs = env.time_step_spec(), env.action_spec()
    network = QRnnNetwork(env.observation_spec(), env.action_spec(), lstm_size=(8,))
    policy = StateRecordingPolicy(QPolicy(*specs, network))
    buffer = SequenceReplayBuffer(policy.trajectory_spec, 2)
    random = RandomTFPolicy(*specs, info_spec=policy.info_spec if way == "info_spec" else ())
    run = DynamicStepDriver(env, random, [buffer.add_batch], num_steps=6).run
    warns = pytest.warns(UserWarning, match="zeros are stored")
    with contextlib.nullcontext() if way == "info_spec" else warns:
        (tf.function(run) if "graph" in way else run)()
    rows = buffer.gather_all()
    assert rows.observation.numpy().all()
    np.testing.assert_array_equal(rows.policy_info.policy_state, np.zeros((2, 2, 3, 8)))
