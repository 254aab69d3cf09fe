"""Rows of several environments in step with each other, the oldest overwritten first."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _graph, _padding
from tfa_ext._graph import Nest
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._core.rows import RowSpec

# What the list of starts, or the tree of priorities, adds to each row.
_INDEX_BYTES = 6

PADDED = ("pad", "pack")
"""The values of `episode_ends` under which any real transition may start a window."""


class Ring:
    """A `[batch_size, max_length]` ring.

    A *column* counts adds from 0 and never wraps. A *row* is an index into the storage:
    `environment * max_length + column % max_length`, so a window is contiguous in memory.
    """

    def __init__(
        self,
        spec: RowSpec,
        batch_size: int,
        max_length: int,
        stride: int,
        sparse_fields: Sequence[int] = (),
    ) -> None:
        self.spec = spec
        self.batch_size = batch_size
        self.max_length = max_length
        self.stride = stride
        self.size = batch_size * max_length
        self._sparse = list(sparse_fields)
        self.has_sparse_state = bool(self._sparse)
        self._dense = [index for index in range(len(spec.specs)) if index not in self._sparse]
        # Starts after an episode's first row lie `stride` apart, so each block of `stride`
        # columns needs one slot. Two more take FIRST rows and the rows that start nothing.
        self._blocks = max_length // stride + 2
        sparse_bytes = storage.bytes_per_row([spec.specs[index] for index in self._sparse])
        row_bytes = storage.bytes_per_row(spec.specs) - sparse_bytes + sparse_bytes // stride
        storage.check_fits(self.size, row_bytes + _INDEX_BYTES, "max_length or batch_size")

        self.origins = np.arange(batch_size, dtype=np.int64) * max_length
        self.head = storage.variable("head")
        # Rises on a clear or a restore, and tells derived indexes to start again.
        self.generation = storage.variable("generation")
        self._storage = storage.Storage([spec.specs[index] for index in self._dense], self.size)
        self._start_storage = storage.Storage(
            [spec.specs[index] for index in self._sparse], batch_size * (self._blocks + 2)
        )
        stored = self._storage.variables + self._start_storage.variables
        self.variables = {"head": self.head}
        for index, variable in zip(self._dense + self._sparse, stored):
            self.variables[f"field_{index}"] = variable
        if stride > 1:
            self._next_position = storage.variable("next_position", np.zeros(batch_size, np.int64))
            self._on_stride = storage.variable("on_stride", tf.zeros(self.size, tf.bool), tf.bool)
            self.variables.update(next_position=self._next_position, on_stride=self._on_stride)

    def oldest(self, head: tf.Tensor) -> tf.Tensor:
        return tf.maximum(head - self.max_length, 0)

    def rows_at(self, columns: tf.Tensor) -> tf.Tensor:
        """The rows `[K, batch_size]` of `[K]` columns."""
        return tf.expand_dims(columns % self.max_length, 1) + self.origins

    def column_of(self, rows: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
        newest = head - 1
        return newest - (newest - rows) % self.max_length

    def append(self, fields: Sequence[tf.Tensor]) -> None:
        """Adds one `[batch_size, ...]` column."""
        head = self.head.read_value()
        rows = head % self.max_length + self.origins
        self._storage.write(rows, [fields[index] for index in self._dense])
        if self.stride > 1:
            first = self._is_first(fields, [self.batch_size])
            position = tf.where(first, tf.constant(0, tf.int64), self._next_position)
            self._mark_starts(rows, head, position, first, fields)
            self._next_position.assign(position + 1, read_value=False)
        self.head.assign(head + 1, read_value=False)

    def extend(self, fields: Sequence[tf.Tensor]) -> None:
        """Adds `[K, batch_size, ...]` columns, where K is at most `max_length`."""
        head = self.head.read_value()
        steps = tf.shape(fields[0], tf.int64)[0]
        columns = tf.range(head, head + steps)
        rows = self.rows_at(columns)
        self._storage.write(rows, [fields[index] for index in self._dense])
        if self.stride > 1:
            first = self._is_first(fields, [steps, self.batch_size])
            position = tf.scan(
                lambda before, begins: tf.where(begins, tf.constant(0, tf.int64), before + 1),
                tf.ensure_shape(first, [None, self.batch_size]),
                self._next_position - 1,
            )
            self._mark_starts(rows, columns[:, None], position, first, fields)
            self._next_position.assign(position[-1] + 1, read_value=False)
        self.head.assign(head + steps, read_value=False)

    def clear(self, wipe: bool) -> None:
        self.head.assign(0)
        self.generation.assign_add(1)
        if self.stride > 1:
            self._next_position.assign(tf.zeros_like(self._next_position))
        if wipe:
            self._storage.wipe()
            self._start_storage.wipe()
            if self.stride > 1:
                self._on_stride.assign(tf.zeros_like(self._on_stride))

    def field(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        return self._storage.read_field(self._dense.index(self.spec.index(name)), rows)

    def read(self, origins: tf.Tensor, columns: tf.Tensor) -> Nest:
        """The rows at `origins` (each environment's row 0) and `columns`, which broadcast."""
        rows = origins + columns % self.max_length
        fields = dict(zip(self._dense, self._storage.read(rows)))
        if self._sparse:
            first = tf.equal(fields[self.spec.index("step_type")], _padding.FIRST)
            slots = self._slots(rows, columns, first, storage.gather(self._on_stride, rows))
            fields.update(zip(self._sparse, self._start_storage.read(slots)))
        return self.spec.pack([fields[index] for index in range(len(fields))])

    def may_start(self, column: tf.Tensor, count: int, span: int, episode_ends: str) -> tf.Tensor:
        """Bool `[count, batch_size]`: which rows, from `column` on, may start a window.

        The answer holds for columns whose next `span - 1` columns have been written.
        """
        rows = self.rows_at(column + np.arange(count + span - 1))
        permitted = tf.ones([count, self.batch_size], tf.bool)
        if episode_ends != "cross":
            step_type = self.field("step_type", rows)
            breaks = _padding.episode_breaks(step_type[:-1], step_type[1:])
            if episode_ends in PADDED:
                # A true end needs no successor. A bandit's row, LAST to LAST, is one too.
                breaks &= ~_padding.is_true_end(
                    self.field("next_step_type", rows[:-1]), self.field("discount", rows[:-1])
                )
            if span > 2:
                total = tf.cumsum(tf.pad(tf.cast(breaks, tf.int32), [[1, 0], [0, 0]]))
                breaks = total[span - 1 :] > total[:count]
            permitted = ~breaks
        if self.stride > 1:
            permitted &= storage.gather(self._on_stride, rows[:count])
        return permitted

    def padded_windows(
        self,
        origins: tf.Tensor,
        starts: tf.Tensor,
        num_steps: int,
        head: tf.Tensor,
        pack: bool = False,
    ) -> tuple[Nest, tf.Tensor]:
        """`[S, num_steps]` windows and their columns.

        A window stops at the head and, unless it is to `pack` more, at its episode's end.
        """
        origins = tf.expand_dims(origins, 1)
        columns = tf.expand_dims(starts, 1) + np.arange(num_steps)
        written = head - starts
        lengths = tf.minimum(written, num_steps)
        if not pack:
            step_type = self.field("step_type", origins + columns % self.max_length)
            ends = _padding.episode_breaks(step_type[:, :-1], step_type[:, 1:])
            until_end = tf.reduce_min(tf.where(ends, np.arange(1, num_steps), num_steps), axis=1)
            lengths = tf.minimum(lengths, until_end)
        columns = tf.minimum(columns, tf.expand_dims(starts + lengths - 1, 1))
        rows = self.read(origins, columns)
        return _padding.mark_padding(rows, lengths, closed=lengths < written), columns

    def _is_first(self, fields: Sequence[tf.Tensor], shape: Any) -> tf.Tensor:
        if not self.spec.is_trajectory:
            return tf.zeros(shape, tf.bool)
        return tf.equal(fields[self.spec.index("step_type")], _padding.FIRST)

    def _mark_starts(
        self,
        rows: tf.Tensor,
        columns: tf.Tensor,
        position: tf.Tensor,
        first: tf.Tensor,
        fields: Sequence[tf.Tensor],
    ) -> None:
        on_stride = tf.equal(position % self.stride, 0)
        storage.scatter(self._on_stride, rows, on_stride)
        if self._sparse:
            # The slot of the rows that start nothing holds zeros.
            values = [_graph.where(~on_stride, 0, fields[index]) for index in self._sparse]
            self._start_storage.write(self._slots(rows, columns, first, on_stride), values)

    def _slots(
        self, rows: tf.Tensor, columns: tf.Tensor, first: tf.Tensor, on_stride: tf.Tensor
    ) -> tf.Tensor:
        slot = tf.where(first, np.int64(self._blocks), columns // self.stride % self._blocks)
        slot = tf.where(on_stride, slot, self._blocks + 1)
        return rows // self.max_length * (self._blocks + 2) + slot
