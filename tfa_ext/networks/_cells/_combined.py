"""The default cell, for tasks whose kind of memory is not known."""

import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.networks._cells._base import MemoryCell
from tfa_ext.networks._cells._delta import Delta
from tfa_ext.networks._cells._hybrid import Hybrid
from tfa_ext.networks._cells._tally import Tally


class Combined(MemoryCell):
    """A hybrid cell of `size` floats, and beside it a matrix memory, `replay` and exact sums."""

    marks_first = True

    def __init__(self, size: int, replay: MemoryCell) -> None:
        super().__init__(size)
        self.parts = [Hybrid(size), Delta(32), replay, Tally(16)]

    @property
    def state_spec(self) -> Nest:
        return tuple(part.state_spec for part in self.parts)

    def feature_readers(self) -> list[MemoryCell]:
        """Not the tally: it multiplies two maps, which could not leave 0 once both were there."""
        return self.parts[1:3]

    def call(
        self,
        inputs: tf.Tensor,
        first: tf.Tensor,
        state: Nest,
        fields: tf.Tensor | None = None,
        gains: tuple[float, float] = (1.0, 1.0),
    ) -> tuple[tf.Tensor, Nest]:
        """`fields` are the task's own features, before any dense layer has mixed them.

        `gains` multiply the output of the hybrid part, and those of the others.
        """
        fields = inputs if fields is None else fields
        seen = inputs, tf.concat([fields, inputs], 2), fields, fields
        outputs, states = zip(*(p(x, first, s) for p, x, s in zip(self.parts, seen, state)))
        return tf.concat(
            [gains[0] * outputs[0], gains[1] * tf.concat(outputs[1:], 2)], axis=2
        ), states

    def sequence(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        return self.call(inputs[..., :-1], first, state)

    def step(self, inputs: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        outputs, state = self.sequence(inputs[None], inputs[None, :, -1] > 0, state)
        return outputs[0], state
