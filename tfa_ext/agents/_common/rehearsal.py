"""Lets the layers after the memory learn from many episodes at once.

A memory needs one long sequence, but the rows of a sequence are too alike to teach a value
function. So each update leaves its rows here, with the memory's output and their returns, and the
heads take a few more steps on rows that are drawn from all the recent updates.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext._tf import _draws, _replicas
from tfa_ext._tf._moments import statistic

# About 16 sequences. Older rows would hold the outputs of a memory that has since changed.
_ROWS = 8192
_MOST_FLOATS = 2**23


class Lessons(NamedTuple):
    """What the heads learn from, for each of `[B, T]` rows. An unused field is `()`."""

    features: Any
    action: Any
    mask: Any
    # `[B, T, K]`, under each discount.
    returns: Any
    valid: Any
    weight: Any
    cloning_weight: Any

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """The weighted mean of `[B, T]` values over the real transitions, or 0 without any."""
        return _replicas.masked_mean(values, self.valid, self.weight)

    def average(self, values: tf.Tensor) -> tf.Tensor:
        """The unweighted mean, once the replicas' results are averaged."""
        return _replicas.masked_mean(values, self.valid) * _replicas.count()


class Rehearsal:
    """A ring of the latest lessons. No checkpoint holds it, since a few updates fill it again."""

    def __init__(self, spec: Lessons, updates: int, batch_size: int) -> None:
        self._spec, self._updates, self._batch_size = spec, updates, batch_size
        self._widths = [math.prod(leaf.shape) for leaf in tf.nest.flatten(spec)]
        width = sum(self._widths)
        self._rows = statistic(tf.zeros([max(min(_ROWS, _MOST_FLOATS // width), 1), width]))
        self._written = statistic(tf.zeros([], tf.int64))

    def add(self, lessons: Lessons) -> None:
        parts = zip(tf.nest.flatten(lessons), self._widths, strict=True)
        rows = tf.concat([tf.reshape(tf.cast(leaf, tf.float32), [-1, n]) for leaf, n in parts], 1)
        rows = _replicas.gathered(tf.stop_gradient(rows))[: self._rows.shape[0]]
        count = tf.shape(rows, tf.int64)[0]
        places = (self._written + tf.range(count)) % self._rows.shape[0]
        self._rows.scatter_update(tf.IndexedSlices(rows, places))
        self._written.assign_add(count, read_value=False)

    def repeat(
        self,
        update: Callable[[Lessons, Any], None],
        counter: tf.Variable,
        optimizers: Sequence[Any],
    ) -> None:
        """Calls `update` with a batch and its turn, as many times as an update has head updates."""

        def step(turn: Any) -> list[Any]:
            update(self._draw(_draws.key(counter, turn)), turn)
            return [turn + 1]

        def uncount() -> None:
            # A schedule of the learning rate goes by this count, and must not run faster.
            for optimizer in optimizers:
                optimizer.iterations.assign_sub(self._updates)

        if _replicas.replica():
            # Replicas cannot exchange gradients inside a loop.
            for turn in range(self._updates):
                step(turn)
        else:
            tf.while_loop(lambda turn: turn < self._updates, step, [0], parallel_iterations=1)
        _replicas.once(uncount)

    def _draw(self, key: tf.Tensor) -> Lessons:
        """`[N, 1]` rows. Together, replicas draw what one device would."""
        size = self._batch_size // _replicas.count()
        held = tf.clip_by_value(self._written, 1, self._rows.shape[0])
        places = _draws.Draws(key).integers(held, [_replicas.count(), size])
        own = _replicas.replica().replica_id_in_sync_group if _replicas.replica() else 0
        parts = tf.split(tf.gather(self._rows, places[own]), self._widths, axis=1)
        leaves = [
            tf.cast(tf.reshape(part, [size, 1, *leaf.shape]), leaf.dtype)
            for part, leaf in zip(parts, tf.nest.flatten(self._spec))
        ]
        return tf.nest.pack_sequence_as(self._spec, leaves)
