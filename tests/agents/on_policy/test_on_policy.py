import functools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.actor_distribution_rnn_network import ActorDistributionRnnNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.networks.value_rnn_network import ValueRnnNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec
from tf_agents.utils import common

from tests import rows as R
from tfa_ext import agents, environments, networks, replay_buffers
from tfa_ext.training import FusedLoop

SEEN = R.SPEC.observation
TIME_STEP = time_step_spec(SEEN)
WINDOWS = [
    R.episode(20)[3:10],
    R.padded(R.episode(4, "limit"), 7),
    (R.episode(5, "limit") + R.episode(9))[2:9],
    (R.episode(3) + R.episode(9))[:7],
    (R.episode(3, "cut") + R.episode(9))[:7],
]


def build(kind, action=R.SPEC.action, **options):
    tf.keras.utils.set_random_seed(0)
    return kind(TIME_STEP, action, **{"hidden_sizes": (4,), **options})


def weights_of(network):
    return np.concatenate([np.ravel(variable) for variable in network.trainable_variables])


def test_advantages_match_a_naive_loop_at_every_kind_of_edge(eagerly):
    critic = ValueNetwork(SEEN, fc_layer_params=(4,))
    agent = build(
        agents.A2cAgent,
        critic_network=critic,
        gamma=0.9,
        gae_lambda=0.7,
        normalize_advantages=False,
    )
    data = R.to_trajectory(WINDOWS)
    values, expected = critic(data.observation)[0].numpy(), np.zeros((5, 7))
    for b, rows in enumerate(WINDOWS):
        for t in reversed(range(6)):
            if rows[t].step_type != R.LAST and rows[t + 1].step_type != R.FIRST:
                future = values[b, t + 1] + 0.7 * expected[b, t + 1]
                expected[b, t] = rows[t].reward + 0.9 * rows[t].discount * future - values[b, t]
    loss, extra = agent.loss(data)
    np.testing.assert_allclose(extra.advantages, expected, atol=1e-5)
    assert float(extra.value_loss) == pytest.approx(0.5 * np.mean(expected[expected != 0] ** 2))
    assert float(agent.train(data).loss) == pytest.approx(float(loss))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (agents.PpoAgent, {"minibatch_size": 4, "num_epochs": 2}),
        (agents.TrpoAgent, {"fisher_ratio": 0.5, "value_memory": 2, "critic_iterations": 3}),
    ],
)
def test_padding_changes_neither_loss_nor_update(kind, options):
    episodes = [R.episode(5, "limit"), R.episode(5, number=1)]
    results = []
    for length in (6, 9):
        agent = build(kind, **options)
        data = R.to_trajectory([R.padded(rows, length) for rows in episodes])
        loss = agent.train(data).loss
        results.append([loss, *weights_of(agent._actor), *weights_of(agent._critic)])
        results[-1].append(agent.loss(data).loss)
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-4)
    before = weights_of(agent._critic)
    assert agent.train(tf.nest.map_structure(lambda field: field[:, -3:], data)).loss == 0
    np.testing.assert_array_equal(weights_of(agent._critic), before)


@pytest.mark.parametrize("anew", [False, True])
def test_ppo_computes_advantages_anew_only_if_told(anew, eagerly):
    sums = []

    class Watched(agents.PpoAgent):
        def gradient_step(self, rows, gains):
            sums.append(float(tf.reduce_sum(rows.advantages * rows.valid)))
            super().gradient_step(rows, gains)

    options = {"num_epochs": 2, "learning_rate": 0.1, "normalize_returns": False}
    agent = build(Watched, recompute_advantages=anew, **options)
    first = float(tf.reduce_sum(agent.train(R.to_trajectory(WINDOWS)).extra.advantages))
    assert [total == pytest.approx(first, rel=1e-5) for total in sums] == [True, not anew]


@pytest.mark.quick
def test_the_natural_gradient_solves_the_explicit_fisher_matrix():
    agent = build(agents.NpgAgent, hidden_sizes=(), damping=0.05, cg_iterations=30, step_size=0.5)
    data = R.to_trajectory([R.episode(9)])
    data.observation[:] = np.random.default_rng(0).normal(size=(1, 10, 3))
    agent._actor.trainable_variables[0].assign_add(np.arange(6.0).reshape(3, 2) / 5)
    start, advantages = weights_of(agent._actor), agent.loss(data).extra.advantages[0].numpy()

    fisher, gradient = 0.05 * np.eye(8), np.zeros(8)
    for seen, taken, advantage in zip(data.observation[0, :9], data.action[0], advantages):
        inputs = np.append(seen, 1)
        chances = np.exp(inputs @ start.reshape(4, 2))
        chances /= chances.sum()
        scores = [np.outer(inputs, chosen - chances).ravel() for chosen in np.eye(2)]
        fisher += sum(p * np.outer(score, score) for p, score in zip(chances, scores)) / 9
        gradient += advantage * scores[taken] / 9
    agent.train(data)
    expected = 0.5 * np.linalg.solve(fisher, gradient)
    np.testing.assert_allclose(weights_of(agent._actor) - start, expected, atol=2e-4)


