"""The heads' own updates, and the choice of the discount that acts."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec
from tf_agents.utils import common

from tests import rows as R
from tfa_ext import _targets, agents, networks
from tfa_ext.agents._common.rehearsal import Lessons, Rehearsal
from tfa_ext.agents._q.discount_choice import DiscountChoice
from tfa_ext.policies._trials import Trial

SPECS = time_step_spec(R.SPEC.observation), R.SPEC.action
SMALL = {"cell": "lru", "rnn_size": 4, "input_fc_layer_params": (), "output_fc_layer_params": (4,)}
DATA = R.to_trajectory([R.episode(6)])


def test_draws_are_whole_rows_among_the_latest():
    number = tf.TensorSpec([])
    spec = Lessons(tf.TensorSpec([2]), tf.TensorSpec([], tf.int64), (), number, (), (), ())
    ring, drawn, optimizer = Rehearsal(spec, 3, 4000), [], tf.keras.optimizers.legacy.SGD()
    for start, oldest in ((0, 0), (5000, 10_000 - 8192)):
        rows = np.arange(start, start + 5000)[None]
        ring.add(Lessons(np.stack([rows, -rows], 2), rows, (), 2.0 * rows, (), (), ()))
        drawn.clear()
        ring.repeat(lambda lessons, _: drawn.append(lessons), tf.Variable(1), [optimizer])
        features, actions, returns = (
            np.concatenate([getattr(each, name)[:, 0] for each in drawn])
            for name in ("features", "action", "returns")
        )
        np.testing.assert_equal([features[:, 0], -features[:, 1], returns / 2], [actions] * 3)
        assert oldest <= actions.min() < oldest + 20 < start + 4980 < actions.max() < start + 5000
        assert len(set(actions)) > 4000


def small(kind, base=None, **options):
    tf.keras.utils.set_random_seed(0)
    specs, sgd = (R.SPEC.observation, R.SPEC.action), lambda: tf.keras.optimizers.legacy.SGD(0.1)
    if kind is agents.RecurrentDqnAgent:
        network = networks.RecurrentQNetwork(*specs, heads=2, **SMALL)
        return (base or kind)(*SPECS, network, sgd(), **options), network
    network = networks.RecurrentActorNetwork(*specs, **SMALL)
    shared = {"memory_optimizer": sgd(), "shared_memory": True, "seed": 0}
    return (base or kind)(*SPECS, None, network, sgd(), sgd(), sgd(), **shared, **options), network


@pytest.mark.parametrize("kind", [agents.RecurrentDqnAgent, agents.RecurrentSacAgent])
def test_head_updates_move_the_head_alone_and_no_schedule(kind, eagerly):
    (few, first), (many, second) = (small(kind, head_updates=count) for count in (2, 6))
    for agent in (few, many):
        agent.train(DATA)
    assert not np.allclose(first._head_variables()[-1], second._head_variables()[-1])
    np.testing.assert_equal(*([v.numpy() for v in n._memory.variables] for n in (first, second)))
    optimizers = [each for each in vars(many).values() if hasattr(each, "apply_gradients")]
    assert {int(each.iterations) for each in optimizers} == {int(many.train_step_counter)} == {1}


def test_weight_decay_shrinks_the_kernels_by_the_learning_rate(eagerly):
    (plain, first), (decaying, second) = (
        small(agents.RecurrentDqnAgent, **options) for options in ({}, {"weight_decay": 2})
    )
    for agent in (plain, decaying):
        agent.train(DATA)
    for one, other in zip(first.trainable_variables, second.trainable_variables):
        np.testing.assert_allclose(other, one * (0.8 if "kernel" in one.name else 1), atol=1e-6)


def test_sparsity_shrinks_each_inputs_weights_by_the_noise_in_the_rewards(eagerly):
    (plain, first), (sparse, second) = (
        small(agents.RecurrentDqnAgent, **options) for options in ({}, {"sparsity": 5})
    )
    for agent in (plain, sparse):
        agent.train(DATA)
    # The heads start at 0, so all of each reward is an error.
    rewards = DATA.reward[0, :-1]
    noise = np.mean(np.minimum(rewards**2 / np.mean(rewards[rewards != 0] ** 2), 4))
    step = 5 * 0.1 * min(2 * noise - 1, 1)
    expected = [variable.numpy() for variable in first.trainable_variables]
    place = [v is first._head_variables()[0] for v in first.trainable_variables].index(True)
    for row in expected[place]:
        row *= max(1 - step / np.sqrt(np.mean(row**2)), 0)
    assert 0 < expected[place].any(axis=1).mean() < 1
    for variable, values in zip(second.trainable_variables, expected):
        np.testing.assert_allclose(variable, values, atol=1e-6)
    with pytest.raises(ValueError, match="sparsity needs"):
        agents.RecurrentDqnAgent(*SPECS, shorter_gammas=(), sparsity=0.1)


def test_a_rare_large_reward_is_not_taken_for_noise(eagerly):
    """Else crashes prune a lander's inputs, after which it crashes ever more often."""
    data = R.to_trajectory([R.episode(40)])
    data = data._replace(reward=np.where(np.arange(data.reward.size) == 30, -100, 1.0)[None])
    (plain, first), (sparse, second) = (
        small(agents.RecurrentDqnAgent, **options) for options in ({}, {"sparsity": 5})
    )
    for agent in (plain, sparse):
        agent.train(data)
    for one, other in zip(first.trainable_variables, second.trainable_variables):
        np.testing.assert_allclose(other, one, atol=1e-6)


