"""The cell for tasks whose kind of memory is not known."""

import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.networks._cells._base import MemoryCell
from tfa_ext.networks._cells._ffm import Ffm
from tfa_ext.networks._cells._lru import Lru
from tfa_ext.networks._cells._min_gru import MinGru


class Hybrid(MemoryCell):
    """Three linear cells side by side, since no one of them does all three jobs.

    Half of the state rotates, and recalls by delay. A quarter is gated, and holds a cue among
    distractors. A quarter is FFM's gated sums, which count.
    """

    marks_first = True

    def __init__(self, size: int) -> None:
        quarter = max(size // 4, 1)
        parts = [Lru(max(size - 2 * quarter, 1)), MinGru(quarter), Ffm(quarter)]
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
