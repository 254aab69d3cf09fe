"""Chooses how long a packed sample must be to hold an episode whole."""

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._sequence.ring import Ring
from tfa_ext.shapes._padding import FIRST, LAST

COLUMNS_BETWEEN_LOOKS = 256


class Fit:
    """Doubles a sample's rows until they hold the longest of the recent finished episodes.

    It never shrinks, and no checkpoint holds it. An episode that has not ended asks for nothing,
    so a task without ends keeps short samples.

    Attributes:
      lengths: The rows that a sample may have, rising.
    """

    def __init__(self, ring: Ring, fewest: int, most: int) -> None:
        self._ring = ring
        self.lengths = [fewest]
        while self.lengths[-1] < most:
            # A last step that would gain little is joined to the one before.
            doubled = 2 * self.lengths[-1]
            self.lengths.append(doubled if 1.25 * doubled < most else most)
        self._index = _graph.local_variable("fit", 0, tf.int64)
        self._looked_at = _graph.local_variable("looked_at", 0, tf.int64)

    def index(self) -> tf.Tensor:
        """Into `lengths`. Only now and then does it look at the rows."""
        head = self._ring.head.read_value()

        def look() -> None:
            outgrown = self._longest(head) > np.array(self.lengths[:-1], np.int64)
            self._index.assign(tf.maximum(self._index, tf.math.count_nonzero(outgrown)))
            self._looked_at.assign(head)

        _graph.when(tf.abs(head - self._looked_at) >= COLUMNS_BETWEEN_LOOKS, look)
        return tf.cast(self._index, tf.int32)

    def _longest(self, head: tf.Tensor) -> tf.Tensor:
        """The most rows of a finished episode, among each environment's newest."""
        ring = self._ring
        count = min(2 * self.lengths[-1] + COLUMNS_BETWEEN_LOOKS, ring.max_length)
        columns = head - count + np.arange(count, dtype=np.int64)
        step_type = ring.field("step_type", ring.rows_at(columns))
        # The oldest episode may have lost its start, and then asks for what is left of it.
        opens = tf.equal(step_type, FIRST) | tf.equal(columns, ring.oldest(head))[:, None]
        opens &= (columns >= 0)[:, None]
        episode = tf.cumsum(tf.cast(tf.transpose(opens), tf.int32), axis=1)
        rows = tf.searchsorted(episode, episode, "right") - tf.searchsorted(episode, episode)
        has_ended = (episode < episode[:, -1:]) | tf.equal(step_type[-1], LAST)[:, None]
        return tf.cast(tf.reduce_max(tf.where((episode > 0) & has_ended, rows, 0)), tf.int64)
