"""Adds rows to episodes: one batch, one sequence, or a chunk staged on the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _graph, _padding
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._episodic import episode_ids
from tfa_ext.replay_buffers._episodic.ledger import FREE, NOBODY, WITH_IDS, WITHOUT_IDS, Ledger
from tfa_ext.replay_buffers._episodic.log import ID


class EpisodeWriter:
    """The graph code of each kind of add. `begins` and `ends` are `[B]` flags."""

    def __init__(self, ledger: Ledger, access: Access, for_xla: bool) -> None:
        self._for_xla = for_xla
        self._ledger = ledger
        self._log = ledger.log
        self._access = access
        self.num_writes = storage.counter("num_writes")
        # What the host knows while the stage is open. No graph can write meanwhile.
        self._staged_writer = NOBODY
        self._staged_ids = np.zeros(0, np.int64)
        self._staged_ids_tensor: tf.Tensor | None = None
        self._staged_next_id = 0

    def reserve_lanes(self, batch_size: int | None) -> int:
        """Gives each environment that adds without ids its entry, and returns their number."""
        ledger = self._ledger
        with tf.init_scope(), self._access.stage.lock:
            reserved = len(ledger.lanes.numpy())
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

    def add_to_lanes(self, begins: tf.Tensor, ends: tf.Tensor, *fields: tf.Tensor) -> tf.Tensor:
        """Adds one row to each environment's open episode. All shapes are static, for XLA."""
        ledger, batch_size = self._ledger, fields[0].shape[0]
        head = ledger.head.read_value()

        def read_lanes() -> tf.Tensor:
            # With ensure_shape, the graph optimiser would take the variable to have that size.
            return storage.gather(ledger.lanes, np.arange(batch_size))

        def commit() -> tuple[tf.Tensor, tf.Tensor]:
            # Restoring the checkpoint of an unused buffer takes the lanes away again.
            self._add_lanes(batch_size - tf.size(ledger.lanes))
            write = ledger.continuing(read_lanes(), begins, ends)
            links = ledger.commit(ledger.table.read_value(), write)
            with tf.control_dependencies([links]):
                ledger.writer.assign(WITHOUT_IDS, read_value=False)
            return write.ids, links

        def advance() -> tuple[tf.Tensor, tf.Tensor]:
            lanes = read_lanes()
            ledger.advance(lanes, batch_size)
            return storage.gather(ledger.table, lanes)[:, ID], tf.fill([batch_size], batch_size)

        short = self._is_short_path(WITHOUT_IDS, begins, ends, head + batch_size)
        positions = head + np.arange(batch_size)
        if self._for_xla:
            blank = tf.zeros([batch_size], tf.int64), tf.zeros([batch_size], tf.int32)
            ids, links = _graph.cond_in_place(short, advance, commit, blank)
            # `commit` reads the log. Unless the write needs its result, XLA copies what it read.
            positions = tf.where(ids >= 0, positions, head)
        else:
            ids, links = tf.cond(short, advance, _graph.out_of_line(commit))
        self._write(positions, fields, links)
        return tf.ensure_shape(ids, [batch_size])

    def add_with_ids(
        self, ids: tf.Tensor, begins: tf.Tensor, ends: tf.Tensor, *fields: tf.Tensor
    ) -> tf.Tensor:
        """Adds one row to each of the episodes `ids`."""
        ledger = self._ledger
        head, cursor = ledger.head.read_value(), ledger.cursor.read_value()
        batch_size = tf.size(ids, tf.int64)
        known = storage.gather(ledger.table, cursor)[:, ID]
        shared = tf.minimum(tf.size(cursor, tf.int64), batch_size)
        short = tf.reduce_all(tf.equal(known[:shared], ids[:shared]))
        short &= tf.equal(tf.size(cursor), tf.size(ids))
        short &= self._is_short_path(WITH_IDS, begins, ends, head + batch_size)

        def advance() -> tuple[tf.Tensor, tf.Tensor]:
            ledger.advance(cursor, batch_size)
            return ids, tf.fill([batch_size], tf.size(ids))

        new_ids, links = tf.cond(
            short,
            advance,
            _graph.out_of_line(lambda: self._commit(ids, begins, ends, self._boundary(fields), 1)),
        )
        self._write(head + tf.range(batch_size), fields, links)
        return tf.ensure_shape(new_ids, ids.shape)

    def add_sequence(
        self, episode_id: tf.Tensor, begins: tf.Tensor, ends: tf.Tensor, *fields: tf.Tensor
    ) -> tf.Tensor:
        """Adds `[T, ...]` rows to one episode. The id and the flags are scalars."""
        head, length = self._ledger.head.read_value(), tf.shape(fields[0], tf.int64)[0]
        checks = [_graph.check(length > 0, "add_sequence needs at least one row.")]
        if self._ledger.by_step_type:
            step_type = fields[self._log.spec.index("step_type")]
            cut = _padding.episode_breaks(step_type[:-1], step_type[1:])
            message = "add_sequence takes rows of one episode. Split them after each boundary row."
            checks.append(_graph.check(~tf.reduce_any(cut), message))
        with tf.control_dependencies(checks):
            ids, begins, ends = (tf.reshape(value, [1]) for value in (episode_id, begins, ends))
        new_ids, links = self._commit(ids, begins, ends, self._boundary(fields)[:1], length)
        links = tf.concat([links, tf.ones([length - 1], tf.int32)], 0)
        with tf.control_dependencies([links]):
            self._log.write(head + tf.range(length), fields, links)
        return new_ids[0]

    def stage(self, arrays: Sequence[np.ndarray], ids: np.ndarray | None) -> tf.Tensor | None:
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
                begins = arrays[0] == _padding.FIRST
                count = int(begins.sum())
                self._staged_ids = known.copy()
                self._staged_ids[begins] = self._staged_next_id + np.arange(count)
                self._staged_next_id += count
                self._staged_ids_tensor = None
            if self._staged_ids_tensor is None:
                self._staged_ids_tensor = tf.convert_to_tensor(self._staged_ids)
            return self._staged_ids_tensor

    def write_staged(self, fields: Sequence[tf.Tensor]) -> None:
        """Writes `[K, B, ...]` rows at once, then visits only the steps where episodes begin."""
        ledger = self._ledger
        entries = self._last_entries()
        begins = tf.equal(fields[0], _padding.FIRST)
        steps, batch_size = tf.unstack(tf.shape(begins, tf.int64))
        head = ledger.head.read_value()
        ledger.make_room(head + steps * batch_size)
        positions = tf.reshape(head + tf.range(steps * batch_size), [steps, batch_size])
        self._log.write(positions, fields, tf.cast(batch_size, tf.int32))
        events = tf.where(tf.reduce_any(begins, axis=1))[:, 0]

        def visit(index: tf.Tensor, reached: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            step = events[index]
            ledger.advance(entries, batch_size, step - reached)
            write = ledger.continuing(entries, begins[step], tf.zeros_like(begins[step]))
            ledger.commit(ledger.table.read_value(), write)
            return index + 1, step + 1

        _, reached = tf.while_loop(
            lambda index, _: index < tf.size(events),
            visit,
            (tf.constant(0), tf.constant(0, tf.int64)),
            parallel_iterations=1,
        )
        ledger.advance(entries, batch_size, steps - reached)
        self.num_writes.assign_add(steps, read_value=False)

    def _add_lanes(self, count: Any) -> None:
        ledger = self._ledger
        lanes = tf.cast(tf.shape(ledger.table)[0] + tf.range(count), tf.int64)
        ledger.lanes.assign(tf.concat([ledger.lanes, lanes], 0), read_value=False)
        free = tf.tile(FREE[None], [count, 1])
        ledger.table.assign(tf.concat([ledger.table, free], 0), read_value=False)

    def _open_stage(self) -> None:
        ledger = self._ledger
        ids = storage.gather(ledger.table, self._last_entries())[:, ID]
        # Staged rows must not fail later, so the stage takes only what is sure to fit.
        room = self._log.most_rows - tf.maximum(ledger.head - ledger.tail(), 0)
        facts = [ledger.writer.read_value(), ids, ledger.next_id.read_value(), room]
        opened = tf.numpy_function(self._receive_facts, facts, tf.bool)
        self._access.staged.assign(tf.reshape(opened, []), read_value=False)

    def _receive_facts(self, writer: Any, ids: np.ndarray, next_id: Any, room: Any) -> np.bool_:
        with self._access.stage.lock:
            self._staged_writer, self._staged_next_id = int(writer), int(next_id)
            self._staged_ids, self._staged_ids_tensor = ids.copy(), None
            if writer != NOBODY:
                self._access.stage.open(len(ids), int(room) // len(ids))
        return np.bool_(writer != NOBODY)

    def _last_entries(self) -> tf.Tensor:
        ledger = self._ledger
        return tf.cond(
            tf.equal(ledger.writer, WITHOUT_IDS), ledger.lanes.read_value, ledger.cursor.read_value
        )

    def _is_short_path(
        self, writer: int, begins: tf.Tensor, ends: tf.Tensor, stop: tf.Tensor
    ) -> tf.Tensor:
        ledger = self._ledger
        events = begins if ledger.by_step_type else begins | ends
        return tf.equal(ledger.writer, writer) & (stop <= ledger.limit) & ~tf.reduce_any(events)

    def _commit(
        self, ids: tf.Tensor, begins: tf.Tensor, ends: tf.Tensor, boundary: tf.Tensor, rows: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        ledger = self._ledger
        table, write, done = episode_ids.resolve(ledger, ids, begins, ends, boundary, rows)
        links = ledger.commit(table, write, done)
        with tf.control_dependencies([links]):
            ledger.cursor.assign(write.entries, read_value=False)
            ledger.writer.assign(WITH_IDS, read_value=False)
        return write.ids, links

    def _boundary(self, fields: Sequence[tf.Tensor]) -> tf.Tensor:
        if not self._ledger.by_step_type:
            return tf.zeros(tf.shape(fields[0])[:1], tf.bool)
        return tf.equal(fields[0], _padding.LAST)

    def _write(self, positions: tf.Tensor, fields: Sequence[tf.Tensor], links: tf.Tensor) -> None:
        # `links` exists only once the ledger has accepted the rows.
        with tf.control_dependencies([links]):
            self._log.write(positions, fields, links)
            self.num_writes.assign_add(1, read_value=False)
