"""Our policies' reset, beside the private method of TF-Agents that it replaces."""

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, restart, time_step_spec

from tfa_ext.policies._resetting import Resetting

STATE = {"counts": tf.TensorSpec([], tf.int64), "cells": (tf.TensorSpec([2, 3]),)}


class Stock(TFPolicy):
    def _get_initial_state(self, batch_size):
        return {
            "counts": tf.fill([batch_size], np.int64(7)),
            "cells": (tf.ones([batch_size, 2, 3]),),
        }

    def _action(self, time_step, policy_state, seed=None):
        return PolicyStep(time_step.reward, policy_state)


class Ours(Resetting, Stock):
    pass


def test_it_resets_the_rows_that_stock_does_and_traces_no_function():
    step = restart(tf.zeros(3), 3)._replace(step_type=tf.constant([1, 0, 2]))
    state = {"counts": tf.range(3, dtype=tf.int64), "cells": (tf.random.normal([3, 2, 3]),)}
    specs = time_step_spec(tf.TensorSpec([])), tf.TensorSpec([]), STATE
    rows = tf.nest.map_structure(
        lambda t: tf.TensorSpec([None, *t.shape[1:]], t.dtype), (step, state)
    )
    stock, ours = (
        tf.function(kind(*specs).action, autograph=False).get_concrete_function(*rows)
        for kind in (Stock, Ours)
    )
    found, wanted = (
        tf.nest.map_structure(np.array, f(step, state, None).state) for f in (ours, stock)
    )
    np.testing.assert_equal(found, wanted)
    assert found["counts"].tolist() == [0, 7, 2]
    assert stock.graph.as_graph_def().library.function
    assert not ours.graph.as_graph_def().library.function
