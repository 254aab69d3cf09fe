"""Exact sums."""

from typing import Any

import tensorflow as tf

from tfa_ext.networks._cells._linear import LinearCell

# A sum of some dozens of inputs is about 1, and read without distortion. No read passes the bound.
_SCALE, _BOUND = 0.06, 4.0


class Tally(LinearCell):
    """Sums that never fade, each read as far as the present input asks for it.

    h = h + Ux,  y = h * Wx

    Decay and normalisation blur a count, and a delta rule overwrites it.
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.enter = tf.keras.layers.Dense(size)
        self.ask = tf.keras.layers.Dense(size)

    def coefficients(self, inputs: tf.Tensor) -> tuple[Any, Any]:
        return 1.0, _SCALE * self.enter(inputs)

    def read(self, states: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        return _BOUND * tf.tanh(states / _BOUND) * self.ask(inputs)
