"""Holds rows from Python on the host, so that one call into TensorFlow writes many."""

import threading
from collections.abc import Sequence

import numpy as np

from tfa_ext.replay_buffers._core.rows import RowSpec

_MAX_STEPS = 256
_MAX_BYTES = 2**20


class Stage:
    """A chunk of `[steps, batch, ...]` rows that wait to be written.

    The stage takes rows only while it is open. Whoever opens it also raises the buffer's
    `staged` flag, so that the next graph to touch the buffer calls `take`, which closes it.
    Hold `lock` around `open` and `append`.
    """

    def __init__(self, rows: RowSpec) -> None:
        self.lock = threading.RLock()
        self.room = 0
        self.steps = 0
        self._rows = rows
        self._chunk = self._allocate(0, 0)

    def open(self, batch_size: int, max_steps: int) -> None:
        by_size = max(_MAX_BYTES // max(self._rows.row_bytes * batch_size, 1), 1)
        self.room = min(_MAX_STEPS, by_size, max_steps)
        self._chunk = self._allocate(self.room, batch_size)

    def append(self, arrays: Sequence[np.ndarray]) -> None:
        for field, array in zip(self._chunk, arrays):
            field[self.steps] = array
        # One statement, so that Ctrl-C cannot separate the two counts.
        self.steps, self.room = self.steps + 1, self.room - 1

    def take(self) -> list[np.ndarray]:
        """Hands over the chunk for good: TensorFlow may read it without copying."""
        with self.lock:
            chunk = [field[: self.steps] for field in self._chunk]
            self.steps = self.room = 0
            self._chunk = self._allocate(0, 0)
        return chunk

    def _allocate(self, steps: int, batch_size: int) -> list[np.ndarray]:
        return [
            np.empty((steps, batch_size, *shape), dtype)
            for shape, dtype in zip(self._rows.shapes, self._rows.dtypes)
        ]
