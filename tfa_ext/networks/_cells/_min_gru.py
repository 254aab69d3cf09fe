"""The minimal GRU of Feng et al. (2024), started so that it holds an input for long."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.networks._cells._linear import LinearCell

_SHORTEST, _LONGEST = 2.0, 5000.0


class MinGru(LinearCell):
    """Each float is a running mean, whose input chooses how much of it to replace.

    h = (1 - z) * h + z * Ux,  with z = sigmoid(Wx + b)

    The biases start at time constants from 2 to 5,000 steps. An episode's first step starts with
    open gates, since there is nothing yet to keep, and slow floats would otherwise stay near 0.
    """

    marks_first = True

    def build(self, shape: tf.TensorShape) -> None:
        bias = -np.log(np.geomspace(_SHORTEST, _LONGEST, self.size) - 1).astype(np.float32)

        def gate_weights(shape: Any, dtype: Any = None) -> tf.Tensor:
            weights = tf.keras.initializers.LecunNormal()([shape[0] - 1, shape[1]])
            return tf.concat([weights, [2 - bias]], axis=0)

        self.gate = tf.keras.layers.Dense(
            self.size, "sigmoid", True, gate_weights, tf.constant_initializer(bias)
        )
        self.candidate = tf.keras.layers.Dense(self.size, None, False, "lecun_normal")

    def coefficients(self, inputs: tf.Tensor) -> tuple[Any, Any]:
        gate = self.gate(inputs)
        return 1 - gate, gate * self.candidate(inputs)
