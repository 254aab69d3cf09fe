"""Through the adapter, a stock agent learns from a padded batch what it would from the bare rows.

These also guard the private attributes that the adapters read, and C51's `_loss`.
"""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.actor_rnn_network import ActorRnnNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.ddpg.critic_rnn_network import CriticRnnNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.categorical_q_network import CategoricalQNetwork
from tf_agents.networks.network import Network
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tfa_ext import shapes

OBSERVATION, CHOICE = R.SPEC.observation, R.SPEC.action
FORCE = BoundedTensorSpec([2], tf.float32, -1, 1)
TIME_STEP = time_step_spec(OBSERVATION)
EPISODES = [R.episode(2), R.episode(5, "limit", number=1), R.episode(2, "limit", number=2)]


def sgd():
    return tf.keras.optimizers.legacy.SGD(0.01)


def counter():
    return {"train_step_counter": tf.Variable(0, dtype=tf.int64)}


def dqn(**options):
    network = QNetwork(OBSERVATION, CHOICE, fc_layer_params=(4,))
    options.update(counter(), td_errors_loss_fn=tf.math.squared_difference)
    return agents.DqnAgent(TIME_STEP, CHOICE, network, sgd(), gamma=0.5, **options)


def c51(**options):
    network = CategoricalQNetwork(OBSERVATION, CHOICE, num_atoms=11, fc_layer_params=(4,))
    return agents.CategoricalDqnAgent(
        TIME_STEP, CHOICE, network, sgd(), gamma=0.5, **counter(), **options
    )


def actor_critic(name, recurrent=False):
    small = {"lstm_size": (3,), "output_fc_layer_params": ()}
    if recurrent:
        actor = ActorRnnNetwork(OBSERVATION, FORCE, input_fc_layer_params=(3,), **small)
        critic = CriticRnnNetwork(
            (OBSERVATION, FORCE), None, (3,), (3,), joint_fc_layer_params=(3,), **small
        )
    else:
        actor, critic = ActorNetwork(OBSERVATION, FORCE), CriticNetwork((OBSERVATION, FORCE))
    if name == "ddpg":
        return agents.DdpgAgent(TIME_STEP, FORCE, actor, critic, sgd(), sgd(), **counter())
    if name == "td3":
        return agents.Td3Agent(
            TIME_STEP,
            FORCE,
            actor,
            critic,
            sgd(),
            sgd(),
            target_policy_noise=0.0,
            target_update_tau=1e-9,
            **counter(),
        )
    actor = ActorDistributionNetwork(OBSERVATION, FORCE, fc_layer_params=(3,))
    return agents.SacAgent(TIME_STEP, FORCE, critic, actor, sgd(), sgd(), sgd(), **counter())


def cloning(num_outer_dims):
    network = QNetwork(OBSERVATION, CHOICE, fc_layer_params=(4,))
    return agents.BehavioralCloningAgent(
        TIME_STEP, CHOICE, network, sgd(), num_outer_dims, **counter()
    )


def on_policy(name):
    actor = ActorDistributionNetwork(OBSERVATION, CHOICE, fc_layer_params=(4,))
    value = ValueNetwork(OBSERVATION, fc_layer_params=(4,))
    options = {"entropy_regularization": 0.5, **counter()}
    if name == "ppo":
        return agents.PPOAgent(TIME_STEP, CHOICE, sgd(), actor, value, num_epochs=1, **options)
    return agents.ReinforceAgent(TIME_STEP, CHOICE, actor, sgd(), value, **options)


def experience(agent, rows):
    rows = R.to_trajectory(rows)
    spec = agent.collect_data_spec
    info = tf.nest.map_structure(
        lambda s: tf.zeros([*rows.reward.shape, *s.shape]), spec.policy_info
    )
    if spec.action.dtype.is_floating:
        rows = rows._replace(action=np.sin(rows.observation[..., 1:]))
    return tf.nest.map_structure(tf.convert_to_tensor, rows._replace(policy_info=info))


