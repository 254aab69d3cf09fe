"""The deterministic pass over a ring: environment by environment, oldest rows first."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.replay_buffers.tf_uniform_replay_buffer import BufferInfo

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import datasets
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._sequence.ring import Ring
from tfa_ext.shapes import _padding


class RingPass:
    """Builds the datasets. A *key* here is `column * batch_size + environment`."""

    def __init__(self, ring: Ring, access: Access, shift: int | None, drop_remainder: bool) -> None:
        self._ring = ring
        self._access = access
        self._shift = shift
        self._drop_remainder = drop_remainder

    def across_episodes(self, batch_size: int | None, num_steps: int | None) -> tf.data.Dataset:
        """The stock order and shapes."""
        ring = self._ring
        for name, size, limit_name, limit in (
            ("sample_batch_size", batch_size, "batch_size", ring.batch_size),
            ("num_steps", num_steps, "max_length", ring.max_length),
        ):
            if self._drop_remainder and size is not None and size > limit:
                raise ValueError(
                    f"With dataset_drop_remainder, {name}={size} above {limit_name}={limit} means "
                    f"that ALL data will be dropped. Lower {name}."
                )

        def plan() -> tf.data.Dataset:
            keys = self._access.run(self._columns, key="pass") * ring.batch_size

            def of_environments(environments: tf.Tensor) -> tf.data.Dataset:
                grid = keys if batch_size is None else keys[:, None]
                dataset = tf.data.Dataset.from_tensor_slices(grid + environments)
                if num_steps is None:
                    return dataset
                whole = self._drop_remainder or batch_size is not None
                windows = datasets.sliding_windows(dataset, num_steps, self._shift, whole)
                return windows.map(tf.transpose)

            environments = tf.data.Dataset.range(ring.batch_size)
            if batch_size is not None:
                environments = environments.batch(batch_size, self._drop_remainder)
            return environments.flat_map(_graph.no_autograph(of_environments))

        def read(keys: tf.Tensor) -> tuple[Nest, Any]:
            origins, columns, _ = self._locate(keys)
            return ring.read(origins, columns), BufferInfo(origins + columns, ())

        return self._read_each(datasets.planned_dataset(plan), read)

    def within_episodes(self, batch_size: int | None, num_steps: int, pad: bool) -> tf.data.Dataset:
        """Windows that stay inside an episode, batched in order."""

        def plan() -> tf.data.Dataset:
            keys = self._access.run(lambda: self._starts(num_steps, pad), key="starts")
            dataset = tf.data.Dataset.from_tensor_slices(keys)
            return dataset.batch(batch_size or 1, self._drop_remainder or batch_size is None)

        def read(keys: tf.Tensor) -> tuple[Nest, Any]:
            origins, starts, head = self._locate(keys)
            rows, columns = self._ring.padded_windows(origins, starts, num_steps, head)
            if self._shift in (None, num_steps - 1) and (pad or num_steps == 2):
                rows = _padding.before_next_window(rows)
            element = rows, BufferInfo(origins[:, None] + columns, ())
            return datasets.first_of_batch(element) if batch_size is None else element

        return self._read_each(datasets.planned_dataset(plan), read)

    def _read_each(self, keys: tf.data.Dataset, read: Any) -> tf.data.Dataset:
        return datasets.map_dataset(keys, lambda batch: self._access.run(read, batch, key="read"))

    def _columns(self) -> tf.Tensor:
        head = self._ring.head.read_value()
        message = "The buffer is empty. Make sure to add items before asking the buffer for data."
        with tf.control_dependencies([_graph.check(head > 0, message)]):
            return tf.range(self._ring.oldest(head), tf.identity(head))

    def _starts(self, num_steps: int, pad: bool) -> tf.Tensor:
        ring = self._ring
        columns = self._columns()
        rows = tf.transpose(ring.rows_at(columns))
        step_type = ring.field("step_type", rows)
        breaks = _padding.episode_breaks(step_type[:, :-1], step_type[:, 1:])
        begins = tf.reshape(tf.pad(breaks, [[0, 0], [1, 0]], constant_values=True), [-1])
        firsts = tf.where(begins)[:, 0]
        stops = tf.concat([firsts[1:], [tf.size(begins, tf.int64)]], 0)
        # A true end that lacks its boundary row is read as if it had one.
        true_end = _padding.is_true_end(
            ring.field("next_step_type", rows), ring.field("discount", rows)
        )
        stops += tf.cast(tf.gather(tf.reshape(true_end, [-1]), stops - 1), tf.int64)
        limits = stops - (1 if pad else num_steps - 1)
        shift = np.int64(self._shift or num_steps - 1)
        places = tf.ragged.range(firsts, limits, shift).flat_values
        length = tf.size(columns, tf.int64)
        return (columns[0] + places % length) * ring.batch_size + places // length

    def _locate(self, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        ring = self._ring
        head = ring.head.read_value()
        columns = keys // ring.batch_size
        stored = tf.reduce_all((columns >= ring.oldest(head)) & (columns < head))
        with tf.control_dependencies([_graph.check(stored, datasets.PASS_OVERTAKEN)]):
            return keys % ring.batch_size * ring.max_length, tf.identity(columns), head
