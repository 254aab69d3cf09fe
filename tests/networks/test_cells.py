import functools
import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.policies import PolicySaver
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import TimeStep, Trajectory, time_step_spec

from tfa_ext import networks
from tfa_ext.networks import RecurrentQNetwork, _cells
from tfa_ext.networks._cells import _delta_sweep, _sweep

pytestmark = pytest.mark.default_cell

VECTOR = BoundedTensorSpec([3], tf.float32, -1, 1)
DISCRETE = BoundedTensorSpec([], tf.int64, 0, 2)
STEP_TYPES = tf.constant([[1, 1, 2, 0, 1, 0, 1], [0, 1, 1, 1, 1, 1, 1], [1, 0, 0, 1, 1, 1, 2]])


class Clocked(networks.MemoryCell):
    """A user's cell with only a step, and a state that is a nest with an integer in it."""

    def __init__(self, size):
        super().__init__(size)
        self.dense = tf.keras.layers.Dense(size, "tanh")

    @property
    def state_spec(self):
        return {"hidden": tf.TensorSpec([self.size]), "age": tf.TensorSpec([], tf.int32)}

    def step(self, inputs, state):
        age = tf.cast(state["age"], tf.float32)[:, None]
        hidden = self.dense(tf.concat([inputs, state["hidden"], tf.sin(age)], axis=1))
        return hidden, {"hidden": hidden, "age": state["age"] + 1}


class Spinner(networks.LinearCell):
    """A user's linear cell, whose inputs set its angles."""

    def __init__(self, size):
        super().__init__(size, rotates=True)
        self.dense = tf.keras.layers.Dense(3 * self.modes)

    def coefficients(self, inputs):
        angle, *drive = tf.split(self.dense(inputs), 3, axis=1)
        return (0.9 * tf.cos(angle), 0.9 * tf.sin(angle)), drive


BUILT_IN = [name for name in _cells.CELLS if name != "lstm"]
OTHERS = {
    "short_attention": functools.partial(networks.AttentionCell, window=3, heads=2),
    "step_only": Clocked,
    "linear": f"{__name__}:Spinner",
    "keras": tf.keras.layers.LSTMCell(5),
}
EVERY = pytest.mark.parametrize("name", [*BUILT_IN, *OTHERS])


@functools.cache
def network_of(name):
    sizes = {"lru": (7, 8), "step_only": (7, 8), "delta": 32}.get(name, 8)
    network = RecurrentQNetwork(
        VECTOR,
        DISCRETE,
        None,
        (4,),
        sizes,
        OTHERS.get(name, name),
        (),
        changes=False,
        shortcut=False,
    )
    network.create_variables()
    for variable in network.trainable_variables:
        if not variable.numpy().any():
            # Weights that start at 0 would hide a part.
            variable.assign(0.03 * tf.random.normal(variable.shape))
        if is_a_tapes_choice(variable):
            variable.assign_add(tf.one_hot([2, 1, 5], 512) * [[0.3], [-0.4], [0.5]])
    return network


def is_a_tapes_choice(variable):
    """Its gradient is a search, which only a sequence makes. `test_tape.py` checks that."""
    return "offsets" in variable.name


def smooth_variables(network):
    return [v for v in network.trainable_variables if not is_a_tapes_choice(v)]


def run_steps(network, inputs, step_types, state):
    outputs = []
    for t in range(inputs.shape[1]):
        output, state = network(inputs[:, t], step_types[:, t], state)
        outputs.append(output)
    return tf.stack(outputs, axis=1), state


def outcome(run, network, inputs, step_types, start):
    """The outputs, the last state, and the gradients of both."""
    floats = [part for part in start if part.dtype.is_floating and part.shape[1] > 1]
    with tf.GradientTape() as tape:
        tape.watch([inputs, floats])
        outputs, state = run(inputs, step_types, start)
        total = tf.reduce_sum(tf.sin(outputs)) + tf.reduce_sum(tf.cast(state[0], tf.float32) ** 2)
    gradients = tape.gradient(total, [inputs, *floats, *smooth_variables(network)])
    return [outputs, *state, *map(tf.convert_to_tensor, gradients)]