def test_a_subclass_with_its_own_loss_gets_no_update_without_it(eagerly):
    class Frozen(agents.RecurrentDqnAgent):
        def _loss(self, experience, weights, training=False):
            info = super()._loss(experience, weights, training)
            return info._replace(loss=0 * info.loss)

    agent, network = small(agents.RecurrentDqnAgent, Frozen)
    before = [variable.numpy() for variable in network.trainable_variables]
    agent.train(DATA)
    np.testing.assert_equal([v.numpy() for v in network.trainable_variables], before)


def test_a_shared_memory_learns_from_the_critics_alone(eagerly):
    agent, actor = small(agents.RecurrentSacAgent)
    agent.train(DATA)
    with tf.GradientTape(persistent=True) as tape:
        losses = agent._loss(tf.nest.map_structure(tf.constant, DATA), None).extra
    assert tape.gradient(losses.actor_loss, actor.memory_variables[0]) is None
    assert np.any(tape.gradient(losses.critic_loss, actor.memory_variables[0]))
    critic = networks.RecurrentCriticNetwork(R.SPEC.observation, R.SPEC.action, **SMALL)
    with pytest.raises(ValueError, match="Give such an actor and no critic"):
        agents.RecurrentSacAgent(*SPECS, critic, shared_memory=True)


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ([[], [], []], 2),
        ([[-200] * 3, [-200] * 9, [-200]], 2),
        ([[-5, -6], [-1, -2], []], 1),
        # One lucky episode does not beat a long record.
        ([[6], [0, 10] * 20, [1, 2]], 1),
        ([[6] * 40, [0, 10] * 20, [1, 2]], 0),
        # A longer discount has few episodes only because it has not led.
        ([[0, 10] * 20, [6, 7], [5.5]], 1),
        ([[0, 10] * 20, [4, 5], [5.5]], 2),
    ],
)
def test_the_discount_with_the_best_record_leads(returns, expected):
    totals = [[sum(np.float64(each) ** power) for each in returns] for power in range(3)]
    assert _targets.best_discount(*tf.unstack(tf.constant(totals, tf.float64))) == expected


def test_whole_and_recent_episodes_choose_the_discount():
    choice = DiscountChoice(2, shortest=0)

    def observe(head, earned, played_at, now):
        shape = DATA.reward.shape
        trial = Trial(*map(tf.fill, [shape] * 3, (head, float(earned), float(played_at))))
        choice.observe(tf.nest.map_structure(tf.constant, DATA)._replace(policy_info=trial), now)
        return int(np.argmax(choice.leader))

    assert observe(2, 10, 0, 0) == 1
    assert observe(0, 99, 0, 0) == 1
    assert observe(1, 20, 0, 0) == 0
    assert observe(2, 90, 0, 9000) == 0
    assert observe(2, 90, 9000, 9000) == 1


def collected(agent, steps, size=4000):
    policy, step = agent.collect_policy, restart(tf.zeros([size, 3]), size)
    state, results = policy.get_initial_state(size), []
    for _ in range(steps):
        results.append(policy.action(step, state))
        state = results[-1].state
        step = step._replace(step_type=tf.fill([size], R.MID), reward=tf.ones(size))
    return results


