"""Keras RNN cells as memory cells."""

import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.networks._cells._base import MemoryCell


class KerasCell(MemoryCell):
    """Steps any layer that has a `state_size`, and a `call(inputs, states)`."""

    def __init__(self, size: int, cell: tf.keras.layers.Layer) -> None:
        super().__init__(size)
        self.cell = cell

    @property
    def state_spec(self) -> Nest:
        sizes = tf.nest.flatten(self.cell.state_size)
        return tuple(tf.TensorSpec(tf.TensorShape(size)) for size in sizes)

    def call(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        # Keras cells keep their dropout masks until the layer that runs them asks for new ones.
        for cell in getattr(self.cell, "cells", [self.cell]):
            if hasattr(cell, "reset_dropout_mask"):
                cell.reset_dropout_mask()
                cell.reset_recurrent_dropout_mask()
        return super().call(inputs, first, state)

    def step(self, inputs: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        sizes = self.cell.state_size
        states = tf.nest.pack_sequence_as(sizes, state) if tf.nest.is_nested(sizes) else list(state)
        return self.cell(inputs, states)
