"""The record of each action, against a plain loop and inside the networks."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec, tensor_spec

from tfa_ext import networks
from tfa_ext.networks import _record

pytestmark = pytest.mark.default_cell

STEP_TYPES = tf.constant([[1, 1, 2, 0, 1, 1, 1], [0, 1, 1, 1, 1, 1, 1]])


def actions(*sizes, low=0):
    high = np.array(sizes) - 1 + low
    return BoundedTensorSpec(
        high.squeeze().shape, tf.int64, 0 * high.squeeze() + low, high.squeeze()
    )


def with_history(action_spec):
    board = BoundedTensorSpec([5], tf.int32, 0, 2)
    return {"observation": board, "previous_action": action_spec, "previous_reward": REWARD}


REWARD = BoundedTensorSpec([], tf.float32, -1, 1)


def built(kind, action_spec, **options):
    network = kind(with_history(action_spec), action_spec, rnn_size=4, cell="lru", **options)
    network.create_variables()
    for variable in network.trainable_variables:
        variable.assign(0.3 * tf.random.normal(variable.shape))
    return network


def test_a_row_holds_the_count_and_the_mean_of_what_followed_its_action():
    spec = with_history(actions(5, low=-2))
    record, seen = _record.ActionRecord(spec, (5,)), tf.random.normal([7, 2])
    rows = tensor_spec.sample_spec_nest(spec, outer_dims=[7])
    found, _ = record(rows, seen, STEP_TYPES[:1] == 0, tf.zeros([1, *record.state_spec.shape]))
    found, followed = (
        np.reshape(found[:, : 5 * record.width], [7, 5, record.width]),
        [[] for _ in range(5)],
    )
    for t, action in enumerate(rows["previous_action"].numpy() + 2):
        board = np.eye(3)[rows["observation"][t]]
        if STEP_TYPES[0, t] == 0:
            followed, action = [[] for _ in range(5)], None
        else:
            inputs = np.r_[seen[t], rows["previous_reward"][t], 2 * board[action]]
            followed[action].append(record.enter(inputs[None].astype("f"))[0])
        for own, entries in enumerate(followed):
            mean, count = np.mean(entries or [np.zeros(3)], axis=0), len(entries)
            wanted = [*mean, count > 0, (1 + count) ** -0.5, own == action, *board[own]]
            np.testing.assert_allclose(found[t, own], wanted, atol=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("action_spec", "options"), [(actions(5), {"heads": 3, "dueling": True}), (actions(2, 4), {})]
)
def test_a_sequence_gives_what_its_steps_give_and_nothing_crosses_a_reset(action_spec, options):
    network = built(networks.RecurrentQNetwork, action_spec, **options)
    rows = tensor_spec.sample_spec_nest(with_history(action_spec), outer_dims=[2, 7])
    state = network(rows)[1]
    whole, last = network(rows, STEP_TYPES, state)
    broken = tuple(part + np.nan for part in state)
    np.testing.assert_allclose(network(rows, STEP_TYPES, broken)[0][0, 3:], whole[0, 3:], atol=1e-5)
    for t in range(7):
        values, state = network({k: v[:, t] for k, v in rows.items()}, STEP_TYPES[:, t], state)
        np.testing.assert_allclose(values, whole[:, t], atol=1e-4)
    np.testing.assert_allclose(state[-1], last[-1], atol=1e-5)


def test_ten_thousand_steps_stay_finite():
    network = built(networks.RecurrentQNetwork, actions(5))
    rows = tensor_spec.sample_spec_nest(with_history(actions(5)), outer_dims=[1, 10_000])
    assert np.isfinite(network(rows)[0]).all()


@pytest.mark.parametrize(
    "kind",
    [networks.RecurrentQNetwork, networks.RecurrentActorNetwork, networks.RecurrentCriticNetwork],
)
def test_only_few_discrete_actions_that_the_observation_shows_have_a_record(kind):
    def parts_of_state(spec, action_spec, **options):
        return len(kind(spec, action_spec, cell="lru", **options).state_spec)

    few, many = actions(256), actions(8100)
    assert parts_of_state(with_history(few), few) == 2
    assert parts_of_state(with_history(few), few, action_record=False) == 1
    assert parts_of_state(with_history(few), few, rnn_size=()) == 0
    assert parts_of_state(with_history(few)["observation"], few) == 1
    assert parts_of_state(with_history(many), many) == 1


def test_pooling_draws_each_actions_weights_towards_those_of_the_others():
    action = BoundedTensorSpec([], tf.int64, 0, 4)
    network = networks.RecurrentQNetwork(with_history(action), action, cell="lru", heads=2)
    network.create_variables()
    for variable in network.trainable_variables:
        variable.assign(tf.random.normal(variable.shape))
    expected = {id(variable): variable.numpy() for variable in network.trainable_variables}
    last, around = network._head[0]._dense[-1], network._head[0]._reader.around
    pairs = expected[id(around.kernel)].reshape(5, 4, 5, 2)
    before = pairs.copy()
    for source, target in np.ndindex(5, 5):
        alike = [before[a, :, b] for a, b in np.ndindex(5, 5) if b - a == target - source]
        pairs[source, :, target] += 0.5 * (np.mean(alike, 0) - before[source, :, target])
    by_action = [expected[id(each)].reshape(-1, 6)[:, 1:] for each in (last.kernel, last.bias)]
    for rows in (*by_action, expected[id(around.bias)].reshape(5, 2).T):
        rows += 0.5 * (rows.mean(1, keepdims=True) - rows)

    network._pool(tf.constant(0.1))
    for variable in network.trainable_variables:
        np.testing.assert_allclose(variable, expected[id(variable)], atol=1e-5)


@pytest.mark.parametrize(("width", "gain"), [(0, 1), (8, 1), (2, 0.25)])
def test_a_wide_shortcut_is_scaled_down(width, gain):
    spec, action = tf.TensorSpec([8]), BoundedTensorSpec([], tf.int64, 0, 4)
    options = {"cell": "lru", "changes": False, "shortcut_width": width}
    seen = tf.random.normal([3, 8])
    features, _ = networks.RecurrentQNetwork(spec, action, **options).features(seen)
    np.testing.assert_allclose(features[:, -8:], gain * seen)
