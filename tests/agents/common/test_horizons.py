"""Several discounts at once, values in their own units, and packed episodes."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec

from tests import rows as R
from tfa_ext import _targets, agents, networks
from tfa_ext.agents._common.horizons import Horizons
from tfa_ext.policies._state_recording import RecordedInfo

TIME_STEP = time_step_spec(R.SPEC.observation)
SMALL = {"input_fc_layer_params": (), "cell": "lstm", "rnn_size": 4, "output_fc_layer_params": (8,)}
SMALL["changes"] = False
GAMMAS = (0.0, 0.5, 0.9)
HEADS = {"shorter_gammas": GAMMAS[:2], "gamma": 0.9, "lambda_": 0.7, "normalize_values": True}
PACKED = R.episode(7)[3:] + R.episode(3, "limit", number=1) + R.episode(9, number=2)[:4]
START = (tf.fill([1, 4], 0.5),) * 2


def sgd():
    return tf.keras.optimizers.legacy.SGD(0.05)


@functools.cache
def shared(name):
    """An agent after a few updates, so that its heads and scales have left their start."""
    tf.keras.utils.set_random_seed(0)
    specs = R.SPEC.observation, R.SPEC.action
    if name == "dqn":
        network = networks.RecurrentQNetwork(*specs, dueling=True, heads=3, **SMALL)
        options = {"q_network": network, "optimizer": sgd(), "head_updates": 0}
        options["choose_discount"] = False
        kind = agents.RecurrentDqnAgent
    else:
        options = {
            "critic_network": networks.RecurrentCriticNetwork(*specs, heads=3, **SMALL),
            "actor_network": networks.RecurrentActorNetwork(*specs, **SMALL),
            **{f"{part}_optimizer": sgd() for part in ("actor", "critic", "alpha")},
        }
        kind = agents.RecurrentSacAgent
    agent = kind(
        TIME_STEP, specs[1], trim_padding=False, normalize_observations=False, **HEADS, **options
    )
    for _ in range(3):
        agent.train(with_state([PACKED]))
    return agent


def with_state(rows, state=0.0):
    data = R.to_trajectory(rows)
    states = np.full([*data.step_type.shape, 4], state, np.float32)
    return data._replace(policy_info=RecordedInfo((states, states), ()))


def naive_returns(rows, values, taken, lambda_, tolerance=np.inf, rewards=None, gammas=GAMMAS):
    """`[K, T - 1]` λ-returns, from the `[K, T]` values of the rows' states and actions."""
    whole = np.zeros((3, len(rows) - 1))
    for k, gamma in enumerate(gammas):
        for t in reversed(range(len(rows) - 1)):
            goes_on = t + 2 < len(rows) and rows[t + 1].step_type != R.LAST
            later = values[k, t + 1]
            trace = lambda_ * np.exp(-abs(later - taken[k, t + 1]) / tolerance)
            later += trace * (whole[k, t + 1] - taken[k, t + 1]) if goes_on else 0
            reward = rows[t].reward if rewards is None else rewards[k, t]
            whole[k, t] = reward + gamma * rows[t].discount * later
    return whole


def test_sacs_returns_get_back_what_later_actions_lost(eagerly):
    agent, rows = shared("sac"), tf.nest.map_structure(tf.constant, R.to_trajectory([PACKED]))
    values, taken = np.random.default_rng(0).normal(size=[2, 3, len(PACKED)]).astype(np.float32)
    window = agent._window(rows, None)
    regrets = (values - taken)[:, None]
    lessons = agent._lessons(window, tf.constant(values[:, None]), (), None, regrets)
    expected = naive_returns(PACKED, values, taken, 0.7, 30 * float(agent._horizons.unit()))
    valid = lessons.valid[0, :-1].numpy()
    np.testing.assert_allclose(lessons.returns[0, :-1].numpy()[valid], expected.T[valid], atol=1e-4)


def test_dqns_correction_ends_where_a_value_promises_a_typical_reward_in_every_step():
    values = np.array([[[-50, 0, 15, 30, 300]], [[-50, 0, 150, 300, 400]]], np.float32)
    shares = _targets.corrections(values, np.array([0.9, 0.99], np.float32), 3.0)
    np.testing.assert_allclose(shares[:, 0], [[0.5, 0.5, 0.25, 0, 0]] * 2, atol=1e-5)


def test_errors_of_any_size_in_the_actions_values_move_a_return_by_a_bounded_amount():
    rows = tf.nest.map_structure(tf.constant, R.to_trajectory([R.episode(40)]))
    valid, values = ~rows.is_boundary(), tf.zeros([1, *rows.reward.shape])
    rows = rows._replace(reward=0 * rows.reward)
    for error in np.logspace(-2, 9, 23):
        found = _targets.whole_returns(rows, valid, values, [1.0], 0.8, None, values + error, 1.0)
        assert np.abs(found).max() < 1


