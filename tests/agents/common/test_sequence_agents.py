"""What holds for both recurrent agents."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.ddpg.critic_rnn_network import CriticRnnNetwork
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.policies import PolicySaver
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec
from tf_agents.train import Learner
from tf_agents.trajectories import restart, time_step_spec
from tf_agents.utils import common

from tests import rows as R
from tfa_ext import environments, networks, shapes
from tfa_ext.agents import RecurrentDqnAgent, RecurrentSacAgent

TIME_STEP = time_step_spec(R.SPEC.observation)
PLAIN = {"normalize_observations": False, "normalize_values": False}
SMALL = {
    "input_fc_layer_params": (8,),
    "cell": "lstm",
    "rnn_size": 8,
    "output_fc_layer_params": (16,),
}
ACTIONS = {
    "dqn": BoundedTensorSpec([1], tf.int64, 0, 1),
    "discrete_sac": R.SPEC.action,
    "sac": BoundedTensorSpec([], tf.float32, -1, 2),
}
each_agent = pytest.mark.parametrize("name", ACTIONS)


def build(name, optimizer=lambda: tf.keras.optimizers.legacy.SGD(0.1), critic=None, **options):
    tf.keras.utils.set_random_seed(0)
    specs = R.SPEC.observation, ACTIONS[name]
    if name == "dqn":
        network = networks.RecurrentQNetwork(*specs, **SMALL)
        # The rows that the heads rehearse could not be put back after an update.
        options.setdefault("head_updates", 0)
        return RecurrentDqnAgent(TIME_STEP, specs[1], network, optimizer(), **options)
    critic = critic or networks.RecurrentCriticNetwork(*specs, **SMALL)
    actor = networks.RecurrentActorNetwork(*specs, **SMALL)
    return RecurrentSacAgent(
        TIME_STEP, specs[1], critic, actor, optimizer(), optimizer(), optimizer(), **options
    )


@functools.cache
def shared(name):
    return build(name, burn_in=2, gamma=0.9, **PLAIN)


def experience(name, rows):
    data, spec = R.to_trajectory(rows), ACTIONS[name]
    action = data.action.astype(spec.dtype.as_numpy_dtype)
    return data._replace(action=action.reshape(*action.shape, *spec.shape))


def loss(agent, data, weights=None):
    return float(agent.loss(data, weights).loss)


def after_one_update(agent, data):
    """The loss that `train` reports and the variables after it. The agent is then put back."""
    variables = [*agent.variables]
    before = [variable.numpy() for variable in variables]
    reported = float(agent.train(data).loss)
    after = [variable.numpy() for variable in variables]
    for variable, value in zip(variables, before):
        variable.assign(value)
    assert any((a != b).any() for a, b in zip(after, before) if a.ndim)
    return reported, after


@each_agent
@pytest.mark.parametrize("end", ["terminal", "limit", "cut"])
def test_padding_changes_neither_loss_nor_update(name, end, eagerly):
    agent, rows = shared(name), R.episode(4, end)
    bare, padded = experience(name, rows), experience(name, [R.padded(rows, 9)])
    (reported, after), (reported_padded, after_padded) = (
        after_one_update(agent, d) for d in (bare, padded)
    )
    assert loss(agent, bare) == pytest.approx(reported) == reported_padded
    for left, right in zip(after, after_padded):
        np.testing.assert_allclose(left, right, atol=1e-6)


@pytest.mark.parametrize("name", ["dqn", "discrete_sac"])
def test_the_loss_is_a_weighted_mean_over_real_transitions(name, eagerly):
    agent, episodes = shared(name), [experience(name, R.episode(n)) for n in (2, 6)]
    short, long = (loss(agent, episode) for episode in episodes)
    assert loss(agent, episodes) == pytest.approx((2 * short + 6 * long) / 8, rel=1e-5)
    weighted = pytest.approx(3 * 2 * short / 8, rel=1e-5)
    assert loss(agent, episodes, [3.0, 0.0]) == weighted
    assert loss(agent, episodes, np.outer([3, 0], np.ones(7))) == weighted
    first, rest = (loss(agent, episodes[1], [w]) for w in (np.eye(7)[0], 1 - np.eye(7)[0]))
    assert first + rest == pytest.approx(long, rel=1e-5)
    with pytest.raises(ValueError, match=r"weights has shape \(1, 6\)"):
        agent.loss(episodes[1], np.ones((1, 6)))


@each_agent
def test_only_a_time_limit_bootstraps_from_the_final_observation(name, eagerly):
    def moves(end):
        data = experience(name, R.episode(3, end))
        other = data._replace(observation=data.observation + 5 * np.eye(4, 1, -3, np.float32))
        return loss(shared(name), data) != loss(shared(name), other)

    assert moves("limit")
    assert not moves("terminal")


@each_agent
def test_burn_in_rows_warm_the_state_but_carry_no_loss(name, eagerly):
    agent = shared(name)

    def change(rows, field):
        data = experience(name, rows)
        values = getattr(data, field).copy()
        values[0] += 3
        return loss(agent, data) != loss(agent, data._replace(**{field: values}))

    opening, later = R.episode(9)[:6], R.episode(9)[2:8]
    assert change(later, "observation")
    assert not change(later, "reward")
    assert change(opening, "reward")
    for rows in (later[:3], later[:1], [R.episode(1)[-1]] * 4):
        assert loss(agent, experience(name, rows)) == 0


@each_agent
def test_lengths_and_batch_sizes_share_one_trace(name):
    agent = shared(name)
    train = common.function(agent.train)
    for lengths in ([2], [3], [5, 8], [1, 1, 13]):
        batch = shapes.pad_and_stack([experience(name, R.episode(n)) for n in lengths])
        assert train(batch).extra.priorities.shape == [len(lengths)]
    traced = [f for (key, _), f in agent._traces.functions.items() if key == "train"]
    # Creating the optimiser's variables may add one trace.
    assert sum(function.experimental_get_tracing_count() for function in traced) <= 2


@pytest.mark.quick
@each_agent
def test_they_learn_what_only_memory_can_tell(name):
    """The first observation says which action pays two steps later."""
    rng = np.random.default_rng(0)
    agent = build(
        name,
        lambda: tf.keras.optimizers.legacy.Adam(1e-2),
        gamma=0.5,
        train_step_counter=tf.Variable(0),
    )
    for _ in range(250):
        data, cue = experience(name, [R.episode(3)] * 32), rng.integers(2, size=32)
        action = (
            rng.uniform(-1, 2, data.action.shape)
            if name == "sac"
            else rng.integers(2, size=data.action.shape)
        )
        data.observation[:, 0, 0], data.reward[:] = 2 * cue - 1, 0
        data.reward[:, 2] = 3 * (action[:, 2].reshape(32) - 0.5) * (2 * cue - 1)
        agent.train(data._replace(action=action.astype(data.action.dtype)))
    state = agent.policy.get_initial_state(2)
    for t in range(3):
        observation = np.float32([[-1 * (t == 0), 0, t], [1 * (t == 0), 0, t]])
        step = restart(tf.constant(observation), 2)._replace(step_type=tf.fill([2], min(t, 1)))
        action, state, _ = agent.policy.action(step, state)
    best = [ACTIONS[name].minimum, ACTIONS[name].maximum]
    np.testing.assert_allclose(np.reshape(action, -1), best, atol=0.3)


@pytest.mark.parametrize(
    ("kind", "env_name"), [(RecurrentDqnAgent, "CartPole-P"), (RecurrentSacAgent, "Pendulum-V")]
)
def test_stock_driver_buffer_learner_and_saver(kind, env_name, tmp_path):
    env = TFPyEnvironment(
        environments.PreviousActionRewardWrapper(environments.load(env_name, 2, 0))
    )
    agent = kind(env.time_step_spec(), env.action_spec(), burn_in=2)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 2)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=80)
    tf.function(driver.run, autograph=False)()
    learner = Learner(
        str(tmp_path), agent.train_step_counter, agent, lambda: buffer.as_dataset(4, 12)
    )
    assert np.isfinite(learner.run(iterations=3).loss)
    assert agent.train_step_counter == 3

    for name, policy in (("collect", agent.collect_policy), ("greedy", agent.policy)):
        PolicySaver(policy).save(str(tmp_path / name))
        saved, step = tf.saved_model.load(str(tmp_path / name)), env.current_time_step()
        theirs, ours = (each.action(step, each.get_initial_state(2)) for each in (saved, policy))
        np.testing.assert_allclose(
            *(tf.nest.flatten(s.state)[0] for s in (theirs, ours)), atol=1e-6
        )
    np.testing.assert_allclose(theirs.action, ours.action, atol=1e-6)


@pytest.mark.parametrize("kind", [RecurrentDqnAgent, RecurrentSacAgent])
def test_with_running_statistics_loss_gives_what_train_reports_and_moves_nothing(kind, eagerly):
    agent, data = kind(TIME_STEP, R.SPEC.action), R.to_trajectory([R.episode(6)])
    before = [variable.numpy() for variable in agent.variables]
    expected = loss(agent, data)
    np.testing.assert_equal([variable.numpy() for variable in agent.variables], before)
    assert float(agent.train(data).loss) == pytest.approx(expected)


def test_sac_takes_a_feed_forward_critic_at_any_length_and_refuses_a_leaky_one(eagerly):
    specs = R.SPEC.observation, ACTIONS["sac"]
    agent = build("sac", critic=CriticNetwork(specs, joint_fc_layer_params=(8,)))
    assert np.isfinite([agent.train(experience("sac", R.episode(n))).loss for n in (2, 7)]).all()
    with pytest.raises(ValueError, match="Use RecurrentCriticNetwork"):
        build("sac", critic=CriticRnnNetwork(specs, lstm_size=(4,)))


def test_discrete_sac_matches_a_naive_loop(eagerly):
    soft = {"initial_log_alpha": -0.5, "entropy_in_targets": True, "n_step_update": 1}
    agent, rows = build("discrete_sac", gamma=0.9, **soft, **PLAIN), R.episode(4, "limit")
    data = experience("discrete_sac", [rows])
    for _ in range(3):
        agent.train(data)

    def values(critic):
        return critic.score(critic.features(data.observation, data.step_type)[0]).numpy()[0]

    online, target = (
        [values(c) for c in critics] for critics in (agent._critics, agent._target_critics)
    )
    policy = agent._actor(data.observation, data.step_type)[0].probs_parameter().numpy()[0]
    log_alpha, expected = float(agent._log_alpha), np.zeros(3)
    entropy = -(policy * np.log(policy)).sum(1)
    for t in range(4):
        soft_value = policy[t + 1] @ np.minimum(*target)[t + 1] + np.exp(log_alpha) * entropy[t + 1]
        expected += [
            sum(0.5 * (1 + 0.9 * soft_value - q[t, t % 2]) ** 2 for q in online),
            -(policy[t] @ np.minimum(*online)[t] + np.exp(log_alpha) * entropy[t]),
            log_alpha * (entropy[t] - 0.7 * np.log(2)),
        ]
    np.testing.assert_allclose(agent.loss(data).extra[:3], expected / 4, rtol=1e-4)
