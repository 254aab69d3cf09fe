import numpy as np
import pytest
import tensorflow as tf

from tfa_ext._tf import _actions


@pytest.mark.parametrize("width", [5, 500])
def test_select_and_its_gradient_for_few_and_many_actions(width):
    rng = np.random.default_rng(0)
    values = tf.constant(rng.normal(size=(3, 4, width)), tf.float32)
    indices = rng.integers(width, size=(3, 4))
    with tf.GradientTape() as tape:
        tape.watch(values)
        chosen = _actions.select(values, tf.constant(indices))
    np.testing.assert_array_equal(chosen, (values.numpy() * np.eye(width)[indices]).sum(-1))
    np.testing.assert_array_equal(tape.gradient(chosen, values), np.eye(width)[indices])


def test_the_highest_legal_value_may_be_negative_and_is_0_without_any():
    values = tf.constant([[-3.0, -1.0, -2.0]] * 2)
    assert _actions.highest(values, tf.constant([[1, 0, 1], [0, 0, 0]])).numpy().tolist() == [-2, 0]