@pytest.mark.parametrize("epsilon", [0.1, (0.01, 0.3)])
def test_each_episode_keeps_the_head_that_it_drew(epsilon, eagerly):
    network = networks.RecurrentQNetwork(R.SPEC.observation, R.SPEC.action, rnn_size=(), heads=5)
    steps = collected(agents.RecurrentDqnAgent(*SPECS, network, epsilon_greedy=epsilon), 6)
    heads, last = (np.int32(step.state[1][0]) for step in (steps[0], steps[-1]))
    np.testing.assert_equal(last, heads)
    np.testing.assert_equal(steps[-1].info.earned.numpy(), 5)
    trials = [0, 0.1, 0.1 * 0.4**3, 0.1 * 0.4**2, 0.1 * 0.4]
    np.testing.assert_allclose(np.bincount(heads)[:5] / len(heads), trials, rtol=0.15, atol=0.003)
    assert np.mean(heads == 5) == pytest.approx(1 - sum(trials), abs=0.02)
    # Where random actions are frequent, the leader acts, and the episode is not counted.
    is_calm = np.resize(epsilon, len(heads)) < 0.3
    assert np.all(heads[~is_calm] == 5)
    np.testing.assert_equal(steps[-1].info.head.numpy(), heads * is_calm)


def test_the_head_that_seeks_novelty_never_leads():
    choice, data = DiscountChoice(3, shortest=1), tf.nest.map_structure(tf.constant, DATA)
    for head, earned in ((1, 99.0), (2, 5.0), (3, 1.0)):
        trial = Trial(*(tf.fill(DATA.reward.shape, each) for each in (head, earned, 0.0)))
        choice.observe(data._replace(policy_info=trial), 0)
    assert np.argmax(choice.leader) == 1


@pytest.mark.parametrize(
    ("options", "by_target"),
    [({}, True), ({"target_update_period": 500}, False), ({"act_by_target": False}, False)],
)
def test_the_policy_follows_a_target_network_that_lags_little(options, by_target, eagerly):
    agent = agents.RecurrentDqnAgent(*SPECS, **options)
    held = {id(variable) for variable in agent.policy.variables()}
    for network, acts in ((agent._target_q_network, by_target), (agent._q_network, not by_target)):
        assert {id(variable) in held for variable in network.variables} == {acts}
    for variable in agent.policy.trainable_variables:
        variable.assign(tf.ones_like(variable))
    agent.initialize()
    assert all(np.all(variable == 1) for variable in agent.trainable_variables)


def test_sac_acts_by_a_running_average_of_its_actor():
    agent = agents.RecurrentSacAgent(*SPECS, head_updates=0)
    agent.initialize()
    average = agent._target_actor.trainable_variables
    for policy in (agent.policy, agent.collect_policy):
        assert set(map(id, policy.trainable_variables)) == set(map(id, average))
    before = [variable.numpy() for variable in average]
    common.function(agent.train)(tf.nest.map_structure(tf.constant, DATA))
    steps = [new - old for new, old in zip(agent._actor.trainable_variables, before, strict=True)]
    assert max(np.abs(step).max() for step in steps) > 5e-4
    for acting, old, step in zip(average, before, steps):
        np.testing.assert_allclose(acting, old + 0.02 * step, atol=3e-7)


def test_a_network_that_the_user_gave_acts_itself():
    agent, network = small(agents.RecurrentDqnAgent)
    assert set(map(id, network.variables)) <= set(map(id, agent.policy.variables()))


def test_held_noise_keeps_the_actors_distribution(eagerly):
    action = BoundedTensorSpec([], tf.float32, -1, 3)
    actor = networks.RecurrentActorNetwork(R.SPEC.observation, action, rnn_size=())
    steps = collected(agents.RecurrentSacAgent(SPECS[0], action, None, actor), 6, 20_000)
    noise = np.arctanh((np.array([step.action for step in steps]) - 1) / 2)
    np.testing.assert_allclose([noise.mean(1), noise.std(1)], [[0] * 6, [1] * 6], atol=0.03)
    times = np.geomspace(1, 30, 1000)
    expected = 0.5 * np.mean((1 - 1 / times) ** 5)
    assert np.corrcoef(noise[0], noise[5])[0, 1] == pytest.approx(expected, abs=0.025)
