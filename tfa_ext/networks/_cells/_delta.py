"""The gated delta rule (Yang et al., 2025), with the reflections of Grazzi et al. (2025)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks._cells._base import MemoryCell, for_each_row, normalised
from tfa_ext.networks._cells._delta_sweep import Step, advance, sweep

_WIDTH = 16
# Only a gate that is all but fully open reflects without loss.
_GATE_RATE = 3.0


class Delta(MemoryCell):
    """Matrices that bind values to keys. They look up by content, and track a state through swaps.

    S = a * (I - b * kk') S + b * kv',  y = S'q,  with |k| = 1, a in (0, 1) and b in (0, 2)

    With b = 1 a step replaces what its key held, and with b = 2 it reflects the state. Each 16 of
    `size` give one matrix. Every second one files a value under the key of the step before, since
    a value often follows its name.
    """

    marks_first = True

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._heads = heads = -(-size // _WIDTH)
        self.key_and_value = tf.keras.layers.Dense(2 * heads * _WIDTH)
        # So a step first asks for its own key, and finds what was filed when it came before.
        self.query = tf.keras.layers.Dense(heads * _WIDTH, kernel_initializer="zeros")
        self.gates = tf.keras.layers.Dense(2 * heads, kernel_initializer="zeros")
        self._lags = np.arange(heads * _WIDTH, dtype=np.int64) // _WIDTH % 2 == 1

    @property
    def state_spec(self) -> Nest:
        """The matrices, and the last step's keys."""
        return tf.TensorSpec([self._heads * _WIDTH**2]), tf.TensorSpec([self._heads * _WIDTH])

    def step(self, inputs: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        outputs, state = self._run(inputs[None], None, state)
        return outputs[0], state

    def sequence(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        return self._run(inputs, first[..., None], state)

    def _run(self, inputs: tf.Tensor, first: Any, state: Nest) -> tuple[tf.Tensor, Nest]:
        """`first` is `None` for a single step, whose state has been reset."""
        length, batch_size = _graph.dimension(inputs, 0), _graph.dimension(inputs, 1)
        key, value = tf.split(for_each_row(self.key_and_value, inputs), 2, axis=2)
        query = key + for_each_row(self.query, inputs)
        forgets, writes = tf.split(for_each_row(self.gates, inputs), 2, axis=2)
        forgotten, strength = tf.sigmoid(forgets - 6), tf.sigmoid(_GATE_RATE * writes - 1)
        before = tf.concat([state[1][None], key[:-1]], 0)
        if first is not None:
            before, forgotten = tf.where(first, 0.0, before), tf.where(first, 1.0, forgotten)
        last_key, key = key[-1], tf.where(self._lags, before, key)
        count = batch_size * self._heads
        query, key, value, forgotten, strength = (
            tf.reshape(part, [length, count, part.shape[2] // self._heads])
            for part in (query, key, value, forgotten, strength)
        )
        steps = Step(_unit(query), _unit(key), value, forgotten, 2 * strength)
        matrices = tf.reshape(state[0], [count, _WIDTH, _WIDTH])
        if first is None:
            outputs, matrices, _ = advance(Step(*(part[0] for part in steps)), matrices)
        else:
            outputs, matrices = sweep(steps, matrices)
        outputs = tf.reshape(normalised(outputs), [length, batch_size, self._heads * _WIDTH])
        matrices = tf.reshape(matrices, [batch_size, self._heads * _WIDTH**2])
        return outputs, (matrices, last_key)


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return normalised(vectors) * _WIDTH**-0.5
