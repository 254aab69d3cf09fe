import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.policies import EpsilonGreedyPolicy
from tf_agents.policies.q_policy import QPolicy

from tests import rows as R
from tfa_ext import environments
from tfa_ext.policies import StateRecordingPolicy
from tfa_ext.replay_buffers import SequenceReplayBuffer


def test_the_state_from_before_each_row_is_stored_also_while_exploring():
    env = TFPyEnvironment(environments.load("CartPole-P", 1, seed=0))
    network = QRnnNetwork(env.observation_spec(), env.action_spec(), lstm_size=(8,))
    greedy = QPolicy(env.time_step_spec(), env.action_spec(), network)
    policy = StateRecordingPolicy(EpsilonGreedyPolicy(greedy, epsilon=1.0))
    buffer = SequenceReplayBuffer(policy.trajectory_spec, 1)
    tf.function(DynamicStepDriver(env, policy, [buffer.add_batch], num_steps=60).run)()

    rows, (windows, info) = buffer.gather_all(), buffer.sample(12, 4)
    stored = policy.initial_state(windows)
    assert [part.shape for part in stored] == [(12, 8)] * 2
    for index, start in enumerate(info.ids[:, 0].numpy()):
        true_state = network.get_initial_state(1)
        if not rows.is_first()[0, start]:
            _, true_state = network(rows.observation[:, :start], rows.step_type[:, :start])
        for part, true_part in zip(stored, true_state):
            np.testing.assert_allclose(part[index], true_part[0], atol=1e-5)


@pytest.mark.parametrize("in_graph", [False, True])
def test_sparse_state_is_right_at_row_0_and_small(in_graph):
    from tfa_ext.policies._state_recording import RecordedInfo

    spec = R.SPEC._replace(policy_info=RecordedInfo((tf.TensorSpec([64]),), ()))
    sparse, dense = (
        SequenceReplayBuffer(spec, 2, 61, stride=5, sparse_state=flag) for flag in (True, False)
    )
    add = tf.function(sparse.add_batch) if in_graph else sparse.add_batch

    def state_of(rows):
        """Unique to each row, but the same at every episode's start, as a policy's is."""
        observation = np.asarray(rows.observation)
        return (observation @ np.float32([1e4, 100, 1])) * (observation[..., 2] > 0) + 0.5

    for column in R.columns([[1, 23, 6, 5], [11, (7, "cut")]], 150):
        rows = R.to_trajectory(column)
        add(rows._replace(policy_info=RecordedInfo((np.tile(state_of(rows)[:, None], 64),), ())))
    windows, _ = sparse.sample(500, 3)
    np.testing.assert_array_equal(
        StateRecordingPolicy.initial_state(windows)[0][:, 7], state_of(windows)[:, 0]
    )
    sizes = [sum(v.numpy().nbytes for v in buffer.variables()) for buffer in (sparse, dense)]
    assert sizes[0] < 0.4 * sizes[1]
