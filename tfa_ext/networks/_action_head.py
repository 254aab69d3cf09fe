"""A head that gives each discrete action more than a column of weights."""

from collections.abc import Sequence
from typing import Any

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
        self._dueling = dueling
        self._recorded = record.floats
        self._reader = _RecordReader(record.actions, record.width, heads)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        features, record = tf.split(features, [-1, self._recorded], 1)
        outputs = _dense.apply(self._dense, features)
        added = tf.pad(self._reader(record), [[0, 0], [0, 0], [int(self._dueling), 0]])
        return outputs + tf.reshape(added, [-1, outputs.shape[1]])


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
