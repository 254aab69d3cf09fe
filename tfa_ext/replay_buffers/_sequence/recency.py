"""How far back a draw looks, in a buffer that favours its newest rows."""

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph

# After this many draws with no add between them, the buffer is taken to hold a fixed dataset.
_PATIENCE = 64
_LEVELS = np.int64(2**16)


class Recency:
    """A draw takes from the newest `columns`, or with the chance 1 / x² from x times as many.

    In a fixed dataset a row's place says nothing of its worth, so there all rows count alike. No
    checkpoint holds what tells the two apart.
    """

    def __init__(self, columns: int) -> None:
        self._columns = columns
        self._last_head = _graph.local_variable("last_head", -1, tf.int64)
        self._draws_left = _graph.local_variable("draws_left", 0, tf.int64)

    def first_column(self, head: tf.Tensor, length: int, random: _graph.RandomStream) -> tf.Tensor:
        """For a sequence of `length` rows. It may lie before the oldest that is stored."""
        has_grown = (self._last_head >= 0) & (head > self._last_head)
        left = tf.where(has_grown, np.int64(_PATIENCE), tf.maximum(self._draws_left - 1, 0))
        self._draws_left.assign(left, read_value=False)
        self._last_head.assign(head, read_value=False)
        share = tf.cast((1 + random.below(_LEVELS, 1)[0]) / _LEVELS, tf.float32)
        # Two sequences' length holds a whole episode, wherever that begins.
        reach = max(self._columns, 2 * length) * tf.math.rsqrt(share)
        return tf.where(left > 0, head - tf.cast(reach, tf.int64), np.int64(0))
