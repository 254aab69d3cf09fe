"""The list of rows where a window may start."""

import numpy as np
import tensorflow as tf

from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._sequence.ring import Ring, for_each_block

_INDEX = tf.TensorSpec([], tf.int32)


def block_length(ring: Ring) -> int:
    """How many columns an index takes in at a time. A fixed size lets XLA compile it."""
    return min(max(256 // ring.batch_size, 1), 32, ring.max_length)


class StartList:
    """A queue of permitted starts in order of age, so that a draw is one random index.

    Adds never touch it. It takes in the new columns when it is next asked, which costs a
    constant for each row added. It is derived from the ring, and so is not checkpointed.
    """

    def __init__(self, ring: Ring, span: int, episode_ends: str) -> None:
        self._ring = ring
        self._span = span
        self._episode_ends = episode_ends
        # One spare place tells a full queue from an empty one, and one more takes the
        # writes of a block's rows that start nothing.
        self._places = ring.size + 1
        self._rows = storage.Storage([_INDEX], self._places + 1)
        self._place_of_column = storage.Storage([_INDEX], ring.max_length + 1)
        self._end = storage.variable("end")
        self._listed = storage.variable("listed_columns")
        self._generation = storage.variable("generation")

    def span_of_starts(self, head: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The place of the oldest start that is still stored, and the number of starts."""
        ring = self._ring
        oldest, stop = ring.oldest(head), head - (self._span - 1)
        current = tf.equal(self._generation, ring.generation)
        start = tf.where(current, tf.maximum(self._listed, oldest), oldest)
        for_each_block(start, stop, block_length(ring), lambda column: self._list(column, stop))
        begin = tf.cast(self._place_of_column.read(oldest % ring.max_length)[0], tf.int64)
        return begin, tf.where(stop > oldest, (self._end - begin) % self._places, 0)

    def rows_at(self, places: tf.Tensor) -> tf.Tensor:
        return tf.cast(self._rows.read(places % self._places)[0], tf.int64)

    def _list(self, column: tf.Tensor, stop: tf.Tensor) -> None:
        ring, length = self._ring, block_length(self._ring)
        columns = column + np.arange(length, dtype=np.int64)
        known = columns < stop
        permitted = ring.may_start(column, length, self._span, self._episode_ends)
        permitted = tf.reshape(permitted & tf.expand_dims(known, 1), [-1])
        counts = tf.cast(permitted, tf.int64)
        places = (self._end + tf.cumsum(counts, exclusive=True)) % self._places
        rows = tf.cast(tf.reshape(ring.rows_at(columns), [-1]), tf.int32)
        self._rows.write(tf.where(permitted, places, self._places), [rows])
        self._place_of_column.write(
            tf.where(known, columns % ring.max_length, ring.max_length),
            [tf.cast(places[:: ring.batch_size], tf.int32)],
        )
        self._end.assign_add(tf.reduce_sum(counts), read_value=False)
        self._listed.assign(stop, read_value=False)
        self._generation.assign(ring.generation, read_value=False)
