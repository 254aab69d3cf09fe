"""How far back a draw looks, in a buffer that favours its newest rows."""

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph

# After this many draws with no add between them, the buffer is taken to hold a fixed dataset.
_PATIENCE = 64
_LEVELS = np.int64(2**16)


class Recency:
    """A draw takes from the newest `share` of the rows, or with the chance 1 / x² x times as many.

    In a fixed dataset a row's place says nothing of its worth, so there all rows count alike. No
    checkpoint holds what tells the two apart.
    """

    def __init__(self, share: float) -> None:
        self._share = share
        self._last_head = _graph.local_variable("last_head", -1, tf.int64)
        self._draws_left = _graph.local_variable("draws_left", 0, tf.int64)

    def first_column(
        self, oldest: tf.Tensor, head: tf.Tensor, length: int, random: _graph.RandomStream
    ) -> tf.Tensor:
        """For a sequence of `length` rows, among the stored columns from `oldest` to `head`."""
        has_grown = (self._last_head >= 0) & (head > self._last_head)
        left = tf.where(has_grown, np.int64(_PATIENCE), tf.maximum(self._draws_left - 1, 0))
        self._draws_left.assign(left, read_value=False)
        self._last_head.assign(head, read_value=False)
        chance = tf.cast((1 + random.below(_LEVELS, 1)[0]) / _LEVELS, tf.float32)
        # Two sequences' length holds a whole episode, wherever that begins.
        columns = tf.maximum(self._share * tf.cast(head - oldest, tf.float32), 2.0 * length)
        first = head - tf.cast(columns * tf.math.rsqrt(chance), tf.int64)
        return tf.where(left > 0, tf.maximum(first, oldest), oldest)