def warm_state(network, batch_size=3):
    return network(tf.random.normal([batch_size, 5, 3]))[1]


def assert_all_close(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-3, atol=2e-4 * max(np.abs(other).max(), 1))


@pytest.mark.quick
@EVERY
def test_a_sequence_gives_the_values_and_gradients_of_its_steps(name):
    network = network_of(name)
    arguments = network, tf.random.normal([3, 7, 3]), STEP_TYPES, warm_state(network)
    stepwise = outcome(functools.partial(run_steps, network), *arguments)
    assert_all_close(outcome(network, *arguments), stepwise)


@pytest.mark.parametrize("name", ["lstm", "gru", "taped", "clock", "attention", "step_only"])
@pytest.mark.parametrize("mode", ["xla", "unknown_sizes"])
def test_graphs_give_what_eager_calls_give(name, mode):
    network = network_of(name)
    arguments = tf.random.normal([3, 7, 3]), STEP_TYPES, warm_state(network)
    function = functools.partial(outcome, network, network)
    if mode == "xla":
        graph = tf.function(function, jit_compile=True)
    else:
        state = tuple(tf.TensorSpec([None, *s.shape], s.dtype) for s in network.state_spec)
        sequences = tf.TensorSpec([None, None, 3]), tf.TensorSpec([None, None], tf.int32)
        graph = tf.function(function, [*sequences, state])
        single = tf.nest.map_structure(lambda part: part[:, :1], arguments[:2])
        assert_all_close(graph(*single, arguments[2]), function(*single, arguments[2]))
    assert_all_close(graph(*arguments), function(*arguments))


@pytest.mark.parametrize("name", _cells.CELLS)
def test_step_and_sequence_are_what_a_call_runs(name):
    cell, inputs = _cells.make(name, 8), tf.random.normal([2, 1, 3])
    first = tf.constant([[True], [False]])
    zeros = tf.nest.map_structure(lambda spec: tf.zeros([1, *spec.shape]), cell.state_spec)
    wanted = cell(inputs, first, zeros)[0]
    if cell.marks_first:
        inputs = tf.concat([inputs, [[[1.0]], [[0.0]]]], axis=2)
    found = cell.sequence(inputs, first, zeros)[0], cell.step(inputs[0], zeros)[0]
    assert_all_close(found, [wanted, wanted[0]])


@pytest.mark.parametrize(("name", "length"), [("short_attention", 67), ("clock", 200)])
def test_attention_agrees_with_its_steps_across_blocks(name, length):
    network = network_of(name)
    inputs = tf.random.normal([1, length, 3])
    step_types = 1 - tf.one_hot([40], length, dtype=tf.int32)
    stepwise = run_steps(tf.function(network), inputs, step_types, network.get_initial_state(1))
    assert_all_close(tf.nest.flatten(network(inputs, step_types)), tf.nest.flatten(stepwise))


@EVERY
def test_the_past_matters_until_a_reset_and_the_future_never(name):
    network, inputs = network_of(name), tf.random.normal([3, 7, 3])
    outputs = network(inputs, STEP_TYPES)[0]
    moved = np.any(outputs != network(inputs + 9 * tf.one_hot(1, 7)[:, None], STEP_TYPES)[0], -1)
    reach = 3 if name == "short_attention" else 6
    assert moved.tolist() == [
        [0, 1, 1, 0, 0, 0, 0],
        [0] + [1] * reach + [0] * (6 - reach),
        [0, 1, 0, 0, 0, 0, 0],
    ]


@pytest.mark.parametrize("name", ["taped", "clock", "attention", "step_only"])
def test_a_reset_clears_even_a_broken_state(name):
    network, inputs = network_of(name), tf.random.normal([1, 7, 3])
    broken = [s + np.nan if s.dtype.is_floating else s for s in network.get_initial_state(1)]
    outputs = network(inputs, STEP_TYPES[1:2], tuple(broken))[0]
    np.testing.assert_array_equal(outputs, network(inputs, STEP_TYPES[1:2])[0])


