"""A Reverb table behind the calls of the local buffers."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.replay_buffers import replay_buffer
from tf_agents.replay_buffers.tf_uniform_replay_buffer import BufferInfo

from tfa_ext import _compat, _graph
from tfa_ext._connection import Connection
from tfa_ext._graph import Nest
from tfa_ext.replay_buffers._core import datasets, storage
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._reverb.cutting import Padder
from tfa_ext.replay_buffers._reverb.observer import ReverbObserver
from tfa_ext.replay_buffers._sequence import prioritized


class ReverbReplayBuffer(replay_buffer.ReplayBuffer):
    """Samples what `ReverbObserver`s wrote, eagerly or in a graph, as the local buffers do.

    `sample` waits until the table's rate limiter lets it through, and up to one batch is drawn
    ahead. From a prioritized table its info has `keys` and `weights`. Every call raises
    `ConnectionError` if the server is down. The rows are in the server's checkpoints, not ours.

    Args:
      data_spec: A `Trajectory` of specs.
      table_name: The table, as from `make_table`.
      sequence_length: The rows in a window, or `None` for whole episodes.
      server_address: `host:port`.
      stride: For the windows that `add_batch` writes.
      importance_exponent: As for `PrioritizedSequenceReplayBuffer`.
    """

    def __init__(
        self,
        data_spec: Nest,
        table_name: str,
        sequence_length: int | None,
        server_address: str,
        *,
        stride: int = 1,
        importance_exponent: Any = 0.6,
    ) -> None:
        self._reader = reader = _Reader(data_spec, table_name, sequence_length, server_address)
        self._observer = ReverbObserver(
            data_spec,
            table_name,
            sequence_length,
            server_address,
            stride=stride,
            priority=lambda: reader.highest_priority,
        )
        info = reader.connection.info()
        super().__init__(reader.rows.structure, info.max_size, stateful_dataset=True)
        self._prioritized = info.sampler_options.HasField("prioritized")
        self._importance_exponent = lambda: (
            importance_exponent() if callable(importance_exponent) else importance_exponent
        )

    @staticmethod
    def make_table(
        data_spec: Nest,
        name: str,
        max_size: int,
        priority_exponent: float = 0.0,
        rate_limiter: Any = None,
    ) -> Any:
        """A `reverb.Table` of `max_size` windows or episodes, uniform if the exponent is 0."""
        reverb = _compat.require_reverb()
        selectors, rows = reverb.selectors, RowSpec(data_spec)
        return reverb.Table(
            name,
            selectors.Prioritized(priority_exponent) if priority_exponent else selectors.Uniform(),
            selectors.Fifo(),
            storage.positive_int("max_size", max_size),
            rate_limiter or reverb.rate_limiters.MinSize(1),
            signature=rows.pack([tf.TensorSpec([None, *s.shape], s.dtype) for s in rows.specs]),
        )

    @property
    def highest_priority(self) -> float:
        """The highest given so far, which `add_batch` gives to new items."""
        return self._reader.highest_priority

    def add_batch(self, items: Nest) -> tf.Tensor | None:
        """Adds one row for each environment, through a `ReverbObserver`."""
        return self._observer(items)

    @_graph.no_autograph
    def sample(
        self, batch_size: int | None = None, num_steps: int | None = None
    ) -> tuple[Nest, Any]:
        """Draws `(experience, info)`. `num_steps` may only repeat `sequence_length`."""
        rows, length = self._reader.rows, self._check_length(num_steps)
        size = storage.optional_positive_int("The sample's batch size", batch_size) or 1
        specs = [tf.TensorSpec([size], tf.int64), tf.TensorSpec([size], tf.float32)]
        specs += [tf.TensorSpec([size, length, *spec.shape], spec.dtype) for spec in rows.specs]
        keys, probabilities, *fields = self._on_host(lambda: self._reader.draw(size), specs)
        info: Any = BufferInfo(keys, probabilities)
        if self._prioritized:
            weights = prioritized.importance_weights(probabilities, self._importance_exponent())
            info = prioritized.PrioritizedInfo(keys, probabilities, keys, weights)
        drawn = rows.pack(fields), info
        return drawn if batch_size is not None else datasets.first_of_batch(drawn)

    @_graph.no_autograph
    def can_sample(self, num_steps: int | None = None) -> tf.Tensor:
        """A bool scalar: whether the table has reached its rate limiter's least size."""
        self._check_length(num_steps)

        def is_filled() -> list[Any]:
            info = self._reader.connection.info()
            return [info.current_size >= info.rate_limiter_info.min_size_to_sample]

        return self._on_host(is_filled, [tf.TensorSpec([], tf.bool)])[0]

    @_graph.no_autograph
    def update_priorities(self, keys: Any, priorities: Any) -> None:
        """Sets the priorities of sampled items. Keys that have left the table are ignored."""
        arguments = prioritized.keys_and_priorities(keys, priorities)
        self._on_host(self._reader.update, [], *arguments)

    def as_dataset(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        num_parallel_calls: Any = None,
    ) -> tf.data.Dataset:
        """An endless dataset of `sample`s. `num_parallel_calls` is accepted and ignored."""
        return self._as_dataset(sample_batch_size, num_steps)

    def _as_dataset(self, sample_batch_size: Any, num_steps: Any) -> tf.data.Dataset:
        return datasets.endless_dataset(lambda: self.sample(sample_batch_size, num_steps))

    def _add_batch(self, items: Nest) -> None:
        self._observer(items)

    def _get_next(self, sample_batch_size: Any, num_steps: Any, time_stacked: bool) -> Any:
        if not time_stacked:
            raise NotImplementedError("time_stacked=False is not supported: use tf.unstack.")
        return self.sample(sample_batch_size, num_steps)

    def _num_frames(self) -> tf.Tensor:
        """Counts windows or episodes, as the stock Reverb buffer does."""
        return self._on_host(
            lambda: [np.int64(self._reader.connection.info().current_size)],
            [tf.TensorSpec([], tf.int64)],
        )[0]

    def _clear(self) -> None:
        self._observer.reset()
        self._reader.clear()

    def _gather_all(self) -> Nest:
        raise NotImplementedError("A Reverb table can only be sampled.")

    def _single_deterministic_pass_dataset(self, *_: Any) -> Any:
        return self._gather_all()

    def _check_length(self, num_steps: int | None) -> int | None:
        length = self._reader.length
        if num_steps not in (None, length):
            held = f"windows of {length} rows" if length else "whole episodes"
            raise ValueError(
                f"The table holds {held}, so it cannot give num_steps={num_steps}. Write the "
                "length that you train on, as sequence_length."
            )
        return length

    def _on_host(self, function: Any, specs: list[tf.TensorSpec], *args: Any) -> list[tf.Tensor]:
        def call(*values: np.ndarray) -> Any:
            self._observer.flush()
            return function(*values)

        if tf.executing_eagerly():
            return list(map(tf.constant, call(*map(np.asarray, args))))
        results = tf.numpy_function(call, args, [spec.dtype for spec in specs])
        results = tf.nest.flatten(results) if specs else []
        return [tf.ensure_shape(result, spec.shape) for result, spec in zip(results, specs)]


