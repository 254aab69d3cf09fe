"""What holds for every agent in a user's own pipeline, beside TF-Agents' own tools."""

import glob

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.keras_layers import SquashedOuterWrapper
from tf_agents.networks import Sequential
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.policies import PolicySaver
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy, SavedModelPyTFEagerPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.train import Actor, Learner
from tf_agents.train.triggers import PolicySavedModelTrigger
from tf_agents.trajectories import policy_step, restart, time_step_spec
from tf_agents.utils import common

from tests import rows as R
from tfa_ext import agents, environments, networks
from tfa_ext.networks import _foreign

SPECS = time_step_spec(R.SPEC.observation), R.SPEC.action
SMALL = {"cell": "lru", "rnn_size": 4, "input_fc_layer_params": (), "output_fc_layer_params": (4,)}
Q_LEARNING = [agents.RecurrentDqnAgent, agents.LambdaDqnAgent, agents.PqnAgent]
ON_POLICY = [
    agents.PpoAgent,
    agents.A2cAgent,
    agents.ReinforceAgent,
    agents.NpgAgent,
    agents.TrpoAgent,
]
ALL = [*Q_LEARNING, agents.RecurrentSacAgent, *ON_POLICY]


def build(kind, specs=SPECS, **options):
    """With memory where that gives the collect policy more to hold, and is cheap to trace."""
    inputs = specs[0].observation, specs[1]
    if kind in ON_POLICY:
        memory = {"cell": "lru", "rnn_size": 4} if kind is agents.A2cAgent else {}
        return kind(*specs, hidden_sizes=(4,), **memory, **options)
    if kind is agents.RecurrentSacAgent:
        critic = networks.RecurrentCriticNetwork(*inputs, **SMALL)
        return kind(*specs, critic, networks.RecurrentActorNetwork(*inputs, **SMALL), **options)
    memory = {} if kind is agents.RecurrentDqnAgent else {"rnn_size": ()}
    return kind(*specs, networks.RecurrentQNetwork(*inputs, **{**SMALL, **memory}), **options)


def values(variables):
    return [variable.numpy() for variable in variables]


def loaded(folder, name):
    return SavedModelPyTFEagerPolicy(
        f"{folder}/{name}", load_specs_from_pbtxt=True, batch_time_steps=False
    )


@pytest.mark.parametrize("kind", ALL)
def test_actor_learner_trigger_and_checkpointer(kind, tmp_path):
    env, rows = environments.load("CartPole-P", 2, seed=0), []
    specs = env.time_step_spec(), env.action_spec()
    agent = build(kind, specs)
    counter, before = agent.train_step_counter, values(agent.policy.variables())
    policy = PyTFEagerPolicy(agent.collect_policy, batch_time_steps=False)
    Actor(env, policy, counter, steps_per_run=24, observers=[rows.append]).run()
    batch = tf.nest.map_structure(lambda *columns: np.stack(columns, 1), *rows)

    trigger = PolicySavedModelTrigger(str(tmp_path), agent, counter, interval=1)
    dataset = tf.data.Dataset.from_tensors((batch, ())).repeat
    learner = Learner(str(tmp_path), counter, agent, dataset, triggers=[trigger])
    assert np.isfinite(learner.run().loss)
    assert not all(map(np.array_equal, before, values(agent.policy.variables())))

    newest = max(glob.glob(f"{tmp_path}/checkpoints/*"))
    for name, live in (("collect_policy", agent.collect_policy), ("greedy_policy", agent.policy)):
        saved = loaded(tmp_path, name)
        saved.update_from_checkpoint(newest)
        np.testing.assert_equal(values(saved.variables()), values(live.variables()))
    step = env.current_time_step()
    np.testing.assert_equal(
        saved.action(step, saved.get_initial_state(2)).action,
        live.action(
            tf.nest.map_structure(tf.constant, step), live.get_initial_state(2)
        ).action.numpy(),
    )

    common.Checkpointer(str(tmp_path / "own"), agent=agent).save(1)
    other = build(kind, specs)
    common.Checkpointer(str(tmp_path / "own"), agent=other).initialize_or_restore().expect_partial()
    assert other.train_step_counter == counter
    np.testing.assert_equal(*(values(each.collect_policy.variables()) for each in (other, agent)))


def test_an_epsilon_in_a_variable_is_saved_and_updated(tmp_path):
    epsilon = tf.Variable(1.0, trainable=False)
    agent = build(agents.LambdaDqnAgent, epsilon_greedy=epsilon)
    saver = PolicySaver(agent.collect_policy)
    saver.save(str(tmp_path / "saved"))
    saved, step = loaded(tmp_path, "saved"), restart(np.ones((100, 3), np.float32), 100)
    assert len(np.unique(saved.action(step).action)) == 2
    epsilon.assign(0.0)
    saver.save_checkpoint(str(tmp_path / "later"))
    saved.update_from_checkpoint(str(tmp_path / "later"))
    assert len(np.unique(saved.action(step).action)) == 1


@pytest.mark.parametrize("kind", Q_LEARNING)
def test_log_probabilities_are_the_actions_frequencies(kind, eagerly):
    specs = SPECS[0], BoundedTensorSpec([], tf.int64, 0, 2)
    agent = build(
        kind,
        specs,
        epsilon_greedy=0.6,
        emit_log_probability=True,
        observation_and_action_constraint_splitter=lambda seen: (
            seen,
            seen if isinstance(seen, tf.TensorSpec) else seen > 0,
        ),
    )
    step = restart(tf.tile([[1.0, 0.0, 1.0]], [4000, 1]), 4000)
    for policy, expected in ((agent.collect_policy, [0.3, 0.7]), (agent.policy, [1.0])):
        action, _, info = policy.action(step, policy.get_initial_state(4000))
        probabilities = np.exp(policy_step.get_log_probability(info))
        np.testing.assert_allclose(np.unique(probabilities), expected, rtol=1e-6)
        np.testing.assert_allclose(np.bincount(action)[action] / 4000, probabilities, atol=0.03)