@pytest.mark.parametrize("name", ["lru", "min_gru", "ffm", "taped", "attention"])
def test_ten_thousand_steps_stay_finite(name):
    network = network_of(name)
    inputs = tf.stack([tf.random.normal([10_000, 3]), tf.fill([10_000, 3], 100.0)])
    arguments = inputs, tf.ones([2, 10_000], tf.int32), network.get_initial_state(2)
    results = tf.function(functools.partial(outcome, network, network))(*arguments)
    assert all(np.isfinite(result).all() for result in results)


@pytest.mark.parametrize("name", ["lstm", "taped", "linear", "short_attention"])
def test_second_derivatives_are_those_of_the_steps(name):
    network, inputs = network_of(name), tf.random.normal([3, 7, 3])
    variables, start = smooth_variables(network), warm_state(network)

    def hessian_product(run):
        with networks.twice_differentiable(), tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                total = tf.reduce_sum(tf.sin(run(inputs, STEP_TYPES, start)[0]))
            slope = tf.add_n([tf.reduce_sum(part) for part in inner.gradient(total, variables)])
        return outer.gradient(slope, variables)

    stepwise = hessian_product(functools.partial(run_steps, network))
    assert_all_close(tf.function(hessian_product, autograph=False)(network), stepwise)


@pytest.mark.parametrize("name", BUILT_IN)
def test_saved_models_and_tflite_act_alike(name, tmp_path):
    network = network_of(name)
    policy = GreedyPolicy(QPolicy(time_step_spec(VECTOR), DISCRETE, network))
    PolicySaver(policy, batch_size=1).save(str(tmp_path))
    saved = tf.saved_model.load(str(tmp_path))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), signature_keys=["action"])
    lite = tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()

    inputs, step_types = 3 * tf.random.normal([1, 21, 3]), tf.reshape(STEP_TYPES, [1, -1])
    values, wanted_state = network(inputs, step_types)
    state = lite_state = network.get_initial_state(1)
    for t, action in enumerate(np.argmax(values[0], axis=1)):
        time_step = TimeStep(step_types[:, t], tf.zeros([1]), tf.ones([1]), inputs[:, t])
        chosen, state, _ = saved.action(time_step, state)
        named = {f"0/{field}": value for field, value in time_step._asdict().items()}
        result = lite(**named, **{f"1/{i}": part for i, part in enumerate(lite_state)})
        lite_state = [result[f"state/{i}"] for i in range(len(state))]
        assert chosen[0] == result["action"][0] == action
    assert_all_close([*state, *lite_state], [*wanted_state, *wanted_state])


def test_varied_sizes_reach_xla_as_a_few_shapes(monkeypatch):
    shapes = set()
    monkeypatch.setattr(
        _sweep, "_sweep", lambda _, drive, *rest: shapes.add(tuple(drive[0].shape)) or drive
    )
    cell = _cells.make("min_gru", 2)
    for length, batch_size in zip(range(2, 65, 3), [3, 4] * 11):
        first = tf.zeros([length, batch_size], tf.bool)
        cell(tf.ones([length, batch_size, 1]), first, tf.zeros([batch_size, 2]))
    assert shapes == {(16, 4, 2), (32, 4, 2), (64, 4, 2)}


def test_a_graph_that_trains_through_the_sweep_is_freed():
    def train_once():
        network = RecurrentQNetwork(VECTOR, DISCRETE, None, (), 4, "min_gru", ())
        train = tf.function(functools.partial(outcome, network, network))
        arguments = tf.ones([3, 7, 3]), STEP_TYPES, network.get_initial_state(3)
        train(*arguments)
        graph = train.get_concrete_function(*arguments).graph
        return weakref.ref(graph), weakref.ref(network.variables[0])

    references = train_once()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_the_sweep_follows_a_naive_complex_loop():
    rng = np.random.default_rng(0)
    decay, drive = rng.normal(size=(2, 9, 3, 4)) + 1j * rng.normal(size=(2, 9, 3, 4))
    first, state = rng.random([9, 3, 1]) < 0.3, drive[0] * 2

    def pair(number):
        return [tf.constant(part, tf.float32) for part in (number.real, number.imag)]

    real, imaginary = _sweep.sweep(pair(decay), pair(drive), tf.constant(first), pair(state))
    for t in range(9):
        state = decay[t] * state * ~first[t] + drive[t]
        assert_all_close([real[t], imaginary[t]], [state.real, state.imag])