def continuous_rows(seed):
    rng, data = np.random.default_rng(seed), R.to_trajectory([R.episode(60)])
    action = rng.normal(0, 0.6, (1, 61, 2)).astype(np.float32)
    seen = rng.normal(size=(1, 61, 3)).astype(np.float32)
    return data._replace(observation=seen, action=action, reward=-np.abs(action).sum(-1))


def test_accepted_steps_keep_the_kl_limit_and_refused_ones_leave_no_trace():
    action = BoundedTensorSpec([2], tf.float32, -1, 1)
    options = {"normalize_observations": False, "gamma": 0.0, "damping": 1e-3}
    agent = build(agents.TrpoAgent, action, max_kl=0.3, **options)
    for data in map(continuous_rows, range(6)):
        before = agent._actor(data.observation[:, :60])[0]
        agent.train(data)
        divergence = before.kl_divergence(agent._actor(data.observation[:, :60])[0])
        assert 0.05 < np.mean(np.sum(divergence, -1)) <= 0.3

    agent = build(agents.TrpoAgent, action, max_kl=1e3, max_backtracks=2, **options)
    actor, critic = weights_of(agent._actor), weights_of(agent._critic)
    agent.train(continuous_rows(0))
    np.testing.assert_array_equal(weights_of(agent._actor), actor)
    assert (weights_of(agent._critic) != critic).any()


def test_the_critic_remembers_its_last_batches_also_after_a_checkpoint(tmp_path):
    make = functools.partial(
        build,
        agents.NpgAgent,
        value_memory=2,
        critic_iterations=600,
        learning_rate=0.03,
        gamma=0.0,
        normalize_observations=False,
        normalize_returns=False,
    )

    def value_after(agent, reward, length):
        data = R.to_trajectory([R.episode(length)])
        agent.train(data._replace(observation=0 * data.observation, reward=reward * data.reward))
        return float(agent._critic(tf.zeros([1, 3]))[0][0])

    agent, restored = make(), make()
    assert value_after(agent, 4, 8) == pytest.approx(4, abs=0.2)
    tf.train.Checkpoint(restored).restore(tf.train.Checkpoint(agent).save(tmp_path / "saved"))
    assert value_after(restored, 0, 24) == pytest.approx(1, abs=0.2)
    assert value_after(restored, -2, 24) == pytest.approx(-1, abs=0.2)


def test_actions_are_clipped_but_learned_from_unclipped_and_the_rate_decays():
    action = BoundedTensorSpec([2], tf.float32, [0, -8], [1, 8])
    agent = build(agents.ReinforceAgent, action, learning_rate=1.0, learning_rate_steps=240)
    step = agent.collect_policy.action(restart(tf.zeros([4000, 3]), 4000))
    np.testing.assert_array_equal(step.action, np.clip(step.info.info, [0, -8], [1, 8]))
    np.testing.assert_allclose(np.std(step.info.info, 0), np.exp(-0.5) * np.array([0.5, 8]), 0.05)
    data = continuous_rows(0)
    stored = data._replace(action=0 * data.action, policy_info=step.info._replace(info=data.action))
    assert agent.loss(stored).loss == agent.loss(data).loss
    agent.train(data)
    assert float(agent._optimizer.learning_rate) == pytest.approx(0.75, abs=1e-4)


def stock_recurrent(seen, action):
    sizes = {"input_fc_layer_params": (), "lstm_size": (4,), "output_fc_layer_params": ()}
    return ActorDistributionRnnNetwork(seen, action, **sizes), ValueRnnNetwork(seen, **sizes)