def change(agent, train):
    """What `train()` adds to the agent's variables, which are then put back."""
    variables = [v for v in agent.variables if v.dtype.is_floating]
    before = [variable.numpy() for variable in variables]
    train()
    moved = np.concatenate([np.ravel(v.numpy() - old) for v, old in zip(variables, before)])
    for variable, old in zip(variables, before):
        variable.assign(old)
    return moved


def stock_change(agent, rows):
    return change(agent, lambda: agent.train(experience(agent, rows)))


def adapted_change(agent, batch):
    return change(agent, lambda: shapes.accept_any_outer_dims(agent).train(batch))


def assert_same(moved, wanted):
    assert np.abs(wanted).max() > 1e-4
    np.testing.assert_allclose(moved, wanted, rtol=1e-3, atol=1e-6)


def padded(episodes):
    return [R.padded(rows, 8) for rows in episodes]


@pytest.mark.quick
@pytest.mark.parametrize("name", ["c51", "ddpg", "td3"])
def test_pairs_that_are_no_transition_teach_nothing(name):
    agent = c51() if name == "c51" else actor_critic(name)
    rows = EPISODES[1] + R.episode(2, "cut") + EPISODES[0]
    pairs = [rows[start : start + 2] for start in range(len(rows) - 1)]
    unreal = [pairs[5], pairs[7]]
    wanted = stock_change(agent, [pair for pair in pairs if pair not in unreal])
    assert not np.allclose(stock_change(agent, pairs), wanted, atol=1e-5)
    assert_same(adapted_change(agent, experience(agent, pairs)), wanted)
    assert shapes.accept_any_outer_dims(agent).train(experience(agent, unreal)).loss == 0


@pytest.mark.parametrize("make", [dqn, c51])
def test_an_n_step_return_stops_at_a_time_limit(make):
    one_step, three_steps = make(), make(n_step_update=3)
    for source, target in zip(one_step.variables, three_steps.variables):
        target.assign(source)
    last_step = EPISODES[1][-2:]
    wanted = stock_change(one_step, [last_step])
    windows = [R.padded(last_step, 4), last_step + EPISODES[0][:2]]
    assert not np.allclose(stock_change(three_steps, windows[:1]), wanted, atol=1e-5)
    assert_same(adapted_change(three_steps, experience(three_steps, windows)), wanted)


def test_a_recurrent_actor_critic_learns_the_mean_of_its_episodes():
    agent, random = actor_critic("td3", recurrent=True), np.random.default_rng(0)
    for variable in agent.trainable_variables:
        variable.assign(random.normal(0, 0.5, variable.shape))
    wanted = np.mean([stock_change(agent, [rows]) for rows in EPISODES], axis=0)

    def error(moved):
        return np.linalg.norm(moved - wanted) / np.linalg.norm(wanted)

    assert error(stock_change(agent, padded(EPISODES))) > 0.1
    # A step of SGD is linear in the loss, except that the actor's follows the critic's.
    assert error(adapted_change(agent, experience(agent, padded(EPISODES)))) < 0.01
    # One window that crosses their ends holds their sum.
    crossing = [row for rows in EPISODES for row in rows]
    assert error(adapted_change(agent, experience(agent, [crossing])) / 3) < 0.02


class StatefulAtoms(Network):
    """Its state does nothing, but makes C51 train on whole sequences."""

    num_atoms = 5

    def __init__(self, name="atoms"):
        super().__init__(OBSERVATION, tf.TensorSpec([1]), name)
        self._logits = tf.keras.layers.EinsumDense("...i,iaz->...az", (2, 5))

    def call(self, observation, step_type=None, network_state=()):
        return self._logits(observation), tf.zeros([tf.shape(observation)[0], 1])


def test_a_recurrent_c51_learns_the_mean_of_its_episodes():
    agent = agents.CategoricalDqnAgent(
        TIME_STEP, CHOICE, StatefulAtoms(), sgd(), target_update_period=99, **counter()
    )
    wanted = np.mean([stock_change(agent, [rows]) for rows in EPISODES], axis=0)
    assert_same(adapted_change(agent, experience(agent, padded(EPISODES))), wanted)


