import numpy as np
import pytest
import tensorflow as tf
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec

from tests import rows as R
from tfa_ext import returns
from tfa_ext.agents import RecurrentDqnAgent
from tfa_ext.networks import RecurrentQNetwork
from tfa_ext.policies._state_recording import RecordedInfo

ACTION = BoundedTensorSpec([], tf.int64, 0, 2)
MASKED = {"board": R.SPEC.observation, "mask": BoundedTensorSpec([3], tf.int32, 0, 1)}
PLAIN = {"normalize_observations": False, "normalize_values": False}


def split(observation):
    return observation["board"], observation["mask"]


@pytest.mark.parametrize(
    ("kind", "n", "burn_in", "rescaled"),
    [(RecurrentQNetwork, 3, 2, True), (RecurrentQNetwork, 1, 0, False), (QRnnNetwork, 3, 1, False)],
)
def test_errors_and_priorities_match_a_naive_loop(kind, n, burn_in, rescaled):
    rng = np.random.default_rng(0)
    size = {"lstm_size": (8,)} if kind is QRnnNetwork else {"cell": "lstm", "rnn_size": 8}
    size |= {} if kind is QRnnNetwork else {"changes": False}
    online, target = (kind(R.SPEC.observation, ACTION, **size) for _ in range(2))
    agent = RecurrentDqnAgent(
        time_step_spec(MASKED),
        ACTION,
        online,
        target_q_network=target,
        observation_and_action_constraint_splitter=split,
        n_step_update=n,
        burn_in=burn_in,
        value_rescaling=rescaled,
        gamma=0.9,
        reward_scale_factor=2.0,
        normalize_observations=False,
    )
    for variable in target.variables:
        variable.assign_add(rng.normal(0, 0.1, variable.shape))
    windows = [
        R.episode(20)[3:10],
        R.padded(R.episode(4, "limit"), 7),
        R.padded(R.episode(6)[2:], 7),
        (R.episode(5, "limit") + R.episode(9))[2:9],
    ]
    data = R.to_trajectory(windows)
    board, mask = (
        rng.normal(size=(4, 7, 3)).astype(np.float32),
        1 - np.eye(3, dtype=np.int32)[rng.integers(3, size=(4, 7))],
    )
    states = tuple(rng.normal(size=(4, 7, 8)).astype(np.float32) for _ in range(2))
    data = data._replace(
        observation={"board": board, "mask": mask}, policy_info=RecordedInfo(states, ())
    )
    start = tf.nest.pack_sequence_as(
        online.state_spec, [tf.constant(part[:, 0]) for part in states]
    )
    q, target_q = (
        net(tf.constant(board), tf.constant(data.step_type), start)[0].numpy()
        for net in (online, target)
    )

    expected = np.zeros((4, 6))
    for (b, t), _ in np.ndenumerate(expected):
        rows = windows[b]
        if rows[t].step_type == R.LAST or (t < burn_in and rows[0].step_type != R.FIRST):
            continue
        total, weight, end = 0.0, 1.0, t
        while end < min(t + n, 6) and rows[end].step_type != R.LAST:
            total, weight = total + weight * 2 * rows[end].reward, weight * 0.9 * rows[end].discount
            end += 1
        value = target_q[b, end, np.argmax(np.where(mask[b, end], q[b, end], -np.inf))]
        if rows[end].step_type == R.LAST:
            value = target_q[b, end][mask[b, end] > 0].mean()
        if rescaled:
            total = returns.rescale_value(total + weight * returns.inverse_rescale_value(value))
        else:
            total += weight * value
        expected[b, t] = total - q[b, t, data.action[b, t]]

    loss, extra = agent.loss(data)
    np.testing.assert_allclose(extra.td_error, expected, atol=1e-4)
    assert float(loss) == pytest.approx(np.mean(expected[expected != 0] ** 2), rel=1e-4)
    errors = [np.abs(row[row != 0]) for row in expected]
    np.testing.assert_allclose(
        extra.priorities, [0.9 * e.max() + 0.1 * e.mean() for e in errors], rtol=1e-4
    )


def test_the_target_sees_the_first_observation():
    network = RecurrentQNetwork(R.SPEC.observation, ACTION)
    agent = RecurrentDqnAgent(
        time_step_spec(R.SPEC.observation), ACTION, network, n_step_update=1, **PLAIN
    )
    data = R.to_trajectory([R.episode(3)])

    def first_target(data):
        return (
            agent.loss(data).extra.td_error[0, 0]
            + network(data.observation, data.step_type)[0][0, 0, 0]
        )

    shifted = data._replace(observation=data.observation + 100 * np.eye(4, 1, dtype=np.float32))
    assert abs(first_target(shifted) - first_target(data)) > 1e-3


def test_no_gradient_passes_through_the_burn_in():
    network = RecurrentQNetwork(
        R.SPEC.observation,
        ACTION,
        input_fc_layer_params=(),
        cell="lstm",
        rnn_size=64,
        changes=False,
    )
    agent = RecurrentDqnAgent(
        time_step_spec(R.SPEC.observation), ACTION, network, burn_in=2, **PLAIN
    )
    # Only the burn-in rows use the first feature.
    data = R.to_trajectory([R.episode(9)[1:7]])
    data.observation[0, :2, 0] = 1
    kernel = next(variable for variable in network.variables if variable.shape == (3, 256))
    before = kernel.numpy()
    agent.train(data)
    assert (kernel.numpy() != before).any(axis=1).tolist() == [False, False, True]


@pytest.mark.parametrize("network_spec", [MASKED, MASKED["board"], None])
def test_each_environment_explores_at_its_own_rate_among_legal_actions(network_spec):
    action_spec = BoundedTensorSpec([1], tf.int32, 5, 7)
    network = network_spec and RecurrentQNetwork(network_spec, action_spec)
    agent = RecurrentDqnAgent(
        time_step_spec(MASKED),
        action_spec,
        network,
        observation_and_action_constraint_splitter=split,
        epsilon_greedy=[0.0, 0.4, 1.0],
    )
    # Every value is negative, and the illegal action's is the highest.
    bias = (network or agent._target_q_network).trainable_variables[-1]
    bias.assign([0, -9, -20] if network else [0, 0, -9, -20] * 5)
    step = restart({"board": tf.zeros([6000, 3]), "mask": tf.tile([[0, 1, 1]], [6000, 1])}, 6000)
    policy = agent.collect_policy
    actions = policy.action(step, policy.get_initial_state(6000)).action.numpy().reshape(2000, 3)
    assert set(actions.flat) == {6, 7}
    np.testing.assert_allclose((actions == 7).mean(0), [0, 0.2, 0.5], atol=0.04)
