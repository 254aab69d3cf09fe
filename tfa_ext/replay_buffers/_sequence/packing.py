"""Draws packed sequences under which every transition weighs about the same.

If any episode could start a sequence, a row behind 80 short episodes would lie in 80 sequences, and
one late in a long episode in one. So sequences come from a chain, in which each starts with the
first episode that the one before does not hold whole. Every row then lies in one or two of them.

A chain through the whole buffer would take work in proportion to its capacity. So a draw lays one
over a random stretch of a few sequences' length, and picks a link of it.
"""

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._sequence.recency import Recency
from tfa_ext.replay_buffers._sequence.ring import Ring
from tfa_ext.shapes._padding import FIRST, LAST

_SEQUENCES_IN_A_STRETCH = 4
# About every third try succeeds.
_MOST_TRIES = 100


class Packing:
    """For sequences of `length` rows, in a ring whose starts lie less than that apart.

    `origins` and columns are `[B]`, and mean what they do in the `Ring`.
    """

    def __init__(
        self,
        ring: Ring,
        random: _graph.RandomStream,
        length: int,
        head: tf.Tensor,
        recency: Recency | None,
    ) -> None:
        self._ring, self._random, self._length = ring, random, length
        self._head, self._oldest = head, ring.oldest(head)
        if recency:
            self._oldest = recency.first_column(self._oldest, head, length, random)

    def draw(self, origins: tf.Tensor, starts: tf.Tensor) -> list[tf.Tensor]:
        """Each sequence's origin, its first column, and the column before which it must stop.

        The arguments are permitted starts, which serve if no try finds a better one.
        """

        def try_again(found: tf.Tensor, *drawn: tf.Tensor) -> list[tf.Tensor]:
            is_link, *new = self._try(_graph.dimension(starts, 0))
            merged = [found | is_link, *(tf.where(is_link & ~found, *p) for p in zip(new, drawn))]
            return [tf.ensure_shape(part, starts.shape) for part in merged]

        none_yet = [tf.zeros_like(starts, tf.bool), origins, starts, self._head + 0 * starts]
        return tf.while_loop(
            lambda found, *_: ~tf.reduce_all(found),
            try_again,
            none_yet,
            maximum_iterations=_MOST_TRIES,
        )[1:]

    def _try(self, size: tf.Tensor) -> list[tf.Tensor]:
        ring, length, stored = self._ring, self._length, self._head - self._oldest
        span = _SEQUENCES_IN_A_STRETCH * length
        origins = self._random.below(np.int64(ring.batch_size), size) * ring.max_length
        anchors = self._oldest - span + 1 + self._random.below(stored + span - 1, size)
        begin = self._first_start(origins, tf.maximum(anchors, self._oldest))
        end = self._first_start(origins, anchors + span)
        # A stretch that ends inside an episode needs one more row to bootstrap from.
        stop = end + tf.cast((end < self._head) & ~self._opens(origins, end), tf.int64)

        # Any two links advance by a whole sequence.
        most_links = 2 * (tf.minimum(stored, span + length) // length) + 2
        starts, left = tf.while_loop(
            lambda at, left: tf.reduce_any((left > 0) & (at + length < stop)),
            lambda at, left: self._follow(origins, at, left, stop),
            (begin, self._random.below(most_links, size)),
        )
        # The last link starts as early as it can, so that it is nearly full too.
        earliest = self._first_start(origins, tf.maximum(stop - length, begin))
        starts = tf.where(starts + length >= stop, tf.minimum(earliest, starts), starts)

        # A loss is a mean over the batch's transitions, so they count for more where they are few.
        columns = starts[:, None] + np.arange(length, dtype=np.int64)
        is_step = self._step_types(origins[:, None], columns) < LAST
        full, others = tf.minimum(stored, length), tf.cast(size, tf.int64) - 1
        rows = tf.math.count_nonzero(is_step & (columns < stop[:, None]), 1) + others * full
        is_kept = self._random.below((others + 1) * full, size) < rows
        return [
            tf.equal(left, 0) & (starts < tf.minimum(end, stop - 1)) & is_kept,
            origins,
            starts,
            stop,
        ]

    def _follow(
        self, origins: tf.Tensor, starts: tf.Tensor, left: tf.Tensor, stop: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The next link of each chain that has one, and has `left` links to go."""
        columns = starts[:, None] + np.arange(1, self._length + 1, dtype=np.int64)
        opens = tf.equal(self._step_types(origins[:, None], columns), FIRST)
        may_start = self._may_start(origins, columns)
        # Inside an episode, the next link's first row must be in this one too.
        may_start &= opens | (columns < starts[:, None] + self._length)
        # From its first row, the gradient of a late reward reaches an early cue.
        may_start &= opens | ~tf.reduce_any(may_start & opens, axis=1, keepdims=True)
        last = tf.reduce_max(tf.where(may_start, columns, np.int64(-1)), axis=1)
        moves = (left > 0) & (starts + self._length < stop)
        following = tf.where(moves, tf.where(last < 0, columns[:, -1], last), starts)
        return tf.ensure_shape(following, starts.shape), left - tf.cast(moves, tf.int64)

    def _first_start(self, origins: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        """From `columns` on, or else the head. Only a run of boundary rows has none in reach."""
        ahead = columns[:, None] + np.arange(self._length, dtype=np.int64)
        none = tf.minimum(columns + self._length, self._head)[:, None]
        return storage.lowest(tf.where(self._may_start(origins, ahead), ahead, none), axis=1)

    def _may_start(self, origins: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        rows = origins[:, None] + columns % self._ring.max_length
        is_step = self._ring.field("step_type", rows) < LAST
        return is_step & self._ring.on_stride(rows) & (columns < self._head)

    def _opens(self, origins: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        return tf.equal(self._step_types(origins, columns), FIRST)

    def _step_types(self, origins: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        return self._ring.field("step_type", origins + columns % self._ring.max_length)