@pytest.mark.parametrize("kind", Q_LEARNING[:2])
def test_rows_with_log_probabilities_are_stored_and_trained_on(kind):
    env = environments.load("CartPole-P", 2, seed=0)
    agent = build(kind, (env.time_step_spec(), env.action_spec()), emit_log_probability=True)
    buffer = agent.make_buffer(2, 200, jit_compile=False)
    policy = PyTFEagerPolicy(agent.collect_policy, batch_time_steps=False)
    PyDriver(env, policy, [buffer.add_batch], max_steps=110).run(
        env.reset(), policy.get_initial_state(2)
    )
    assert agent.loss(buffer.sample()[0]).loss > 0


@pytest.mark.parametrize("kind", [*Q_LEARNING, agents.RecurrentSacAgent, agents.A2cAgent])
def test_a_true_end_counts_with_or_without_its_boundary_row(kind, eagerly):
    def loss(end, lengths):
        episodes = [R.to_trajectory(R.episode(length, end)) for length in lengths]
        for episode, length in zip(episodes, lengths):
            episode.reward[: length - 1] = 0
        return float(agent.loss(episodes).loss)

    agent = build(kind)
    for lengths in ([3, 3], [2, 4], [1]):
        assert loss("no_boundary", lengths) == pytest.approx(loss("terminal", lengths), rel=1e-4)


def test_a_cache_runs_the_network_where_that_is():
    with tf.device("cpu:1"):
        agent = build(agents.LambdaDqnAgent)
    buffer = agent.make_buffer(2, 200, device="cpu:0", thread_safe=False)
    graph = tf.function(buffer.sample).get_concrete_function().graph.as_graph_def()
    nodes = [node for function in graph.library.function for node in function.node_def]
    assert {node.device[-5:] for node in nodes if node.op == "MatMul"} == {"CPU:1"}


def keras_memory():
    memory = tf.keras.layers.LSTM(4, return_state=True, return_sequences=True)
    return Sequential([memory, tf.keras.layers.Dense(2)])


@pytest.mark.parametrize("kind", Q_LEARNING[:2])
def test_a_q_network_that_ignores_step_type_is_reset_between_episodes(kind):
    agent = kind(*SPECS, keras_memory())
    first, second = R.episode(3), R.episode(2, number=1)
    together = agent.q_values(R.to_trajectory([first + second]))
    alone = agent.q_values(R.to_trajectory([second]))
    np.testing.assert_allclose(together[:, len(first) :], alone, atol=1e-6)
    before = values(agent.policy.variables())
    agent.train(R.to_trajectory([first + second]))
    assert not any(map(np.array_equal, before[-5:], values(agent.policy.variables())[-5:]))


def test_another_network_that_ignores_step_type_is_refused():
    memory = tf.keras.layers.LSTM(4, return_state=True, return_sequences=True)
    with pytest.raises(ValueError, match="critic_network does not reset its state"):
        agents.PpoAgent(*SPECS, critic_network=Sequential([memory, tf.keras.layers.Dense(1)]))


def test_stock_s_recurrent_network_is_known_to_reset():
    network = QRnnNetwork(R.SPEC.observation, R.SPEC.action, lstm_size=(4,))
    network.create_variables()
    assert _foreign.resets(network, R.SPEC.observation)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (agents.RecurrentDqnAgent, "q_network"),
        (agents.RecurrentSacAgent, "actor_network"),
        (agents.PpoAgent, "critic_network"),
    ],
)
def test_a_keras_model_is_refused_with_the_line_that_wraps_it(kind, name, eagerly):
    model = tf.keras.Sequential([tf.keras.layers.Dense(2 if name == "q_network" else 1)])
    with pytest.raises(TypeError, match=rf"{name}=Sequential\(\[SquashedOuterWrapper\(model"):
        kind(*SPECS, **{name: model})
    if name != "actor_network":
        agent = kind(*SPECS, **{name: Sequential([SquashedOuterWrapper(model, inner_rank=1)])})
        assert np.isfinite(agent.train(R.to_trajectory(R.episode(3))).loss)


@pytest.mark.parametrize(("num_envs", "capacity"), [(64, None), (4, 3200)])
def test_many_environments_do_not_keep_a_sample_from_holding_an_episode(num_envs, capacity):
    length = 3200 if capacity is None else 600
    buffer = build(agents.RecurrentDqnAgent, stored_state=False).make_buffer(
        num_envs, capacity, jit_compile=False
    )
    buffer.add_episodes([R.to_trajectory(R.episode(length))] * 3 * num_envs)
    assert buffer.sample()[0].reward.shape[1] > length


def test_a_sample_before_the_second_step_advises_only_collecting_more():
    buffer = build(agents.RecurrentDqnAgent, stored_state=False).make_buffer(
        2, 100, jit_compile=False
    )
    R.fill(buffer, [[3], [3]], 1)
    assert not buffer.can_sample()
    with pytest.raises(tf.errors.InvalidArgumentError, match="Collect more first"):
        buffer.sample()
