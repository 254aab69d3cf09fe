import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents import DqnAgent, SacAgent
from tf_agents.specs import BoundedTensorSpec, sample_spec_nest
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tfa_ext.networks import (
    RecurrentActorNetwork,
    RecurrentCriticNetwork,
    RecurrentQNetwork,
    _dense,
)

VECTOR = BoundedTensorSpec([3], tf.float32, -1, 1)
MIXED = {
    "image": BoundedTensorSpec([8, 8, 2], tf.uint8, 0, 255),
    "card": BoundedTensorSpec([], tf.int64, 1, 4),
    "nested": (
        BoundedTensorSpec([2, 2], tf.float64, 0, 1),
        BoundedTensorSpec([1], tf.int32, 0, 500),
    ),
}
DISCRETE = BoundedTensorSpec([], tf.int64, 0, 2)
CONTINUOUS = BoundedTensorSpec([2], tf.float32, [-1, 0], [1, 10])
STEP_TYPES = tf.constant([[1, 1, 2, 0, 1, 0], [0, 1, 1, 1, 1, 1], [1, 0, 0, 1, 2, 2]])


def numbers(output):
    if tf.is_tensor(output):
        return output
    return output.logits if hasattr(output, "logits") else output.mode()


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda: RecurrentQNetwork(VECTOR, DISCRETE), marks=pytest.mark.quick),
        lambda: RecurrentQNetwork(MIXED, DISCRETE, cell="lstm", rnn_size=(5, 7), dueling=True),
        lambda: RecurrentQNetwork(VECTOR, DISCRETE, cell="lstm", rnn_size=6),
        lambda: RecurrentActorNetwork(MIXED, CONTINUOUS, cell="gru", rnn_size=(5, 7)),
        lambda: RecurrentActorNetwork(VECTOR, DISCRETE),
        lambda: RecurrentCriticNetwork(MIXED, CONTINUOUS),
        lambda: RecurrentCriticNetwork((VECTOR, DISCRETE), cell="gru"),
    ],
)
def test_a_sequence_gives_what_its_single_steps_give(build):
    network = build()
    network.create_variables()
    inputs = sample_spec_nest(network.input_tensor_spec, outer_dims=STEP_TYPES.shape)
    start = tuple(tf.random.normal(part.shape) for part in network.get_initial_state(3))

    def outcome(outputs, state, tape):
        with tape:
            total = tf.reduce_sum(tf.sin(outputs)) + tf.reduce_sum(state[-1])
        gradients = tape.gradient(total, network.trainable_variables)
        return [outputs, *state, *map(tf.convert_to_tensor, gradients)]

    with tf.GradientTape() as tape:
        outputs, state = network(inputs, STEP_TYPES, start)
        outputs = numbers(outputs)
    at_once = outcome(outputs, state, tape)
    with tf.GradientTape() as tape:
        state, steps = start, []
        for t in range(6):
            row = tf.nest.map_structure(lambda field, t=t: field[:, t], inputs)
            output, state = network(row, STEP_TYPES[:, t], state)
            steps.append(numbers(output))
        outputs = tf.stack(steps, axis=1)
    for whole, stepwise in zip(at_once, outcome(outputs, state, tape)):
        np.testing.assert_allclose(whole, stepwise, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_past_matters_until_a_first_step(cell):
    network = RecurrentQNetwork(VECTOR, DISCRETE, cell=cell)
    inputs = tf.random.normal([3, 6, 3])
    changed = inputs + tf.one_hot(0, 6)[:, None]
    moved = np.abs(network(inputs, STEP_TYPES)[0] - network(changed, STEP_TYPES)[0]).max(-1) > 1e-6
    assert moved.tolist() == [[1, 1, 1, 0, 0, 0], [1] * 6, [1, 0, 0, 0, 0, 0]]


def test_features_are_what_the_head_reads_for_steps_and_sequences():
    network, inputs = RecurrentQNetwork(VECTOR, DISCRETE), tf.random.normal([3, 6, 3])
    values, state = network(inputs, STEP_TYPES)
    features, same_state = network.features(inputs, STEP_TYPES)
    assert values.shape == (3, 6, 3)
    np.testing.assert_allclose(state[0], same_state[0])
    first, _ = network.features(inputs[:, 0], STEP_TYPES[:, 0])
    np.testing.assert_allclose(first, features[:, 0], atol=1e-5)
    for layer in network._head:
        features = layer(features)
    np.testing.assert_allclose(features, values, atol=1e-5)


def test_the_critics_memory_never_sees_the_action_being_scored():
    critic = RecurrentCriticNetwork(VECTOR, CONTINUOUS)
    observations, actions = tf.random.normal([3, 6, 3]), tf.ones([3, 6, 2])
    values, other = (
        critic((observations, a), STEP_TYPES)[0]
        for a in (actions, actions - tf.one_hot(1, 6)[:, None])
    )
    assert (values != other).numpy().any(0).tolist() == [0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_they_learn_inside_stock_agents(name):
    spec, adam = time_step_spec(R.SPEC.observation), lambda: tf.keras.optimizers.legacy.Adam(1e-2)
    shared = {"gamma": 0.0, "train_step_counter": tf.Variable(0, dtype=tf.int64)}
    batch = R.to_trajectory([R.episode(4)] * 2)
    if name == "dqn":
        agent = DqnAgent(
            spec,
            R.SPEC.action,
            RecurrentQNetwork(spec.observation, R.SPEC.action),
            adam(),
            **shared,
        )
    else:
        critic = RecurrentCriticNetwork(spec.observation, CONTINUOUS)
        actor = RecurrentActorNetwork(spec.observation, CONTINUOUS)
        agent = SacAgent(spec, CONTINUOUS, critic, actor, adam(), adam(), adam(), **shared)
        batch = batch._replace(action=tf.ones([2, 5, 2]) / 2)
    train = tf.function(agent.train, autograph=False)
    losses = [np.mean(train(batch).extra[0]) for _ in range(40)]
    assert losses[-1] < losses[0] / 5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: RecurrentQNetwork(VECTOR, CONTINUOUS), "one integer"),
        (lambda: RecurrentQNetwork(VECTOR, DISCRETE, cell="rnn"), "'lstm' or 'gru'"),
        (lambda: RecurrentActorNetwork(VECTOR, tf.TensorSpec([1])), "bounded"),
        (
            lambda: RecurrentActorNetwork(VECTOR, BoundedTensorSpec([], tf.float32, 0, np.inf)),
            "finite",
        ),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("kind", [_dense.Dense, _dense.DenseAfterTanh])
@pytest.mark.parametrize(("units", "has_bias"), [(1, True), (3, False), (4, True)])
def test_a_compiled_dense_layer_has_the_plain_ones_values_and_slopes(kind, units, has_bias):
    layer, rows = kind(units, "tanh", has_bias, bias_initializer="ones"), tf.random.normal([5, 6])

    def values_and_slopes():
        with tf.GradientTape() as tape:
            tape.watch(rows)
            values = layer(rows)
        return values, *tape.gradient(values, [rows, *layer.weights])

    plain = values_and_slopes()
    compiled = tf.function(values_and_slopes, jit_compile=True, autograph=False)()
    for got, wanted in zip(compiled, plain, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