class _Reader:
    """The buffer's work on the host, out of sight of checkpoints."""

    def __init__(self, data_spec: Nest, table: str, length: int | None, address: str) -> None:
        self.rows = RowSpec(data_spec)
        self.length = length
        self.connection = Connection(address, table)
        self.highest_priority = 1.0
        self._streams: dict[int, Iterator[Any]] = {}
        self._lock = threading.Lock()
        # Without a shared name, `tf.random.set_seed` would delete the client.
        self._tf_client = self.connection.reverb.TFClient(address, f"tfa_ext {address}")

    def draw(self, size: int) -> list[np.ndarray]:
        """The keys, the probabilities, and then the fields."""
        with self._lock:
            # A stream whose call fails or is interrupted is not used again.
            stream = self._streams.pop(size, None)
            stream, (keys, probabilities, *fields) = self.connection.call(
                lambda: self._read(stream or self._open(size), size)
            )
            self._streams[size] = stream
        return [keys.view(np.int64), probabilities.astype(np.float32), *fields]

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> list[Any]:
        if not (np.isfinite(priorities) & (priorities >= 0)).all():
            raise ValueError(f"{prioritized.UNUSABLE_PRIORITIES} {priorities}")
        priorities = np.maximum(priorities, prioritized.LOWEST_PRIORITY).astype(np.float64)
        self.highest_priority = float(priorities.max(initial=self.highest_priority))
        arguments = self.connection.table, keys.view(np.uint64), priorities
        self.connection.call(lambda: self._tf_client.update_priorities(*arguments))
        return []

    def clear(self) -> None:
        with self._lock:
            self._streams.clear()
            self.highest_priority = 1.0
            self.connection.info()
            self.connection.client.reset(self.connection.table)

    def _open(self, size: int) -> Iterator[Any]:
        dataset = self.connection.reverb.TrajectoryDataset(
            self.connection.address,
            self.connection.table,
            tuple(spec.dtype for spec in self.rows.specs),
            tuple(tf.TensorShape([self.length, *shape]) for shape in self.rows.shapes),
            max_in_flight_samples_per_worker=size,
            num_workers_per_iterator=1,
        )
        dataset = dataset.batch(size) if self.length else dataset
        return datasets.without_prefetch(dataset).as_numpy_iterator()

    def _read(self, stream: Iterator[Any], size: int) -> tuple[Iterator[Any], list[np.ndarray]]:
        if self.length:
            info, fields = next(stream)
            return stream, [info.key, info.probability, *fields]
        episodes, padder = [next(stream) for _ in range(size)], Padder(self.rows)
        longest = max(len(fields[0]) for _, fields in episodes)
        columns = zip(
            *(
                [info.key, info.probability, *padder.padded(list(fields), longest)]
                for info, fields in episodes
            )
        )
        return stream, [np.stack(column) for column in columns]
