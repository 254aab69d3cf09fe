"""Which rows of the log belong to which episode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext import _graph, _padding
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._episodic.finished import NEVER, FinishedEpisodes
from tfa_ext.replay_buffers._episodic.log import (
    COMPLETE,
    FIRST,
    ID,
    LAST,
    LENGTH,
    RECORD_SIZE,
    STRIDE,
    Log,
)

FREE = np.array([-1, 0, 0, 0, 1, 0], np.int64)
"""The record of an entry that holds no episode."""

NOBODY, WITHOUT_IDS, WITH_IDS = range(3)
"""Who added last. The same writer adding again to the same episodes takes the short path."""


class Write(NamedTuple):
    """What one add does to the table of open episodes. Tensors are `[B]`, one for each episode."""

    entries: tf.Tensor
    ids: tf.Tensor
    new: tf.Tensor
    ends: tf.Tensor
    rows_each: Any = 1


class Ledger:
    """A small table of open episodes, and a queue of finished ones.

    Most adds only lengthen the episodes of the add before, which is one scatter (`advance`).
    Everything else is a `commit`. Capacity evicts finished episodes, in the order they ended.
    """

    def __init__(self, log: Log, capacity: int, completed_only: bool, by_step_type: bool) -> None:
        self.log = log
        self.capacity = capacity
        self.by_step_type = by_step_type
        self.finished = FinishedEpisodes(capacity, completed_only)
        self.table = storage.counter("open", FREE[None], shape=[None, RECORD_SIZE])
        self.head = storage.counter("head")
        self.next_id = storage.counter("next_id")
        self.writer = storage.counter("writer", NOBODY)
        # The entries that adds without ids own, and those of the last add with ids.
        self.lanes = storage.counter("lanes", np.zeros(0, np.int64), shape=[None])
        self.cursor = storage.counter("cursor", np.zeros(0, np.int64), shape=[None])
        # The short path may move the head up to here.
        self.limit = storage.counter("limit")
        self.variables = {
            "open": self.table,
            "head": self.head,
            "next_id": self.next_id,
            "writer": self.writer,
            "lanes": self.lanes,
            "cursor": self.cursor,
            "limit": self.limit,
            **self.finished.variables,
            **log.variables,
        }

    def complete(self, columns: Sequence[tf.Tensor]) -> tf.Tensor:
        """Which open episodes are complete, given the table's columns."""
        complete = columns[COMPLETE] > 0
        if not self.by_step_type:
            return complete
        at_boundary = tf.equal(self.log.field("step_type", columns[LAST]), _padding.LAST)
        return complete | (at_boundary & (columns[LENGTH] > 1))

    def ending(self, columns: Sequence[tf.Tensor]) -> tf.Tensor:
        """Which open episodes have taken their last action, and lack only the boundary row."""
        if not self.by_step_type:
            return tf.zeros_like(columns[ID], tf.bool)
        next_step_type = self.log.field("next_step_type", columns[LAST])
        return tf.equal(next_step_type, _padding.LAST) & (columns[LENGTH] > 0)

    def advance(self, entries: tf.Tensor, batch_size: Any, steps: Any = 1) -> None:
        """Lengthens the episodes of the last add by `steps` rows each."""
        column = np.eye(RECORD_SIZE, dtype=np.int64)
        change = steps * (batch_size * column[LAST] + column[LENGTH])
        tf.raw_ops.ResourceScatterAdd(
            resource=self.table.handle,
            indices=entries,
            updates=tf.broadcast_to(change, [batch_size, RECORD_SIZE]),
        )
        self.head.assign_add(steps * batch_size, read_value=False)

    def fresh_ids(self, fresh: tf.Tensor, others: tf.Tensor, start: Any = None) -> tf.Tensor:
        """The next unused ids where `fresh`, and `others` elsewhere."""
        start = self.next_id if start is None else start
        return tf.where(fresh, start + tf.cumsum(tf.cast(fresh, tf.int64), exclusive=True), others)

    def continuing(self, entries: tf.Tensor, begins: tf.Tensor, ends: tf.Tensor) -> Write:
        """The write that adds one row to each entry, starting an episode where it must."""
        ids = storage.gather(self.table, entries)[:, ID]
        new = begins | (ids < 0)
        return Write(entries, self.fresh_ids(new, ids), new, ends)

    def commit(self, table: tf.Tensor, write: Write, done: Any = False) -> tf.Tensor:
        """Checks and records a write, and returns each first row's link to the row before it.

        Args:
          table: The open episodes before the write.
          write: The rows to come. They go to the log's head, episode by episode.
          done: The entries, besides those that `write` replaces, to count as finished.
        """
        head = self.head.read_value()
        batch_size = tf.size(write.entries, tf.int64)
        stop = head + batch_size * write.rows_each
        records, links = self._records_after(tf.gather(table, write.entries), write, head)
        columns = tf.unstack(table, axis=1)
        places = tf.expand_dims(write.entries, 1)
        untouched = tf.zeros_like(columns[ID], tf.bool)
        replaced = tf.tensor_scatter_nd_update(untouched, places, write.new)
        retired = (replaced | done) & (columns[LENGTH] > 0)
        complete = tf.cast(self.complete(columns) | self.ending(columns), tf.int64)
        retiring = tf.stack([*columns[:COMPLETE], complete], axis=1)

        gone = self._aged_out(columns, write) | done
        if self.log.max_frames:
            gone |= (columns[FIRST] < stop - self.log.max_frames) & (columns[LENGTH] > 0)
        table = tf.where(tf.expand_dims(gone, 1), FREE, table)
        table = tf.tensor_scatter_nd_update(table, places, records)
        running = tf.reduce_sum(tf.cast(table[:, ID] >= 0, tf.int64))
        running_floor = tf.reduce_min(records[:, FIRST])

        checks = [self._check_capacity(running), self._check_room(running_floor, stop)]
        with tf.control_dependencies(checks):
            self.finished.push(retiring, retired, running_floor)
            self.finished.keep_newest(self.capacity - running)
            self.table.assign(table, read_value=False)
            self.next_id.assign(
                tf.maximum(self.next_id, tf.reduce_max(write.ids) + 1), read_value=False
            )
            self.head.assign(stop, read_value=False)
            self.make_room(stop)
            return tf.identity(links)

    def make_room(self, stop: tf.Tensor) -> None:
        """Lets the log take rows up to position `stop`."""
        tail = self.tail()
        self.log.fit(tf.minimum(tail, self.head), stop)
        self.limit.assign(tf.minimum(tail, self.head) + self.log.size(), read_value=False)

    def tail(self) -> tf.Tensor:
        """The first position that must not be overwritten."""
        table = self.table.read_value()
        tail = tf.reduce_min(tf.where(table[:, LENGTH] > 0, table[:, FIRST], NEVER))
        # With max_frames, new rows overwrite finished episodes, and readers skip those.
        return tail if self.log.max_frames else tf.minimum(tail, self.finished.tail())

    def oldest(self) -> tf.Tensor:
        """The number of the oldest finished episode that is held."""
        if self.log.max_frames:
            return self.finished.first_intact(self.head - self.log.max_frames)
        return self.finished.oldest.read_value()

    def empty_open(self, mask: Any) -> None:
        """Forgets the rows of open episodes. Their ids stay valid."""
        kept = (np.arange(RECORD_SIZE) != LENGTH) & (np.arange(RECORD_SIZE) != COMPLETE)
        table = self.table.read_value()
        self.table.assign(tf.where(tf.expand_dims(mask, -1), table * kept.astype(np.int64), table))
        self.writer.assign(NOBODY)

    def _aged_out(self, columns: Sequence[tf.Tensor], write: Write) -> tf.Tensor:
        """Open episodes whose turn for eviction has come, as all else was written after them."""
        finished, in_use = self.finished, columns[ID] >= 0
        held = finished.count - finished.oldest + tf.reduce_sum(tf.cast(in_use, tf.int64))
        needs_room = tf.reduce_any(write.new) & (held >= self.capacity)
        tail = finished.tail()
        return needs_room & (tail < NEVER) & in_use & (columns[LAST] < tail)

    def _records_after(
        self, before: tf.Tensor, write: Write, head: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        old = tf.unstack(before, axis=1)
        stride = tf.size(write.entries, tf.int64)
        first = head + tf.range(stride) * write.rows_each
        empty = write.new | tf.equal(old[LENGTH], 0)
        links = tf.where(empty, stride, first - old[LAST])
        regular = empty | (tf.equal(links, stride) & tf.equal(old[STRIDE], stride))
        columns = [
            write.ids,
            tf.where(empty, first, old[FIRST]),
            first + (write.rows_each - 1),
            tf.where(empty, np.int64(0), old[LENGTH]) + write.rows_each,
            stride * tf.cast(regular, tf.int64),
            tf.cast(write.ends | (~write.new & (old[COMPLETE] > 0)), tf.int64),
        ]
        return tf.stack(columns, axis=1), tf.cast(links, tf.int32)

    def _check_capacity(self, running: tf.Tensor) -> tf.Operation:
        return _graph.check(
            running <= self.capacity,
            f"More episodes are running than capacity={self.capacity}. Raise capacity to at "
            "least the number of environments, or finish episodes before starting others.",
        )

    def _check_room(self, running_floor: tf.Tensor, stop: tf.Tensor) -> tf.Operation:
        if self.log.max_frames:
            return _graph.check(
                stop - running_floor <= self.log.max_frames,
                f"The running episodes no longer fit in max_frames={self.log.max_frames}. Raise "
                "it above the longest episode times the number of environments.",
            )
        return _graph.check(
            stop - tf.minimum(self.tail(), running_floor) <= self.log.most_rows,
            f"The episodes held would exceed the {self.log.most_rows:,} rows that fit in memory. "
            "Lower capacity, or set max_frames.",
        )
