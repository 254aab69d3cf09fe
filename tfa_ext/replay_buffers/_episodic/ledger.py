"""Which rows of the log belong to which episode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._core import inline, storage
from tfa_ext.replay_buffers._episodic.finished import (
    EPISODES,
    NEVER,
    STORED_ROWS,
    TRANSITIONS,
    FinishedEpisodes,
)
from tfa_ext.replay_buffers._episodic.log import (
    COMPLETE,
    FIRST_POSITION,
    ID,
    LAST_POSITION,
    LENGTH,
    RECORD_SIZE,
    STRIDE,
    Index,
    Log,
)
from tfa_ext.shapes import _padding

NO_ID = np.int64(-1)
FREE = np.array([NO_ID, 0, 0, 0, 1, 0], np.int64)
"""The record of an entry that holds no episode."""


class Claim(NamedTuple):
    """The entries of the table of open episodes to which B rows go.

    Attributes:
      table: The open episodes, with a free entry for each row that needs one.
      entries: `[B]` indices into `table`.
      ids: `[B]`, with `NO_ID` where the ledger is to issue one.
      new: `[B]`, whether the row starts an episode, and so finishes the entry's present one.
      done: Which other entries of `table` to count as finished.
    """

    table: tf.Tensor
    entries: tf.Tensor
    ids: tf.Tensor
    new: tf.Tensor
    done: Any = False


def issue_ids(ids: Any, next_id: Any) -> tuple[Any, Any]:
    """The ids, an array or a tensor, with unused ones in place of `NO_ID`, and the next unused."""
    on_host = isinstance(ids, np.ndarray)
    highest, cumsum = (np.max, np.cumsum) if on_host else (tf.reduce_max, tf.cumsum)
    where = np.where if on_host else tf.where
    taken = highest(where(ids < next_id, next_id - 1, ids))
    issued = taken + cumsum(where(ids < 0, np.int64(1), np.int64(0)))
    return where(ids < 0, issued, ids), highest(issued) + 1


class Ledger:
    """A small table of open episodes, and a queue of finished ones.

    Most adds only lengthen the episodes of the add before, which is one scatter (`advance`).
    Everything else is a `commit`. Capacity evicts finished episodes, in the order they ended.
    """

    def __init__(
        self, log: Log, capacity: int, *, completed_only: bool, by_step_type: bool, pad_ends: bool
    ) -> None:
        self.log = log
        self.capacity = capacity
        self.completed_only = completed_only
        self.by_step_type = by_step_type
        self.pad_ends = pad_ends
        self.index = Index(log)
        self.finished = FinishedEpisodes(capacity)
        self.table = storage.variable("open", FREE[None], shape=[None, RECORD_SIZE])
        self.head = storage.variable("head")
        self.next_id = storage.variable("next_id")
        # The entries that adds without ids own, one for each environment.
        self.lanes = storage.variable("lanes", np.zeros(0, np.int64), shape=[None])
        # `advance` may move the head up to here.
        self.limit = storage.variable("limit")
        self.variables: dict[str, Any] = {
            "open": self.table,
            "head": self.head,
            "next_id": self.next_id,
            "lanes": self.lanes,
            "limit": self.limit,
            **self.finished.variables,
            **log.tables(self.head),
        }
        # One trace serves every read.
        self._catch_up = inline.in_pool(self._catch_up_index)

    def complete(self, columns: Sequence[tf.Tensor]) -> tf.Tensor:
        """Which open episodes are complete, given the table's columns."""
        complete = columns[COMPLETE] > 0
        if not self.by_step_type:
            return complete
        at_boundary = tf.equal(self.log.field("step_type", columns[LAST_POSITION]), _padding.LAST)
        return complete | (at_boundary & (columns[LENGTH] > 1))

    def ending(self, columns: Sequence[tf.Tensor]) -> tf.Tensor:
        """Which open episodes have taken their last action, and lack only the boundary row."""
        if not self.by_step_type:
            return tf.zeros_like(columns[ID], tf.bool)
        next_step_type = self.log.field("next_step_type", columns[LAST_POSITION])
        return tf.equal(next_step_type, _padding.LAST) & (columns[LENGTH] > 0)

    def transitions(self, columns: Sequence[tf.Tensor]) -> tf.Tensor:
        """Each episode's real transitions. A true end that lacks its boundary row is one too."""
        return tf.maximum(columns[LENGTH] + tf.cast(self.has_true_end(columns), tf.int64) - 1, 0)

    def has_true_end(self, columns: Sequence[tf.Tensor]) -> tf.Tensor:
        """Which episodes' newest row is a true end."""
        if not self.log.spec.is_trajectory:
            return tf.zeros_like(columns[ID], tf.bool)
        names = "next_step_type", "discount"
        last = (self.log.field(name, columns[LAST_POSITION]) for name in names)
        return _padding.is_true_end(*last) & (columns[LENGTH] > 0)

    def weigh(self, columns: Sequence[tf.Tensor], by: int, complete: Any = None) -> tf.Tensor:
        """Each episode's weight. `complete` saves looking that up."""
        weights = columns[LENGTH]
        if by == EPISODES:
            weights = tf.minimum(weights, 1)
        elif by == TRANSITIONS:
            weights = self.transitions(columns) if self.pad_ends else tf.maximum(weights - 1, 0)
        if by == STORED_ROWS or not self.completed_only:
            return weights
        return weights * tf.cast(self.complete(columns) if complete is None else complete, tf.int64)

    def weights(self, records: tf.Tensor) -> tf.Tensor:
        """All four weights of finished records, `[4, n]`."""
        columns = tf.unstack(records, axis=1)
        return tf.stack([self.weigh(columns, by, columns[COMPLETE] > 0) for by in range(4)])

    def total(self, by: int) -> tf.Tensor:
        """The weight of all episodes."""
        running = self.weigh(tf.unstack(self.table.read_value(), axis=1), by)
        return self.finished.weight_range(self.oldest(), by)[1] + tf.reduce_sum(running)

    def continuing(self, entries: tf.Tensor, begins: tf.Tensor) -> Claim:
        """The claim on entries that a writer owns, which starts an episode where it must."""
        table = self.table.read_value()
        ids = tf.where(begins, NO_ID, tf.gather(table, entries)[:, ID])
        return Claim(table, entries, ids, ids < 0)

    def ids_at(self, entries: tf.Tensor) -> tf.Tensor:
        return storage.gather(self.table, entries)[:, ID]

    def advance(
        self, entries: tf.Tensor, batch_size: types.Int, steps: Any
    ) -> tuple[tf.Tensor, ...]:
        """Lengthens the episodes of the last add by `steps` rows each. Returns as `commit` does."""
        head = self.head.read_value()
        column = np.eye(RECORD_SIZE, dtype=np.int64)
        change = steps * (batch_size * column[LAST_POSITION] + column[LENGTH])
        tf.raw_ops.ResourceScatterAdd(
            resource=self.table.handle,
            indices=entries,
            updates=tf.broadcast_to(change, [batch_size, RECORD_SIZE]),
        )
        self.head.assign(head + steps * batch_size, read_value=False)
        return self.ids_at(entries), tf.fill([batch_size], tf.cast(batch_size, tf.int32)), head

    def commit(self, claim: Claim, ends: Any, steps: Any) -> tuple[tf.Tensor, ...]:
        """Checks and records `steps` rows for each claimed episode, to go to the log's head.

        Returns:
          The episodes' ids, the link of each one's first new row, and the first new position.
        """
        head, batch_size = self.head.read_value(), tf.size(claim.entries, tf.int64)
        stop = head + batch_size * steps
        ids, next_id = issue_ids(claim.ids, self.next_id.read_value())
        after, links = self._columns_after(claim._replace(ids=ids), ends, steps, head)
        columns = tf.unstack(claim.table, axis=1)
        places = tf.expand_dims(claim.entries, 1)
        marks = tf.cast(claim.new, tf.int64)
        replaced = tf.tensor_scatter_nd_update(tf.zeros_like(columns[ID]), places, marks) > 0
        retired = (replaced | claim.done) & (columns[LENGTH] > 0)
        complete = tf.cast(self.complete(columns) | self.ending(columns), tf.int64)
        retiring = tf.stack([*columns[:COMPLETE], complete], axis=1)

        gone = self._aged_out(columns, claim) | claim.done
        if self.log.max_frames:
            gone |= (columns[FIRST_POSITION] < stop - self.log.max_frames) & (columns[LENGTH] > 0)
        table = tf.where(tf.expand_dims(gone, 1), FREE, claim.table)
        table = tf.tensor_scatter_nd_update(table, places, tf.stack(after, axis=1))
        running = tf.reduce_sum(tf.cast(table[:, ID] >= 0, tf.int64))
        # `running` is positive. XLA would copy the floors, unless their write waits for `gone`.
        running_floor = storage.lowest(after[FIRST_POSITION]) * tf.sign(running)

        with tf.control_dependencies(self._check_room(running, stop - running_floor)):
            self.finished.push(retiring, self.weights(retiring), retired, running_floor)
            self.finished.keep_newest(self.capacity - running)
            self.table.assign(table, read_value=False)
            self.next_id.assign(next_id, read_value=False)
            self.head.assign(stop, read_value=False)
            self.index.note(after[STRIDE])
            # Writers in turn give a stride other than the batch size, which `advance` assumes.
            in_step = tf.reduce_all((after[STRIDE] < 1) | tf.equal(after[STRIDE], batch_size))
            limit = tf.where(in_step, self.tail() + self.log.size(), stop)
            self.limit.assign(limit, read_value=False)
            return tf.identity(ids), tf.identity(links), tf.identity(head)

    def append_finished(self, lengths: tf.Tensor) -> tf.Tensor:
        """Records whole episodes that go end to end to the log's head, and returns that."""
        head, table = self.head.read_value(), self.table.read_value()
        columns, stop = tf.unstack(table, axis=1), head + tf.reduce_sum(lengths)
        # Open episodes that have their boundary row are older, and so go first.
        done = gone = self.complete(columns) & (columns[LENGTH] > 0)
        if self.log.max_frames:
            gone |= (columns[FIRST_POSITION] < stop - self.log.max_frames) & (columns[LENGTH] > 0)
        running = tf.reduce_sum(tf.cast((columns[ID] >= 0) & ~gone, tf.int64))
        firsts, ones = head + tf.cumsum(lengths, exclusive=True), tf.ones_like(lengths)
        ids = self.next_id + tf.cumsum(ones, exclusive=True)
        records = tf.stack([ids, firsts, firsts + lengths - 1, lengths, ones, ones], axis=1)
        retiring = tf.stack([*columns[:COMPLETE], tf.cast(done, tf.int64)], axis=1)
        with tf.control_dependencies(self._check_room(running + 1, tf.reduce_max(lengths))):
            self.finished.push(retiring, self.weights(retiring), done, head)
            self.finished.push_in_order(records, self.weights(records))
            self.finished.keep_newest(self.capacity - running)
            self.table.assign(tf.where(gone[:, None], FREE, table), read_value=False)
            self.next_id.assign(ids[-1] + 1, read_value=False)
            self.head.assign(stop, read_value=False)
            self.limit.assign(0, read_value=False)
            return tf.identity(head)

    def first_readable(self) -> tf.Tensor:
        """Positions before this may have been overwritten."""
        return self.head - self.log.max_frames if self.log.max_frames else self.tail()

    def tail(self) -> tf.Tensor:
        """The first position that must not be overwritten, or the head if there is none."""
        table = self.table.read_value()
        tail = storage.lowest(tf.where(table[:, LENGTH] > 0, table[:, FIRST_POSITION], self.head))
        # With max_frames, new rows overwrite finished episodes, and readers skip those.
        return tail if self.log.max_frames else tf.minimum(tail, self.finished.tail())

    def oldest(self) -> tf.Tensor:
        """The number of the oldest finished episode that is held."""
        if self.log.max_frames:
            return self.finished.first_intact(self.head - self.log.max_frames)
        return self.finished.oldest.read_value()

    def update_index(self) -> None:
        inline.when(self.index.is_behind(self.head), self._catch_up)

    def positions(self, records: tf.Tensor) -> tf.Tensor:
        """The position of every row of the given episodes, end to end."""
        self.update_index()
        steps = tf.ragged.range(np.int64(0), records[:, LENGTH])
        columns = tf.unstack(tf.gather(records, steps.value_rowids()), axis=1)
        return self.index.positions(columns, steps.flat_values[:, None])[:, 0]

    def empty_open(self, mask: Any) -> None:
        """Forgets the rows of open episodes. Their ids stay valid."""
        kept = (np.arange(RECORD_SIZE, dtype=np.int64) != LENGTH) & (
            np.arange(RECORD_SIZE, dtype=np.int64) != COMPLETE
        )
        table = self.table.read_value()
        self.table.assign(tf.where(tf.expand_dims(mask, -1), table * kept.astype(np.int64), table))
        self.limit.assign(0)

    def _catch_up_index(self) -> tf.Tensor:
        count = self.finished.count.read_value()

        def finished_since(number: tf.Tensor) -> tf.Tensor:
            return self.finished.records(tf.range(tf.maximum(number, self.oldest()), count))

        self.index.catch_up(self.head.read_value(), self.table.read_value(), finished_since, count)
        return tf.constant(True)

    def _aged_out(self, columns: Sequence[tf.Tensor], claim: Claim) -> tf.Tensor:
        """Open episodes whose turn for eviction has come, as all else was written after them."""
        finished, in_use = self.finished, columns[ID] >= 0
        held = finished.count - finished.oldest + tf.reduce_sum(tf.cast(in_use, tf.int64))
        needs_room = tf.reduce_any(claim.new) & (held >= self.capacity)
        tail = finished.tail()
        return needs_room & (tail < NEVER) & in_use & (columns[LAST_POSITION] < tail)

    def _columns_after(
        self, claim: Claim, ends: Any, steps: Any, head: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        old = tf.unstack(tf.gather(claim.table, claim.entries), axis=1)
        batch_size = tf.size(claim.entries, tf.int64)
        first = head + tf.range(batch_size)
        lengths = tf.where(claim.new, np.int64(0), old[LENGTH])
        empty = lengths < 1
        links = tf.where(empty, batch_size, first - old[LAST_POSITION])
        regular = (lengths < 2) | tf.equal(links, old[STRIDE])
        if not isinstance(steps, int):
            regular &= (steps < 2) | tf.equal(links, batch_size)
        columns = [
            claim.ids,
            tf.where(empty, first, old[FIRST_POSITION]),
            first + (steps - 1) * batch_size,
            lengths + steps,
            links * tf.cast(regular, tf.int64),
            tf.cast(ends | (~claim.new & (old[COMPLETE] > 0)), tf.int64),
        ]
        return columns, tf.cast(links, tf.int32)

    def _check_room(self, running: tf.Tensor, running_span: tf.Tensor) -> list[tf.Operation]:
        checks = [
            _graph.check(
                running <= self.capacity,
                f"More episodes are running than capacity={self.capacity}. Raise capacity to at "
                "least the number of environments, or finish episodes before starting others.",
            )
        ]
        if self.log.max_frames:
            message = (
                f"The running episodes no longer fit in max_frames={self.log.max_frames}. Raise "
                "it above the longest episode times the number of environments."
            )
            checks.append(_graph.check(running_span <= self.log.max_frames, message))
        return checks
