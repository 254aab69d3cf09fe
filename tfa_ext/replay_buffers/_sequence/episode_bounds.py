"""Where the episode of each row of a ring begins and ends."""

import numpy as np
import tensorflow as tf

from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._sequence import starts
from tfa_ext.replay_buffers._sequence.ring import Ring, for_each_block
from tfa_ext.shapes import _padding


class EpisodeBounds:
    """Numbers each environment's episodes, and keeps the column at which each began.

    Like a `StartList`, it catches up when it is asked, and is not checkpointed. Numbers wrap at
    `max_length`, which is the most episodes that an environment's rows can hold.
    """

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        storage.check_fits(ring.size, 16, "max_length or batch_size")
        # The extra place takes the writes that are to have no effect.
        self._episode_of_row = storage.variable("episode", tf.zeros(ring.size + 1, tf.int64))
        self._first_column = storage.variable("first", tf.zeros(ring.size + 1, tf.int64))
        self._newest = storage.variable("newest", tf.zeros(ring.batch_size, tf.int64))
        self._numbered = storage.variable("numbered_columns")
        self._generation = storage.variable("generation")

    def of(
        self, origins: tf.Tensor, columns: tf.Tensor, head: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The first and the last stored column of the episodes that hold these rows."""
        ring, oldest = self._ring, self._ring.oldest(head)
        current = tf.equal(self._generation, ring.generation)
        start = tf.where(current, tf.maximum(self._numbered, oldest), oldest)
        length = starts.block_length(ring)
        for_each_block(start, head, length, lambda column: self._number(column, head))

        episode = storage.gather(self._episode_of_row, origins + columns % ring.max_length)
        first = storage.gather(self._first_column, origins + episode)
        following = storage.gather(self._first_column, origins + (episode + 1) % ring.max_length)
        is_newest = tf.equal(episode, storage.gather(self._newest, origins // ring.max_length))
        return tf.maximum(first, oldest), tf.where(is_newest, head, following) - 1

    def _number(self, column: tf.Tensor, head: tf.Tensor) -> None:
        ring, length = self._ring, starts.block_length(self._ring)
        rows = ring.rows_at(column + np.arange(-1, length, dtype=np.int64))
        step_type = ring.field("step_type", rows)
        columns = tf.expand_dims(column + np.arange(length, dtype=np.int64), 1) + 0 * ring.origins
        begins = _padding.episode_breaks(step_type[:-1], step_type[1:])
        begins = (begins | tf.equal(columns, ring.oldest(head))) & (columns < head)
        episodes = (self._newest + tf.cumsum(tf.cast(begins, tf.int64))) % ring.max_length
        storage.scatter(
            self._episode_of_row, tf.where(columns < head, rows[1:], ring.size), episodes
        )
        storage.scatter(
            self._first_column, tf.where(begins, ring.origins + episodes, ring.size), columns
        )
        self._newest.assign(episodes[-1], read_value=False)
        self._numbered.assign(head, read_value=False)
        self._generation.assign(ring.generation, read_value=False)
