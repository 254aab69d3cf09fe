"""Rows of several environments in step with each other, the oldest overwritten first."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._core.tables import Table
from tfa_ext.replay_buffers._sequence.frames import Frames
from tfa_ext.shapes import _padding

# What the list of starts, or the tree of priorities, adds to each row.
_INDEX_BYTES = 6

PADDED = ("pad", "pack")
"""The values of `episode_ends` under which any real transition may start a window."""


def for_each_block(
    start: tf.Tensor, stop: tf.Tensor, length: int, visit: Callable[[tf.Tensor], None]
) -> None:
    """Calls `visit(column)` for `column` in `range(start, stop, length)`, inside a graph."""

    def body(column: tf.Tensor) -> list[tf.Tensor]:
        visit(column)
        return [column + length]

    tf.while_loop(lambda column: column < stop, body, [start], parallel_iterations=1)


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
        frame_stacks: Mapping[int, int] = {},
    ) -> None:
        self.spec = spec
        self.batch_size = batch_size
        self.max_length = max_length
        self.stride = stride
        self.size = batch_size * max_length
        self._sparse = list(sparse_fields)
        self.has_sparse_state = bool(self._sparse)
        self.stacked_fields = set(frame_stacks)
        self._dense = [index for index in range(len(spec.specs)) if index not in self._sparse]
        # Starts after an episode's first row lie `stride` apart, so each block of `stride`
        # columns needs one slot. Two more take FIRST rows and the rows that start nothing.
        self._blocks = max_length // stride + 2
        stored, frame_bytes = list(spec.specs), 0
        for index, depth in frame_stacks.items():
            frame = Frames.frame_spec(spec.names[index], stored[index], depth)
            frame_bytes += storage.bytes_per_row([frame]) * Frames.frames_kept(depth, max_length)
            stored[index] = tf.TensorSpec([depth], tf.int64)
        dense, sparse = ([stored[index] for index in part] for part in (self._dense, self._sparse))
        row_bytes = storage.bytes_per_row(dense) + storage.bytes_per_row(sparse) // stride
        row_bytes += frame_bytes // max_length + _INDEX_BYTES
        storage.check_fits(self.size, row_bytes, "max_length or batch_size", on_device=True)

        self.origins = np.arange(batch_size, dtype=np.int64) * max_length
        self.head = storage.variable("head")
        # Rises on a clear or a restore, and tells derived indexes to start again.
        self.generation = storage.variable("generation")
        self._storage = storage.Storage(dense, self.size)
        self._start_storage = storage.Storage(sparse, batch_size * (self._blocks + 2))
        self._frames = {
            index: Frames(spec.names[index], spec.specs[index], depth, batch_size, max_length)
            for index, depth in frame_stacks.items()
        }
        if stride > 1:
            self._next_position = storage.variable("next_position", np.zeros(batch_size, np.int64))
            self._on_stride = storage.variable("on_stride", tf.zeros(self.size, tf.bool), tf.bool)

    def tables(self) -> dict[str, Any]:
        """What a checkpoint holds."""
        tables: dict[str, Any] = {"head": self.head}
        for index, variable, dtype in zip(
            self._dense, self._storage.variables, self._storage.dtypes
        ):
            tables[f"field_{index}"] = self.table(variable, dtype=dtype)
        starts = self._start_storage
        for index, variable, dtype in zip(self._sparse, starts.variables, starts.dtypes):
            tables[f"field_{index}"] = Table(variable, dtype=dtype)
        for index, frames in self._frames.items():
            tables.update({f"{name}_{index}": table for name, table in frames.tables.items()})
        if self.stride > 1:
            tables.update(next_position=self._next_position, on_stride=self.table(self._on_stride))
        return tables

    def table(self, variable: tf.Variable, **options: Any) -> Table:
        """For a variable with an entry for each row."""
        return Table(variable, self.head.read_value, self.batch_size, self.max_length, **options)

    def checked_head(self) -> tf.Tensor:
        """The head, for a reader. It fails if a compiled add has overwritten frames in use."""
        with tf.control_dependencies([frames.check_intact() for frames in self._frames.values()]):
            return self.head.read_value()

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
        if self._frames:
            head, fields = self._push_frames(head, fields)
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
        if self._frames:
            for_each_block(0 * steps, steps, 1, lambda at: self.append([f[at] for f in fields]))
            return
        columns = tf.range(head, head + steps)
        rows = self.rows_at(columns)
        self._storage.write(rows, [fields[index] for index in self._dense])
        if self.stride > 1:
            first = self._is_first(fields, [steps, self.batch_size])
            episode = tf.cumsum(tf.cast(tf.transpose(first), tf.int64), axis=1)
            began = tf.searchsorted(episode, episode, out_type=tf.int64)
            began = tf.where(episode > 0, began, -self._next_position[:, None])
            position = tf.transpose(tf.range(steps) - began)
            self._mark_starts(rows, columns[:, None], position, first, fields)
            self._next_position.assign(position[-1] + 1, read_value=False)
        self.head.assign(head + steps, read_value=False)

    def running(self) -> tf.Tensor:
        """How many environments are in the middle of an episode."""
        rows = self.rows_at(self.head - np.ones(1, np.int64))
        step_type, *end = (self.field(n, rows) for n in ("step_type", "next_step_type", "discount"))
        is_open = tf.not_equal(step_type, _padding.LAST) & ~_padding.is_true_end(*end)
        return tf.math.count_nonzero(is_open & (self.head > self.oldest(self.head)))

    def end_episodes(self) -> None:
        """Makes each running episode's newest row its boundary, so that any row may follow."""
        columns = self.head - np.array([2, 1], np.int64)
        rows, names = self.rows_at(columns), ("step_type", "next_step_type", "discount")
        step_type, next_step_type, discount = (self.field(name, rows) for name in names)
        # A FIRST row that becomes a boundary no longer ends the episode before it.
        ends = tf.stack([tf.equal(step_type[1], _padding.FIRST), tf.fill([self.batch_size], True)])
        running = ends & ~_padding.is_true_end(next_step_type, discount)
        for name, old, new in (
            ("step_type", step_type, _padding.LAST),
            ("next_step_type", next_step_type, _padding.FIRST),
        ):
            index = self._dense.index(self.spec.index(name))
            self._storage.write_field(index, rows, _graph.where(running, new, old))

    def overwrite(self, column: tf.Tensor, fields: Mapping[int, tf.Tensor]) -> None:
        """Gives a stored column new `[batch_size, ...]` values of some fields, by their index."""
        rows = column % self.max_length + self.origins
        for index, values in fields.items():
            if index in self._dense:
                self._storage.write_field(self._dense.index(index), rows, values)
                continue
            first = tf.equal(self.field("step_type", rows), _padding.FIRST)
            on_stride = storage.gather(self._on_stride, rows)
            self._start_storage.write_field(
                self._sparse.index(index),
                self._slots(rows, column, first, on_stride),
                _graph.where(~on_stride, 0, values),
            )

    def clear(self, wipe: bool) -> None:
        self.head.assign(0)
        self.generation.assign_add(1)
        if self.stride > 1:
            self._next_position.assign(tf.zeros_like(self._next_position))
        for frames in self._frames.values():
            frames.clear(wipe)
        if wipe:
            self._storage.wipe()
            self._start_storage.wipe()
            if self.stride > 1:
                self._on_stride.assign(tf.zeros_like(self._on_stride))

    def field(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        index = self.spec.index(name)
        return self._stacked(index, rows, self._storage.read_field(self._dense.index(index), rows))

    def read(self, origins: tf.Tensor, columns: tf.Tensor) -> Nest:
        """The rows at `origins` (each environment's row 0) and `columns`, which broadcast."""
        rows = origins + columns % self.max_length
        fields = dict(zip(self._dense, self._storage.read(rows)))
        if self._sparse:
            first = tf.equal(fields[self.spec.index("step_type")], _padding.FIRST)
            slots = self._slots(rows, columns, first, storage.gather(self._on_stride, rows))
            fields.update(zip(self._sparse, self._start_storage.read(slots)))
        return self.spec.pack([self._stacked(at, rows, fields[at]) for at in range(len(fields))])

    def on_stride(self, rows: tf.Tensor) -> tf.Tensor:
        """Whether `rows` lie a multiple of the stride into their episodes."""
        return storage.gather(self._on_stride, rows) if self.stride > 1 else tf.constant(True)

    def may_start(self, column: tf.Tensor, count: int, span: int, episode_ends: str) -> tf.Tensor:
        """Bool `[count, batch_size]`: which rows, from `column` on, may start a window.

        The answer holds for columns whose next `span - 1` columns have been written.
        """
        rows = self.rows_at(column + np.arange(count + span - 1, dtype=np.int64))
        permitted = tf.ones([count, self.batch_size], tf.bool)
        if episode_ends != "cross":
            step_type = self.field("step_type", rows)
            breaks = _padding.episode_breaks(step_type[:-1], step_type[1:])
            # A true end needs no successor. A bandit's row, LAST to LAST, is one too.
            true_end = _padding.is_true_end(
                self.field("next_step_type", rows[:-1]), self.field("discount", rows[:-1])
            )
            permitted = (~breaks | true_end)[span - 2 :]
            if span > 2:
                total = tf.cumsum(tf.pad(tf.cast(breaks, tf.int32), [[1, 0], [0, 0]]))
                permitted &= tf.equal(total[span - 2 : -1], total[:count])
        return permitted & self.on_stride(rows[:count])

    def padded_windows(
        self,
        origins: tf.Tensor,
        starts: tf.Tensor,
        num_steps: int,
        head: tf.Tensor,
        pack: bool = False,
    ) -> tuple[Nest, tf.Tensor]:
        """`[S, num_steps]` windows and their columns.

        A window stops at `head`, which may differ for each, and, unless it is to `pack` more, at
        its episode's end.
        """
        origins = tf.expand_dims(origins, 1)
        columns = tf.expand_dims(starts, 1) + np.arange(num_steps, dtype=np.int64)
        lengths = tf.minimum(head - starts, num_steps)
        if not pack:
            step_type = self.field("step_type", origins + columns % self.max_length)
            ends = _padding.episode_breaks(step_type[:, :-1], step_type[:, 1:])
            until_end = storage.lowest(
                tf.where(ends, np.arange(1, num_steps, dtype=np.int64), num_steps), axis=1
            )
            lengths = tf.minimum(lengths, until_end)
        columns = tf.minimum(columns, tf.expand_dims(starts + lengths - 1, 1))
        rows = self.read(origins, columns)
        return _padding.mark_padding(rows, lengths), columns

    def _push_frames(self, head: tf.Tensor, fields: Sequence[tf.Tensor]) -> tuple[Any, list[Any]]:
        """The head, once the frames are known to fit, and the fields with their frames' numbers."""
        oldest = self.oldest(head + 1)
        rows = oldest % self.max_length + self.origins
        checks = [
            frames.check_room(self._storage.read_field(self._dense.index(at), rows), oldest < head)
            for at, frames in self._frames.items()
        ]
        with tf.control_dependencies(checks):
            head, *stored = tf.identity_n([head, *fields])
        for index, frames in self._frames.items():
            stored[index] = frames.push(stored[index])
        return head, stored

    def _stacked(self, index: int, rows: tf.Tensor, stored: tf.Tensor) -> tf.Tensor:
        frames = self._frames.get(index)
        return frames.read(rows // self.max_length, stored) if frames else stored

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