def test_scales_errors_and_actions_match_a_naive_loop(eagerly):
    agent, data = shared("dqn"), with_state([PACKED], 0.5)
    is_final = np.array([row.step_type == R.LAST for row in PACKED])
    valid = ~is_final[:-1]
    sums = naive_returns(PACKED, *np.zeros((2, 3, len(PACKED))), 1.0)[:, valid]
    scales = np.sqrt((sums**2).sum(1) / (sums != 0).sum(1))
    online, slow = (
        network(data.observation, data.step_type, START)[0].numpy()[0] * scales[:, None]
        for network in (agent._q_network, agent._target_q_network)
    )
    shares = np.sqrt(1 - np.array(GAMMAS))[:, None]
    online, slow = (q - (1 - shares) * (q - q.mean(2, keepdims=True)) for q in (online, slow))
    best = np.take_along_axis(slow, online.argmax(2)[..., None], 2)[..., 0]
    values = np.where(is_final[:, None], slow.mean(2), best).T
    taken = slow[np.arange(len(PACKED)), :, data.action[0]].T
    targets = naive_returns(PACKED, values, (values + taken) / 2, 0.7, 30 * scales[0])
    errors = (targets - online[np.arange(len(PACKED)), :, data.action[0]].T[:, :-1]) * valid
    losses = np.sum((errors / scales[:, None]) ** 2, 1) / valid.sum()
    typical = agent._weights._typical.numpy() + 1e-3
    weights = np.average(typical, weights=[1, 0.5, 0.1]) / 3 / typical

    loss, extra = agent.loss(data)
    np.testing.assert_allclose(extra.td_error[0], errors[-1], atol=1e-4)
    assert float(loss) == pytest.approx(losses @ weights, rel=1e-4)
    np.testing.assert_allclose(agent.q_values(data)[0], online[:, -1], atol=1e-4)
    acting, _ = agent.policy._q_network(data.observation[:, 0], step_type=[1], network_state=START)
    np.testing.assert_allclose(acting[0], online[0, -1], atol=1e-5)


def test_the_slow_head_reads_the_online_memory_and_novelty_is_wholly_corrected(eagerly):
    network = networks.RecurrentQNetwork(R.SPEC.observation, R.SPEC.action, heads=3, **SMALL)
    options = {"shorter_gammas": [0.5], "gamma": 0.9, "lambda_": 0.7, "novelty": True}
    options |= dict.fromkeys(["normalize_values", "normalize_observations"], False)
    options |= {"act_by_target": True, "damp_advantages": False, "stored_state": False}
    agent = agents.RecurrentDqnAgent(TIME_STEP, R.SPEC.action, network, **options)
    random, target = np.random.default_rng(0), agent._target_q_network
    for variable in (*network.trainable_variables, *target.trainable_variables):
        variable.assign(random.normal(0, 0.5, variable.shape))
    data = tf.nest.map_structure(tf.constant, R.to_trajectory([PACKED]))
    features, _ = network.features(data.observation, data.step_type)
    online, slow = (each.score(features)[0].numpy() for each in (network, target))
    best = np.take_along_axis(slow, online.argmax(2)[..., None], 2)[..., 0]
    values = np.where(data.is_boundary()[0, :, None], slow.mean(2), best).T
    regrets = values - slow[np.arange(len(PACKED)), :, data.action[0]].T
    regrets[1:] *= 0.5 * np.clip(1 - values[1:] * [[1 - 0.5], [1 - 0.9]], 0, 1)
    rewards = data.reward.numpy() + [[1], [0], [0]] * agent._novelty.rewards(data).numpy()
    expected = naive_returns(PACKED, values, values - regrets, 0.7, 30, rewards, [0.9, 0.5, 0.9])

    agent._loss(data, None, training=True)
    # A lesson's row holds its features, its action and its returns.
    stored = agent._rehearsal._rows[: len(PACKED) - 1, features.shape[2] + 1 :][:, :3].numpy()
    valid = ~data.is_boundary()[0, :-1].numpy()
    np.testing.assert_allclose(stored[valid], expected.T[valid], atol=1e-4)


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_packed_episodes_give_the_loss_and_update_of_padded_ones(name):
    agent = shared(name)
    # The first continues from a stored state, and the last is cut by the end of the sequence.
    pieces = [R.episode(7)[3:], R.episode(3, "limit", number=1), R.episode(9, number=2)[:4]]
    padded = with_state([R.padded(piece, 6) for piece in pieces], 0.5)
    variables = [*agent.variables, agent._weights._typical]
    before, results = [variable.numpy() for variable in variables], []
    for data in (with_state([PACKED], 0.5), padded):
        results.append(
            [agent.train(data).loss, *(variable.numpy() for variable in agent.variables)]
        )
        for variable, value in zip(variables, before):
            variable.assign(value)
    assert any(
        np.abs(new - old).max() > 1e-3 for new, old in zip(results[0][1:], before) if old.ndim
    )
    for packed_part, padded_part in zip(*results):
        np.testing.assert_allclose(packed_part, padded_part, rtol=1e-4, atol=1e-6)


