"""The deterministic pass over episodes, in order of id. Elements are data alone, as in stock."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _graph, _padding
from tfa_ext._graph import Nest
from tfa_ext.replay_buffers._core import base
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._episodic.ledger import Ledger
from tfa_ext.replay_buffers._episodic.log import COMPLETE, FIRST, LAST, LENGTH
from tfa_ext.replay_buffers._episodic.reader import EpisodeReader


class EpisodePass:
    """Builds the datasets."""

    def __init__(
        self,
        ledger: Ledger,
        reader: EpisodeReader,
        access: Access,
        shift: int | None,
        drop_remainder: bool,
    ) -> None:
        self._ledger = ledger
        self._reader = reader
        self._access = access
        self._shift = shift
        self._drop_remainder = drop_remainder

    def within_episodes(self, batch_size: int | None, num_steps: int | None) -> tf.data.Dataset:
        """Whole episodes, or padded windows that stay inside one."""

        def plan() -> tf.data.Dataset:
            records, transitions = self._access.run(self._count_transitions, key="transitions")
            starts = tf.zeros_like(records[:, LENGTH])
            if num_steps is not None:
                shift = np.int64(self._shift or max(num_steps - 1, 1))
                limits = transitions if num_steps > 1 else records[:, LENGTH]
                ragged = tf.ragged.range(starts, limits, shift)
                records, starts = tf.gather(records, ragged.value_rowids()), ragged.flat_values
            dataset = tf.data.Dataset.from_tensor_slices((records, starts))
            return dataset.batch(batch_size or 1, self._drop_remainder or batch_size is None)

        def read(records: tf.Tensor, starts: tf.Tensor) -> Nest:
            with tf.control_dependencies([self._check_stored(records[:, FIRST])]):
                length = num_steps or tf.reduce_max(records[:, LENGTH])
                rows = self._reader.rows(tf.identity(records), starts, length)
            return base.first_of_batch(rows) if batch_size is None else rows

        return self._read_each(plan, read)

    def across_episodes(self, batch_size: int | None, num_steps: int) -> tf.data.Dataset:
        """The stock order: each batch position slides over every `batch_size`-th episode."""

        def plan() -> tf.data.Dataset:
            positions = self._access.run(
                lambda: self._reader.positions(self._reader.readable()), key="positions"
            )

            def windows(shard: Any) -> tf.data.Dataset:
                episodes = tf.range(
                    tf.minimum(shard, positions.nrows()), positions.nrows(), batch_size or 1
                )
                rows = tf.data.Dataset.from_tensor_slices(
                    tf.gather(positions, episodes).flat_values
                )
                whole = self._drop_remainder or batch_size is not None
                return base.sliding_windows(rows, num_steps, self._shift, whole)

            if batch_size is None:
                return windows(np.int64(0))
            shards = tf.data.Dataset.range(batch_size)
            dataset = shards.interleave(_graph.no_autograph(windows), cycle_length=batch_size)
            return dataset.batch(batch_size, self._drop_remainder)

        def read(positions: tf.Tensor) -> Nest:
            with tf.control_dependencies([self._check_stored(positions)]):
                return self._ledger.log.read(tf.identity(positions))

        return self._read_each(plan, read)

    def _count_transitions(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The readable records, and each one's number of real transitions."""
        records, log = self._reader.readable(), self._ledger.log
        transitions = records[:, LENGTH] - 1
        if log.spec.is_trajectory:
            # A true end that lacks its boundary row is a transition too.
            last = (log.field(name, records[:, LAST]) for name in ("next_step_type", "discount"))
            true_end = _padding.is_true_end(*last) & (records[:, COMPLETE] > 0)
            transitions += tf.cast(true_end, tf.int64)
        return records, transitions

    def _read_each(
        self, plan: Callable[[], tf.data.Dataset], read: Callable[..., Nest]
    ) -> tf.data.Dataset:
        return base.map_dataset(
            base.planned_dataset(plan), lambda *keys: self._access.run(read, *keys, key="read")
        )

    def _check_stored(self, positions: tf.Tensor) -> tf.Operation:
        ledger = self._ledger
        tail = ledger.head - ledger.log.max_frames if ledger.log.max_frames else ledger.tail()
        return _graph.check(tf.reduce_all(positions >= tail), base.PASS_OVERTAKEN)