def test_whole_episodes_without_boundary_rows_teach_their_last_reward(eagerly):
    agent = agents.CategoricalDqnAgent(TIME_STEP, CHOICE, StatefulAtoms(), sgd(), **counter())
    wanted = agent.loss(experience(agent, [R.episode(3)])).loss
    bare = experience(agent, [R.episode(3, "no_boundary")])
    assert float(shapes.accept_any_outer_dims(agent).loss(bare).loss) == pytest.approx(
        float(wanted)
    )


@pytest.mark.parametrize("recurrent", [False, True])
def test_c51_obeys_weights(recurrent, eagerly):
    agent, rows = c51(), [episode[:2] for episode in EPISODES]
    if recurrent:
        agent = agents.CategoricalDqnAgent(TIME_STEP, CHOICE, StatefulAtoms(), sgd(), **counter())
        rows = EPISODES
    weights = [0.0, 2.0, 0.5]
    each = [agent.loss(experience(agent, [sequence])).loss for sequence in rows]
    batch = [experience(agent, sequence) for sequence in rows]
    loss = shapes.accept_any_outer_dims(agent).loss(batch, weights).loss
    assert float(loss) == pytest.approx(np.dot(weights, each) / 3)


@pytest.mark.parametrize("options", [{}, {"use_gae": True, "use_td_lambda_return": True}])
def test_ppos_returns_end_where_a_running_episode_does(options, eagerly):
    actor, value = ActorDistributionNetwork(OBSERVATION, CHOICE), ValueNetwork(OBSERVATION)
    agent = agents.PPOAgent(TIME_STEP, CHOICE, sgd(), actor, value, **options, **counter())
    running = R.episode(9)[:5]
    wanted = agent._preprocess(experience(agent, [running])).policy_info
    found = shapes.accept_any_outer_dims(agent)._preprocess(experience(agent, padded([running])))
    for name in ("return", "advantage"):
        np.testing.assert_allclose(found.policy_info[name][:, :4], wanted[name][:, :4], rtol=1e-5)


@pytest.mark.parametrize(("name", "recurrent"), [("sac", False), ("ddpg", True)])
def test_no_loss_looks_at_padding(name, recurrent):
    agent = actor_critic(name, recurrent)
    rows = padded(EPISODES) if recurrent else [EPISODES[0][:2], padded(EPISODES)[0][-2:]]
    batch = experience(agent, rows)
    wild = tf.pad(batch.is_boundary()[:, :-1], [[0, 0], [1, 0]])
    batch = batch._replace(reward=tf.where(batch.is_boundary(), 1e4, batch.reward))
    batch = batch._replace(observation=tf.where(wild[..., None], 1e4, batch.observation))
    assert agent.loss(batch).loss > 1e3
    assert abs(shapes.accept_any_outer_dims(agent).loss(batch).loss) < 100


@pytest.mark.quick
@pytest.mark.parametrize("num_outer_dims", [1, 2])
def test_cloning_imitates_each_real_action_once(num_outer_dims):
    agent = cloning(num_outer_dims)
    episodes = [*EPISODES, R.episode(3, "cut"), R.episode(2, "no_boundary")]
    acted = [row for rows in episodes for row in rows if row.step_type != R.LAST]
    bare = acted if num_outer_dims == 1 else [acted]
    wanted = stock_change(agent, bare)
    assert_same(adapted_change(agent, [experience(agent, rows) for rows in episodes]), wanted)
    assert_same(adapted_change(agent, experience(agent, bare)), wanted)


@pytest.mark.parametrize("name", ["reinforce", "ppo"])
def test_on_policy_updates_do_not_depend_on_the_padding(name):
    agent = on_policy(name)
    equally_long = [EPISODES[0], EPISODES[2]]
    wanted = stock_change(agent, equally_long)
    assert not np.allclose(stock_change(agent, padded(equally_long)), wanted, atol=1e-5)
    for rows in (equally_long, padded(equally_long)):
        assert_same(adapted_change(agent, experience(agent, rows)), wanted)
