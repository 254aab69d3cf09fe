"""What keeps an update quick to trace and to compile."""

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _replicas, _xla


def test_an_optimisers_first_step_is_traced_once():
    weight, optimizer, traces = tf.Variable(1.0), tf.keras.optimizers.legacy.Adam(0.25), []

    @tf.function(autograph=False)
    def step():
        traces.append(None)
        _replicas.apply_gradients(optimizer, [tf.constant(3.0)], [weight])

    step()
    step()
    assert len(traces) == 1
    np.testing.assert_allclose(weight, 0.5, rtol=1e-4)


def test_a_part_that_compiles_apart_runs_once_in_a_loop_of_its_own():
    count = tf.Variable([0.0, 1.0])

    @tf.function(jit_compile=True, autograph=False)
    def twice():
        return 2 * _xla.apart(lambda: count.assign_add([1.0, 1.0]), like=count)

    np.testing.assert_array_equal(twice(), [2, 4])
    np.testing.assert_array_equal(count, [1, 2])
    assert " while(" in twice.experimental_get_compiler_ir()("optimized_hlo")
