"""A head that gives each discrete action more than a column of weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.networks import _dense, _record

_UNITS = 16
# How many floats an action learns to gather from the others' rows, such as its neighbours'.
_AROUND = 2


class ActionHead(tf.keras.layers.Layer):
    """Dense `layers`, to whose `heads * (dueling + actions)` outputs each action's record adds."""

    def __init__(
        self, layers: Sequence[Any], record: _record.ActionRecord, heads: int, dueling: bool
    ) -> None:
        super().__init__()
        self._dense = list(layers)
        self._dueling, self._actions = int(dueling), record.actions
        self._recorded = record.floats
        self._reader = _RecordReader(record.actions, record.width, heads)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        features, record = tf.split(features, [-1, self._recorded], 1)
        outputs = _dense.apply(self._dense, features)
        added = tf.pad(self._reader(record), [[0, 0], [0, 0], [self._dueling, 0]])
        return outputs + tf.reshape(added, [-1, outputs.shape[1]])

    def pool(self, step: tf.Tensor) -> None:
        """Moves the weights of single actions, and of pairs, towards what they have in common.

        With many actions, each of those learns from few rows, and is mostly noise. So they go
        `step` of the way for each action that there is.
        """
        last, around, actions = self._dense[-1], self._reader.around, self._actions
        pairs = tf.reshape(around.kernel, [actions, _record.OUTCOMES, actions, _AROUND])
        # On a board, two pairs of squares whose numbers differ alike lie alike.
        by_distance = _diagonal_means(tf.transpose(pairs, [1, 3, 0, 2]))
        for variable, common in (
            (last.kernel, _means(last.kernel, self._dueling, actions, 1)),
            (last.bias, _means(last.bias, self._dueling, actions, 1)),
            (around.kernel, tf.transpose(by_distance, [2, 0, 3, 1])),
            (around.bias, _means(around.bias, 0, actions, _AROUND)),
        ):
            apart = variable - tf.reshape(common, variable.shape)
            variable.assign_sub(tf.minimum(step * actions, 1.0) * apart, read_value=False)


def _means(weights: tf.Variable, spared: int, actions: int, width: int) -> tf.Tensor:
    """Read as `[N, spared + actions, width]`, each action's become the mean over the actions."""
    kept, own = tf.split(tf.reshape(weights, [-1, spared + actions, width]), [spared, actions], 1)
    return tf.concat([kept, tf.tile(tf.reduce_mean(own, 1, keepdims=True), [1, actions, 1])], 1)


def _diagonal_means(matrices: tf.Tensor) -> tf.Tensor:
    """Each element of `[..., n, n]` becomes the mean of its diagonal."""
    size = matrices.shape[-1]
    wide = 2 * size
    # Read in rows that are one longer, each diagonal becomes a column.
    padded = tf.pad(tf.reshape(matrices, [-1, size, size]), [[0, 0], [0, 1], [size, 0]])
    skewed = tf.reshape(padded, [-1, (size + 1) * wide])[:, : size * (wide + 1)]
    sums = tf.reduce_sum(tf.reshape(skewed, [-1, size, wide + 1]), 1)
    means = sums / np.maximum(size - abs(np.arange(-size, size + 1, dtype=np.float32)), 1)
    spread = tf.reshape(tf.tile(means, [1, size])[:, : size * wide], [-1, size, wide])
    return tf.reshape(spread[..., size:], matrices.shape)


class _RecordReader(tf.keras.layers.Layer):
    """One small network reads every action's row, so what is learned of one holds for all.

    It does not see the memory's features, which slow its learning.
    """

    def __init__(self, actions: int, width: int, heads: int) -> None:
        super().__init__()
        self._shape = actions, width, heads
        self.around = tf.keras.layers.Dense(actions * _AROUND, kernel_initializer="zeros")
        self.own = tf.keras.layers.Dense(_UNITS, use_bias=False)
        self.context = tf.keras.layers.Dense(_UNITS)
        self.second = tf.keras.layers.Dense(_UNITS, "relu")
        self.out = _dense.Dense(heads, use_bias=False, kernel_initializer="zeros")

    def call(self, record: tf.Tensor) -> tf.Tensor:
        """From `[N, floats]` to `[N, heads, actions]`."""
        actions, width, heads = self._shape
        rows, now = tf.split(record, [actions * width, -1], 1)
        rows = tf.reshape(rows, [-1, actions, width])
        latest = tf.reduce_sum(rows * rows[..., _record.IS_LATEST, None], 1)
        outcomes = tf.reshape(rows[..., : _record.OUTCOMES], [-1, actions * _record.OUTCOMES])
        around = tf.reshape(self.around(outcomes), [-1, actions, _AROUND])
        rows = tf.reshape(tf.concat([rows, around], 2), [-1, width + _AROUND])
        sums = tf.reshape(self.own(rows), [-1, actions, _UNITS])
        sums += self.context(tf.concat([latest, now], 1))[:, None]
        units = self.second(tf.reshape(tf.nn.relu(sums), [-1, _UNITS]))
        return tf.transpose(tf.reshape(self.out(units), [-1, actions, heads]), [0, 2, 1])
