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
    With `floats_per_gate` above 1, a gate guards a short vector, which saves most of its product.
    """

    marks_first = True

    def __init__(self, size: int, floats_per_gate: int = 1) -> None:
        super().__init__(size)
        self._copies = floats_per_gate if size % floats_per_gate == 0 else 1
        gates = size // self._copies
        bias = -np.log(np.geomspace(_LONGEST, _SHORTEST, gates)[::-1] - 1).astype(np.float32)

        def gate_weights(shape: Any, dtype: Any = None) -> tf.Tensor:
            weights = tf.keras.initializers.LecunNormal()([shape[0] - 1, gates])
            return tf.concat([weights, 2 - bias[None]], axis=0)

        self.gate = tf.keras.layers.Dense(
            gates, "sigmoid", True, gate_weights, tf.constant_initializer(bias)
        )
        self.candidate = tf.keras.layers.Dense(size, None, False, "lecun_normal")

    def coefficients(self, inputs: tf.Tensor) -> tuple[Any, Any]:
        gate = self.gate(inputs)
        kept, replaced = (tf.concat([share] * self._copies, axis=1) for share in (1 - gate, gate))
        return kept, replaced * self.candidate(inputs)
