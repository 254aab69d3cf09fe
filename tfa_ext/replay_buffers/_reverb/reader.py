"""Reads a Reverb table on the host."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import datasets
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._reverb.connection import Connection
from tfa_ext.replay_buffers._reverb.cutting import Padder
from tfa_ext.replay_buffers._sequence import prioritized


class Reader:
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
