"""The rows of all episodes, in order of arrival."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _graph
from tfa_ext._graph import Nest
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._core.rows import RowSpec

ID, FIRST, LAST, LENGTH, STRIDE, COMPLETE = range(6)
"""The columns of an episode's record. FIRST and LAST are positions in the log."""

RECORD_SIZE = 6
_FIRST_SIZE = 16


class Log:
    """A ring that grows by half when the rows that are still needed fill it.

    A *position* counts rows from 0 and never wraps. Environments that step together put an
    episode's rows at a constant stride, so finding them is arithmetic. An episode that was
    written irregularly has stride 0, and is followed through each row's link to the one before.
    """

    def __init__(self, spec: RowSpec, max_frames: int | None) -> None:
        self.spec = spec
        self.max_frames = max_frames
        row_bytes = storage.bytes_per_row(spec.specs) + 4
        if max_frames:
            storage.check_fits(max_frames, row_bytes, "max_frames")
        # Growing holds the old rows and the new at once.
        self.most_rows = max_frames or storage.rows_that_fit(2 * row_bytes)
        size = max_frames or min(_FIRST_SIZE, self.most_rows)
        self._links = len(spec.specs)
        self._storage = storage.Storage(
            [*spec.specs, tf.TensorSpec([], tf.int32)], size, resizable=not max_frames
        )
        self._size = storage.counter("size", size)
        self.variables = {"size": self._size, "links": self._storage.variables[-1]}
        for index in range(self._links):
            self.variables[f"field_{index}"] = self._storage.variables[index]

    def size(self) -> Any:
        return np.int64(self.max_frames) if self.max_frames else self._size.read_value()

    def fit(self, tail: tf.Tensor, head: tf.Tensor) -> None:
        """Makes room for the positions from `tail` to `head`."""

        def grow() -> None:
            size = tf.minimum((head - tail) * 3 // 2, self.most_rows)
            positions = tail + (tf.range(size) - tail) % size
            self._storage.rebuild(positions % self._size)
            self._size.assign(size)

        if not self.max_frames:
            _graph.when(head - tail > self._size, grow)

    def write(self, positions: tf.Tensor, fields: Sequence[tf.Tensor], links: Any) -> None:
        self._storage.write(positions % self.size(), fields)
        storage.scatter(self._storage.variables[-1], positions % self.size(), links)

    def read(self, positions: tf.Tensor) -> Nest:
        rows = positions % self.size()
        return self.spec.pack([self._storage.read_field(i, rows) for i in range(self._links)])

    def field(self, name: str, positions: tf.Tensor) -> tf.Tensor:
        return self._storage.read_field(self.spec.index(name), positions % self.size())

    def positions(self, records: Sequence[tf.Tensor], steps: tf.Tensor) -> tf.Tensor:
        """The positions `[S, T]` of `[S, T]` steps, given the record columns of S episodes."""
        regular = tf.expand_dims(records[FIRST], 1) + steps * tf.expand_dims(records[STRIDE], 1)
        return tf.cond(
            tf.reduce_all(records[STRIDE] > 0),
            lambda: regular,
            _graph.out_of_line(lambda: self._follow_links(records, steps)),
        )

    def _follow_links(self, records: Sequence[tf.Tensor], steps: tf.Tensor) -> tf.Tensor:
        def walk_back(step: tf.Tensor, position: tf.Tensor, found: tf.Tensor) -> Any:
            found = tf.where(tf.equal(steps, step[:, None]), position[:, None], found)
            link = self._storage.read_field(self._links, position % self.size())
            return step - 1, position - tf.cast(link, tf.int64), found

        earliest = tf.reduce_min(steps, axis=1)
        return tf.while_loop(
            lambda step, *_: tf.reduce_any(step >= earliest),
            walk_back,
            (records[LENGTH] - 1, records[LAST], tf.zeros_like(steps)),
        )[2]
