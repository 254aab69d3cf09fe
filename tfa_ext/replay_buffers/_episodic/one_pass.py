"""The deterministic pass over episodes, in order of id. Elements are data alone, as in stock."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import datasets
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._episodic.ledger import Ledger
from tfa_ext.replay_buffers._episodic.log import LENGTH
from tfa_ext.replay_buffers._episodic.reader import EpisodeReader
from tfa_ext.shapes import _padding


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
            positions, lengths, transitions = self._access.run(self._survey, key="survey")
            offsets = tf.cumsum(lengths, exclusive=True)
            if num_steps is not None:
                shift = np.int64(self._shift or max(num_steps - 1, 1))
                limits = transitions if num_steps > 1 else lengths
                starts = tf.ragged.range(np.int64(0), limits, shift)
                offsets, lengths = (
                    tf.gather(values, starts.value_rowids()) for values in (offsets, lengths)
                )
                offsets, lengths = offsets + starts.flat_values, lengths - starts.flat_values

            def locate(offsets: tf.Tensor, lengths: tf.Tensor) -> Any:
                steps = (
                    np.arange(num_steps, dtype=np.int64)
                    if num_steps
                    else tf.range(tf.reduce_max(lengths))
                )
                steps = tf.minimum(steps, lengths[:, None] - 1)
                return tf.gather(positions, offsets[:, None] + steps), lengths

            dataset = tf.data.Dataset.from_tensor_slices((offsets, lengths))
            dataset = dataset.batch(batch_size or 1, self._drop_remainder or batch_size is None)
            return datasets.map_dataset(dataset, locate)

        def read(positions: tf.Tensor, lengths: tf.Tensor) -> Nest:
            with tf.control_dependencies([self._check_stored(positions)]):
                rows = self._reader.padded(tf.identity(positions), lengths)
            if num_steps and self._shift in (None, num_steps - 1) and num_steps > 1:
                rows = _padding.before_next_window(rows)
            return datasets.first_of_batch(rows) if batch_size is None else rows

        return self._read_each(plan, read)

    def across_episodes(self, batch_size: int | None, num_steps: int) -> tf.data.Dataset:
        """The stock order: each batch position slides over every `batch_size`-th episode."""

        def plan() -> tf.data.Dataset:
            flat, lengths, *_ = self._access.run(self._survey, key="survey")
            positions = tf.RaggedTensor.from_row_lengths(flat, lengths, validate=False)

            def windows(shard: Any) -> tf.data.Dataset:
                episodes = tf.range(
                    tf.minimum(shard, positions.nrows()), positions.nrows(), batch_size or 1
                )
                rows = tf.data.Dataset.from_tensor_slices(
                    tf.gather(positions, episodes).flat_values
                )
                whole = self._drop_remainder or batch_size is not None
                return datasets.sliding_windows(rows, num_steps, self._shift, whole)

            if batch_size is None:
                return windows(np.int64(0))
            shards = tf.data.Dataset.range(batch_size)
            dataset = shards.interleave(_graph.no_autograph(windows), cycle_length=batch_size)
            return dataset.batch(batch_size, self._drop_remainder)

        def read(positions: tf.Tensor) -> Nest:
            with tf.control_dependencies([self._check_stored(positions)]):
                return self._ledger.log.read(tf.identity(positions))

        return self._read_each(plan, read)

    def _survey(self) -> tuple[tf.Tensor, ...]:
        """The positions of all readable rows, and each episode's rows and transitions."""
        ledger, records = self._ledger, self._reader.readable()
        columns = tf.unstack(records, axis=1)
        return ledger.positions(records), columns[LENGTH], ledger.transitions(columns)

    def _read_each(
        self, plan: Callable[[], tf.data.Dataset], read: Callable[..., Nest]
    ) -> tf.data.Dataset:
        return datasets.map_dataset(
            datasets.planned_dataset(plan), lambda *keys: self._access.run(read, *keys, key="read")
        )

    def _check_stored(self, positions: tf.Tensor) -> tf.Operation:
        tail = self._ledger.first_readable()
        return _graph.check(tf.reduce_all(positions >= tail), datasets.PASS_OVERTAKEN)