def test_the_delta_sweep_follows_the_rule_as_it_is_written():
    rng = np.random.default_rng(0)
    query, key, value = rng.normal(size=(3, 9, 2, 4))
    key /= np.linalg.norm(key, axis=-1, keepdims=True)
    kept, strength = (
        rng.random([9, 2, 1]) * (rng.random([9, 2, 1]) > 0.2),
        2 * rng.random([9, 2, 1]),
    )
    matrices = rng.normal(size=(2, 4, 4))
    steps = (tf.constant(part, tf.float32) for part in (query, key, value, 1 - kept, strength))
    outputs, last = _delta_sweep.sweep(_delta_sweep.Step(*steps), tf.constant(matrices, tf.float32))
    for t, n in np.ndindex(9, 2):
        k, b = key[t, n], strength[t, n]
        turned = kept[t, n] * (np.eye(4) - b * np.outer(k, k)) @ matrices[n]
        matrices[n] = turned + b * np.outer(k, value[t, n])
        assert_all_close([outputs[t, n]], [query[t, n] @ matrices[n]])
    assert_all_close([last], [matrices])


@pytest.mark.parametrize("name", ["lru", "min_gru", "ffm", "hybrid"])
def test_the_size_of_a_linear_cell_is_its_floats_of_state(name):
    assert _cells.make(name, 64).state_spec.shape == [64]


def test_memory_variables_are_those_of_the_cells_and_their_links():
    network = network_of("lru")
    memory = {id(variable) for variable in network.memory_variables}
    others = [v.shape.as_list() for v in network.trainable_variables if id(v) not in memory]
    assert others == [[3, 4], [4], [12, 3], [3]]


def test_a_stock_dqn_agent_learns_a_cue_from_sixty_steps_back():
    network = RecurrentQNetwork(VECTOR, DISCRETE, None, (), 32, "hybrid", (32,))
    optimizer = tf.keras.optimizers.legacy.Adam(1e-2)
    agent = DqnAgent(time_step_spec(VECTOR), DISCRETE, network, optimizer, gamma=0.0)
    step_types = tf.tile([[0] + [1] * 60 + [2]], [32, 1])

    def episodes():
        symbols, actions = tf.unstack(tf.random.uniform([2, 32, 62], 0, 3, tf.int64))
        rewards = tf.cast(actions == symbols[:, :1], tf.float32)
        following = tf.roll(step_types, -1, 1)
        seen = tf.one_hot(symbols, 3)
        return Trajectory(step_types, seen, actions, (), following, rewards, tf.ones([32, 62]))

    train = tf.function(lambda: agent.train(episodes()), autograph=False)
    for _ in range(100):
        train()
    seen = episodes().observation
    chosen = np.argmax(network(seen, step_types)[0][:, 60], axis=1)
    assert np.mean(chosen == np.argmax(seen[:, 0], axis=1)) > 0.9


class NoState(networks.MemoryCell):
    def step(self, inputs, state):
        return inputs


class WrongDrive(networks.LinearCell):
    def coefficients(self, inputs):
        return 0.5, inputs


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("lur", "'lru'"),
        (networks.MemoryCell, "must define step"),
        (networks.LinearCell, "must define coefficients"),
        (NoState, r"must give \(outputs, state\)"),
        (WrongDrive, r"drive \[N, 8\]"),
        (tf.keras.layers.GRU, "GRUCell"),
        (functools.partial(networks.AttentionCell, window=1), "window"),
    ],
)
def test_a_wrong_cell_is_explained(cell, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        RecurrentQNetwork(VECTOR, DISCRETE, rnn_size=8, cell=cell).create_variables()