@pytest.mark.parametrize(
    ("kind", "name", "make"),
    [
        (agents.TrpoAgent, "CartPole-P", stock_recurrent),
        (agents.NpgAgent, "Pendulum-P", lambda *specs: [networks.RecurrentActorNetwork(*specs)]),
        (agents.PpoAgent, "Pendulum-P", lambda *specs: [ActorDistributionNetwork(*specs)]),
    ],
)
def test_other_networks_train_from_a_stock_driver_and_buffer(kind, name, make):
    env = TFPyEnvironment(environments.load(name, 2, seed=0, max_episode_steps=7))
    parts = make(env.observation_spec(), env.action_spec())
    agent = kind(env.time_step_spec(), env.action_spec(), *parts, normalize_observations=False)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 2)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=40)
    common.function(driver.run)()
    data = buffer.gather_all()
    # From stored state, a window that starts in mid-episode sees what the whole sequence does.
    window = tf.nest.map_structure(lambda field: field[:, 3:], data)
    whole, part = (agent._assess(rows, 1.0)[0] for rows in (data, window))
    np.testing.assert_allclose(part.log_prob, whole.log_prob[:, 3:], atol=1e-4)
    np.testing.assert_allclose(part.targets, whole.targets[:, 3:], atol=1e-4)
    before = agent.train(data).extra.policy_loss
    rollout = agent._assess(data, 1.0)[0]
    assert -whole.mean(rollout.log_prob * whole.advantages) < before


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (agents.ReinforceAgent, {"learning_rate": 0.03}),
        (agents.A2cAgent, {"learning_rate": 0.01, "jit_compile": True}),
        (agents.PpoAgent, {"learning_rate": 0.01, "jit_compile": True}),
        (agents.PpoAgent, {"learning_rate": 0.005, "rnn_size": 8, "num_epochs": 4}),
        (agents.NpgAgent, {"step_size": 0.5}),
        (agents.TrpoAgent, {"max_kl": 0.05}),
    ],
)
def test_each_learns_on_the_fused_loop(kind, options):
    name = "Alternation-v0" if "rnn_size" in options else "tests.toy_envs:Walk"
    env = environments.load(name, 16, seed=0, max_episode_steps=8)
    chance, best = (0, 10) if "rnn_size" in options else (0.5, 1)
    agent = kind(env.time_step_spec(), env.action_spec(), hidden_sizes=(16,), gamma=0.5, **options)
    buffer = replay_buffers.SequenceReplayBuffer(agent.collect_data_spec, 16, 10, thread_safe=False)
    loop = FusedLoop(env, agent, buffer)
    loop.run(7000)
    progress = loop.run(500)
    assert progress.mean_return / progress.mean_length > (chance + best) / 2
    assert loop.updates == agent.train_step_counter > 50


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        (agents.TrpoAgent, {"fisher_ratio": 0}),
        (agents.PpoAgent, {"gae_lambda": 2}),
        (agents.A2cAgent, {"actor_network": ValueNetwork(SEEN)}),
    ],
)
def test_bad_options_are_named(kind, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        build(kind, **option)


def paid(reward, ending):
    data = R.to_trajectory([R.episode(7, ending)])
    data.reward[:] = reward
    data.observation[:] = np.random.default_rng(0).normal(size=(1, 8, 3))
    return data._replace(action=np.linspace(-1, 1, 8, dtype=np.float32)[None])


@pytest.mark.parametrize("kind", [agents.NpgAgent, agents.TrpoAgent])
def test_a_saturated_batch_only_widens_the_policy_and_no_further_than_uniform(kind):
    action = BoundedTensorSpec([], tf.float32, -2.0, 2.0)
    agent = build(kind, action, saturation=0.01, critic_iterations=1)
    train, log_std = common.function(agent.train), agent._actor._log_std
    spec = agent.collect_data_spec

    def change(reward, ending, start):
        """Whether the mean's weights move, and how far the deviation's logarithm does."""
        data = paid(reward, ending)
        info = tf.nest.pack_sequence_as(spec.policy_info, [data.action])
        log_std.assign(start)
        before = weights_of(agent._actor)
        train(data._replace(policy_info=info))
        growth = float(log_std) - start
        log_std.assign(start)
        return bool(np.any(weights_of(agent._actor) != before)), growth

    # No episode has ever ended, so these rewards are a constant plus a small signal.
    for _ in range(3):
        assert change([9.0, 9.05] * 4, "limit", -1.0)[0]
    for ending in ("terminal", "terminal", "limit"):
        assert change(9.0, ending, -1.0)[0]
    as_uniform = float(np.log(2 / np.sqrt(2 * np.pi * np.e)))
    for reward in (9.0, [9.0, 9.05] * 4):
        moved, growth = change(reward, "limit", as_uniform - 0.01)
        assert not moved and 0.03 < growth < 0.11
        assert change(reward, "limit", as_uniform + 0.01) == (False, pytest.approx(0, abs=1e-6))
    for reward, ending in [([9.0, 9.5] * 4, "limit"), (-1.0, "limit"), (9.0, "terminal")]:
        assert change(reward, ending, -1.0)[0]