@pytest.mark.quick
@pytest.mark.parametrize("kind", [agents.RecurrentDqnAgent, agents.RecurrentSacAgent])
def test_a_compiled_agent_prefers_the_later_reward_at_any_scale(kind):
    """Action 0 pays 1 at once, and action 1 pays 2 three steps later."""
    rng, action_spec = np.random.default_rng(0), BoundedTensorSpec([], tf.int64, 0, 1)
    specs, layers = (R.SPEC.observation, action_spec), {**SMALL, "rnn_size": ()}
    if kind is agents.RecurrentDqnAgent:
        options = {"q_network": networks.RecurrentQNetwork(*specs, heads=3, **layers)}
        names = ["optimizer"]
    else:
        options = {
            "critic_network": networks.RecurrentCriticNetwork(*specs, heads=3, **layers),
            "actor_network": networks.RecurrentActorNetwork(*specs, **layers),
            "entropy_in_targets": False,
            "minimum_alpha": 0.35,
            "initial_log_alpha": -1.0,
            "target_entropy": 0.0,
        }
        names = ["actor_optimizer", "critic_optimizer"]
    options |= {name: tf.keras.optimizers.legacy.Adam(0.02) for name in names}
    agent = kind(TIME_STEP, action_spec, trim_padding=False, **HEADS, **options)
    train = tf.function(agent.train, jit_compile=True, autograph=False)
    fresh = [(variable, variable.numpy()) for variable in agent.variables]
    for scale in (1e-4, 1e4):
        for variable, value in fresh:
            variable.assign(value)
        for _ in range(200):
            data, waits = R.to_trajectory([R.episode(4)] * 16), rng.integers(2, size=16)
            # Later actions do not matter, which the agent can know only if both are tried.
            data.action[:] = rng.integers(2, size=data.action.shape)
            data.action[:, 0], data.reward[:] = waits, 0
            data.observation[:, 1:, 0], data.observation[:, 0, 1] = waits[:, None], 1
            data.reward[:, 0], data.reward[:, 3] = scale * (1 - waits), scale * 2 * waits
            train(data)
        assert agent.policy.action(restart(data.observation[:1, 0], 1)).action == 1
    if kind is agents.RecurrentSacAgent:
        assert np.exp(agent._log_alpha) == pytest.approx(0.35)


def test_a_scale_follows_a_lasting_change():
    horizons, data = Horizons([0.0, 0.9], 1.0, True), R.to_trajectory([R.episode(50)])
    observe = tf.function(horizons.observe, autograph=False)
    for reward, batches in ((1e-3, 20), (1e4, 200)):
        for _ in range(batches):
            observe(data._replace(reward=np.full_like(data.reward, reward)))
        assert float(horizons.unit()) == pytest.approx(reward, rel=0.1)


def test_discounts_and_heads_that_do_not_fit_are_refused():
    specs = R.SPEC.observation, R.SPEC.action
    with pytest.raises(ValueError, match="must rise from 0 or more to below gamma=0.5"):
        agents.RecurrentDqnAgent(TIME_STEP, specs[1], gamma=0.5, shorter_gammas=(0, 0.9))
    for kind, network in (
        (agents.RecurrentDqnAgent, networks.RecurrentQNetwork),
        (agents.RecurrentSacAgent, networks.RecurrentCriticNetwork),
    ):
        with pytest.raises(ValueError, match="build it with heads=3"):
            kind(TIME_STEP, specs[1], network(*specs, rnn_size=()), **HEADS)


def test_the_encoder_makes_a_rare_symbol_loud_but_only_in_training():
    spec = {"symbol": BoundedTensorSpec([], tf.int32, 0, 2), "value": tf.TensorSpec([1])}
    scaled = functools.partial(networks.FieldEncoder, scale_symbols=True)
    network = networks.RecurrentCriticNetwork(spec, R.SPEC.action, None, (), (), encoder=scaled)
    network.create_variables()
    rows = {"symbol": np.int32([0] * 9 + [1]), "value": np.full([10, 1], 7, np.float32)}
    first, second, trained, after = (
        network.features(rows, None, training=training)[0].numpy()
        for training in (False, False, True, False)
    )
    np.testing.assert_array_equal([second, trained], [first, first])
    np.testing.assert_allclose(after[-1], [-0.9 / 0.1**0.5, 0.9 / 0.1**0.5, 0, 7], atol=1e-5)
