"""The path of every added row: checked rows are staged on the host if they can be, then written."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._core import inline, storage
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._episodic import checks, resizing
from tfa_ext.replay_buffers._episodic.ledger import FREE, NO_ID, Claim, Ledger, issue_ids
from tfa_ext.shapes import _padding

NOBODY, WITHOUT_IDS, WITH_IDS = range(3)
"""Who added last. The same writer adding again to the same episodes takes the short path."""

_SMALL_CHUNK = np.int64(1024)


class EpisodeWriter:
    """LoopStep rows, and writes a batch, a sequence or a staged chunk.

    Throughout, `begins` and `ends` say of each episode whether its new rows begin or complete it.
    """

    def __init__(self, ledger: Ledger, access: Access, for_xla: bool) -> None:
        self._ledger = ledger
        self._access = access
        self._for_xla = for_xla
        self.num_writes = storage.variable("num_writes")
        self._last_writer = storage.variable("writer", NOBODY)
        # The entries of the last add with ids.
        self._cursor = storage.variable("cursor", np.zeros(0, np.int64), shape=[None])
        self.variables = {
            "num_writes": self.num_writes,
            "writer": self._last_writer,
            "cursor": self._cursor,
        }
        # One trace serves every kind of add.
        count, entries = tf.TensorSpec([], tf.int64), tf.TensorSpec([None], tf.int64)
        self._resize = inline.in_pool(lambda count: resizing.resize(ledger, count), count)
        begins = tf.TensorSpec([None, None], tf.bool)
        self._commit_staged = inline.in_pool(self._commit_pieces, entries, begins)
        # The variables in which stateful writers hold their ids, by `id`.
        self.holders: Any = weakref.WeakValueDictionary()
        # What the host knows while the stage is open. No graph can write meanwhile.
        self._staged_writer = NOBODY
        self._staged_ids = np.zeros(0, np.int64)
        self._staged_ids_tensor: tf.Tensor | None = None
        self._staged_next_id = 0

    def reserve_lanes(self, batch_size: int | None) -> int:
        """Gives each environment that adds without ids its entry, and returns their number."""
        with tf.init_scope(), self._access.stage.lock:
            reserved = len(self._ledger.lanes.numpy())
            if not reserved and batch_size is not None:
                self._add_lanes(batch_size)
                return batch_size
        if not reserved:
            raise ValueError(
                "The first add without episode ids needs a known batch size. Give the rows a "
                "static first dimension, or pass episode_ids."
            )
        if batch_size not in (None, reserved):
            raise ValueError(
                f"This batch has the size {batch_size}, but earlier adds without episode ids had "
                f"{reserved}. Keep the batch size, or pass episode_ids."
            )
        return reserved

    def run(self, add: Callable[..., Any], given_ids: Any, *args: Any, key: Hashable) -> tf.Tensor:
        """Runs `add` under the lock. A stateful writer's ids change there too, with its rows."""
        if id(given_ids) not in self.holders:
            return self._access.run(add, *args, key=key)
        rank = given_ids.shape.rank

        def add_and_hold(handle: tf.Tensor, *args: Any) -> tf.Tensor:
            ids = add(*args)
            tf.raw_ops.AssignVariableOp(resource=handle, value=tf.reshape(ids, [-1] * rank))
            return ids

        # With the handle as an argument, all writers share one trace.
        return self._access.run(add_and_hold, given_ids.handle, *args, key=(key, rank))

    def stage(
        self, arrays: Sequence[np.ndarray], ids: np.ndarray | None, given_ids: Any
    ) -> tf.Tensor | None:
        """Stages a batch that continues the last one, and returns its ids. Otherwise `None`."""
        stage = self._access.stage
        if not stage.room:
            self._access.run(self._open_stage, key="open_stage")
        with stage.lock:
            known = self._staged_ids
            if ids is None:
                continues = self._staged_writer == WITHOUT_IDS and len(known) == len(arrays[0])
            else:
                continues = self._staged_writer == WITH_IDS and np.array_equal(ids, known)
            if not (continues and stage.room):
                return None
            stage.append(arrays)
            # FIRST is 0, and step_type is a trajectory's first field.
            if not arrays[0].all():
                kept = np.where(arrays[0] == _padding.FIRST, NO_ID, known)
                self._staged_ids, self._staged_next_id = issue_ids(kept, self._staged_next_id)
                self._staged_ids_tensor = None
                if id(given_ids) in self.holders:
                    given_ids.assign(self._staged_ids.reshape(given_ids.shape), read_value=False)
            if self._staged_ids_tensor is None:
                self._staged_ids_tensor = tf.convert_to_tensor(self._staged_ids)
            return self._staged_ids_tensor

    def add_batch(
        self, ids: tf.Tensor | None, begins: tf.Tensor, ends: tf.Tensor, *fields: tf.Tensor
    ) -> tf.Tensor:
        """Adds one row to each of the episodes `ids`, or with `None` to each lane's."""
        ids = self._write(ids, begins, ends, fields, 1)
        with tf.control_dependencies([ids]):
            self.num_writes.assign_add(1, read_value=False)
        return ids

    def add_sequence(
        self, episode_id: tf.Tensor, begins: tf.Tensor, ends: tf.Tensor, *fields: tf.Tensor
    ) -> tf.Tensor:
        """Adds `[T, ...]` rows to one episode. The id and the flags are scalars."""
        with tf.control_dependencies(checks.one_episode(fields, self._ledger.by_step_type)):
            ids, begins, ends = (tf.reshape(value, [1]) for value in (episode_id, begins, ends))
        steps = tf.shape(fields[0], tf.int64)[0]
        return self._write(ids, begins, ends, fields, steps)[0]

    def add_finished(self, lengths: tf.Tensor, *fields: tf.Tensor) -> None:
        """Adds whole episodes, whose rows lie end to end."""
        count = tf.reduce_sum(lengths)
        self.make_room(count)
        positions = self._ledger.append_finished(lengths) + tf.range(count)
        with tf.control_dependencies([positions]):
            self._ledger.log.write(positions, fields, tf.constant(1))
            self._last_writer.assign(NOBODY, read_value=False)

    def add_staged(self, fields: Sequence[tf.Tensor]) -> None:
        """Adds `[K, B, ...]` rows. The stage took only rows that cannot be refused."""
        ledger, begins = self._ledger, tf.equal(fields[0], _padding.FIRST)
        steps, batch_size = tf.unstack(tf.shape(begins, tf.int64))
        self.make_room(steps * batch_size)
        positions = ledger.head + tf.reshape(tf.range(steps * batch_size), [steps, batch_size])
        ledger.log.write(positions, fields, tf.cast(batch_size, tf.int32))
        entries, short = self._last_entries(), self._only_lengthens(begins, steps * batch_size)
        ledger.advance(entries, batch_size, tf.cast(short, tf.int64) * steps)
        inline.when(~short, lambda: self._commit_staged(entries, begins))
        self.num_writes.assign_add(steps, read_value=False)

    def _commit_pieces(self, entries: tf.Tensor, begins: tf.Tensor) -> tf.Tensor:
        """The ledger takes the steps in pieces, each from a step at which an episode begins."""
        ledger, (steps, batch_size) = self._ledger, tf.unstack(tf.shape(begins, tf.int64))
        cuts = tf.concat([[0], 1 + tf.where(tf.reduce_any(begins[1:], axis=1))[:, 0], [steps]], 0)
        pieces = tf.size(cuts, tf.int64) - 1
        short = tf.cast(self._only_lengthens(begins[0], cuts[1] * batch_size), tf.int64)
        ledger.advance(entries, batch_size, short * cuts[1])

        def commit(piece: tf.Tensor) -> list[tf.Tensor]:
            start, stop = cuts[piece], cuts[piece + 1]
            ledger.commit(ledger.continuing(entries, begins[start]), False, stop - start)
            return [piece + 1]

        tf.while_loop(lambda piece: piece < pieces, commit, [short], parallel_iterations=1)
        return tf.constant(True)

    def forget(self, wipe: bool) -> None:
        """Drops every row. With `wipe`, ids start again from 0 and the storage is zeroed."""
        ledger = self._ledger
        ledger.finished.keep_newest(tf.constant(0, tf.int64))
        ledger.empty_open(True)
        self.num_writes.assign(0)
        if wipe:
            ledger.table.assign(tf.broadcast_to(FREE, tf.shape(ledger.table)))
            ledger.next_id.assign(0)
            ledger.log.storage.wipe()
            self._last_writer.assign(NOBODY)

    def _write(
        self,
        ids: tf.Tensor | None,
        begins: tf.Tensor,
        ends: tf.Tensor,
        fields: Sequence[tf.Tensor],
        steps: Any,
    ) -> tf.Tensor:
        """Records and stores `[steps * B, ...]` rows for B episodes, and returns their ids."""
        ledger, writer = self._ledger, WITHOUT_IDS if ids is None else WITH_IDS
        batch_size = begins.shape[0] or tf.size(begins, tf.int64)
        count = steps * batch_size

        def entries() -> tf.Tensor:
            if ids is not None:
                return self._cursor.read_value()
            # With ensure_shape, the graph optimiser would take the variable to have that size.
            return storage.gather(ledger.lanes, np.arange(batch_size, dtype=np.int64))

        def claim() -> Claim:
            if ids is not None:
                boundary = ledger.by_step_type and tf.equal(fields[0][:batch_size], _padding.LAST)
                return checks.claim_by_ids(ledger, ids, begins, boundary)
            # Restoring the checkpoint of an unused buffer takes the lanes away again.
            self._add_lanes(batch_size - tf.size(ledger.lanes))
            return ledger.continuing(entries(), begins)

        def commit() -> tuple[tf.Tensor, ...]:
            self.make_room(count)
            claimed = claim()
            written = ledger.commit(claimed, ends, steps)
            with tf.control_dependencies(written):
                self._last_writer.assign(writer, read_value=False)
                if ids is not None:
                    self._cursor.assign(claimed.entries, read_value=False)
            return written

        def advance() -> tuple[tf.Tensor, ...]:
            return ledger.advance(entries(), batch_size, steps)

        short = self._only_lengthens(begins | ends, count) & tf.equal(self._last_writer, writer)
        if ids is not None:
            short &= _same(ledger.ids_at(entries()), ids)
        if self._for_xla and ids is None:
            blank = tf.zeros([batch_size], tf.int64), tf.zeros([batch_size], tf.int32), np.int64(0)
            new_ids, links, start = _graph.cond_in_place(short, advance, commit, blank)
        else:
            new_ids, links, start = tf.cond(short, advance, _graph.out_of_line(commit))
        if not isinstance(steps, int):
            later = tf.fill([count - batch_size], tf.cast(batch_size, tf.int32))
            links = tf.concat([links, later], 0)
        # `links` exists only once the ledger has accepted the rows. The positions also come from
        # `commit`, which reads the log: otherwise XLA would copy what it read.
        with tf.control_dependencies([links]):
            offsets = (
                np.arange(count, dtype=np.int64) if isinstance(count, int) else tf.range(count)
            )
            ledger.log.write(start + offsets, fields, links)
        return tf.ensure_shape(new_ids, begins.shape)

    def _only_lengthens(self, events: tf.Tensor, count: Any) -> tf.Tensor:
        """Whether `advance` can record `count` more rows of the writer who added last."""
        return (self._ledger.head + count <= self._ledger.limit) & ~tf.reduce_any(events)

    def make_room(self, count: Any) -> None:
        if not self._ledger.log.max_frames:
            count = tf.cast(count, tf.int64)
            due = resizing.is_due(self._ledger, count)
            inline.when(due, lambda: self._resize(count))

    def _last_entries(self) -> tf.Tensor:
        lanes, has_lanes = self._ledger.lanes.read_value(), tf.equal(self._last_writer, WITHOUT_IDS)
        both = tf.concat([lanes, self._cursor], 0)
        start, stop = tf.size(lanes), tf.size(both)
        return both[tf.where(has_lanes, 0, start) : tf.where(has_lanes, start, stop)]

    def _add_lanes(self, count: Any) -> None:
        table = self._ledger.table
        lanes = tf.cast(tf.shape(table)[0] + tf.range(count), tf.int64)
        table.assign(tf.concat([table, tf.tile(FREE[None], [count, 1])], 0), read_value=False)
        self._ledger.lanes.assign(tf.concat([self._ledger.lanes, lanes], 0), read_value=False)

    def _open_stage(self) -> None:
        ledger = self._ledger
        # Staged rows must not fail later, so the stage takes only what is sure to fit.
        room = ledger.log.most_rows - (ledger.head - ledger.tail())
        ids = ledger.ids_at(self._last_entries())
        if not ledger.log.max_frames:
            # The log grows by a whole chunk before any of it is evicted.
            least = tf.maximum(_SMALL_CHUNK, 8 * tf.size(ids, tf.int64))
            room = tf.minimum(room, tf.maximum(ledger.log.size() // 8, least))
        facts = [self._last_writer.read_value(), ids, ledger.next_id.read_value(), room]
        opened = _graph.on_host(self._receive_facts, facts, tf.int64)
        self._access.openings.assign_add(tf.reshape(opened, []), read_value=False)

    def _receive_facts(self, writer: Any, ids: np.ndarray, next_id: Any, room: Any) -> np.int64:
        with self._access.stage.lock:
            self._staged_writer, self._staged_next_id = int(writer), int(next_id)
            self._staged_ids, self._staged_ids_tensor = ids.copy(), None
            if writer != NOBODY:
                self._access.stage.open(len(ids), max(int(room), 0) // len(ids))
        return np.int64(writer != NOBODY)


def _same(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Whether two vectors have the same size and values."""
    equal = tf.raw_ops.Equal(x=first, y=second, incompatible_shape_error=False)
    return tf.reduce_all(tf.reshape(equal, [-1])) & tf.equal(tf.size(first), tf.size(second))
