"""The cell for tasks whose kind of memory is not known."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._graph import Nest
from tfa_ext.networks._cells._base import MemoryCell
from tfa_ext.networks._cells._linear import LinearCell
from tfa_ext.networks._cells._lru import Lru
from tfa_ext.networks._cells._min_gru import MinGru

_SHORTEST, _LONGEST = 30.0, 3000.0
_COUNT_SCALE = 0.2


class _Counter(LinearCell):
    """Slowly fading sums. The gate that lets an input in is apart from the one that forgets."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        bias = tf.constant_initializer(np.log(np.geomspace(_LONGEST, _SHORTEST, size)))
        self.keep = tf.keras.layers.Dense(size, "sigmoid", bias_initializer=bias)
        self.enter = tf.keras.layers.Dense(size, "sigmoid")
        self.amount = tf.keras.layers.Dense(size, kernel_initializer="lecun_normal")

    def coefficients(self, inputs: tf.Tensor) -> tuple[Any, Any]:
        return self.keep(inputs), _COUNT_SCALE * self.enter(inputs) * self.amount(inputs)

    def read(self, states: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        # Near 0 this is the sum itself. Far from 0 it grows as the square root.
        return states * tf.math.rsqrt(tf.sqrt(1 + states * states))


class Hybrid(MemoryCell):
    """Three linear cells side by side, since no one of them does all three jobs.

    Half of the state rotates, and recalls by delay. A quarter is gated, and holds a cue among
    distractors. A quarter sums, and counts.
    """

    marks_first = True

    def __init__(self, size: int) -> None:
        quarter = max(size // 4, 1)
        parts = [Lru(max(size - 2 * quarter, 1)), MinGru(quarter), _Counter(quarter)]
        super().__init__(sum(part.size for part in parts))
        self.parts = parts

    def call(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        states = tf.split(state, [part.size for part in self.parts], axis=1)
        outputs, states = zip(*(p(inputs, first, s) for p, s in zip(self.parts, states)))
        return tf.concat(outputs, axis=2), tf.concat(states, axis=1)

    def sequence(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        return self.call(inputs[..., :-1], first, state)

    def step(self, inputs: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        outputs, state = self.sequence(inputs[None], inputs[None, :, -1] > 0, state)
        return outputs[0], state
