"""Holds rows from Python on the host, so that one call into TensorFlow writes many."""

import threading
from collections.abc import Sequence

import numpy as np

from tfa_ext.replay_buffers._core.rows import RowSpec

_MAX_STEPS = 256
_MAX_BYTES = 2**20
# Asking an empty stage for rows costs about a quarter of opening it again.
_MOST_EMPTY_TAKES = 4


class StagedRows:
    """A chunk of `[steps, batch, ...]` rows that wait to be written.

    The stage takes rows only while it is open. Whoever opens it first raises the buffer's count of
    `openings`, so that every graph that touches the buffer calls `take`. A graph that only reads
    leaves the stage open, so adds and samples in turn need no call into TensorFlow for the add.
    Hold `lock` around `open` and `append`.

    Attributes:
      room: The steps that it will still take.
      steps: The steps that wait.
    """

    def __init__(self, rows: RowSpec) -> None:
        self.lock = threading.RLock()
        self.room = 0
        self.steps = 0
        self._rows = rows
        self._chunk = self._allocate(0, 0)
        self._openings = 0
        self._empty_takes = 0

    def open(self, batch_size: int, max_steps: int) -> None:
        by_size = max(_MAX_BYTES // max(self._rows.row_bytes * batch_size, 1), 1)
        room = min(_MAX_STEPS, by_size, max_steps)
        self._chunk, self._empty_takes = self._allocate(room, batch_size), 0
        self.room, self._openings = room, self._openings + 1

    def append(self, arrays: Sequence[np.ndarray]) -> None:
        for field, array in zip(self._chunk, arrays):
            field[self.steps] = array
        # One statement, so that Ctrl-C cannot separate the two counts.
        self.steps, self.room = self.steps + 1, self.room - 1

    def take(self, closes: bool) -> list[np.ndarray]:
        """The openings that have now ended, and the rows. TensorFlow may read those in place."""
        with self.lock:
            steps, ended = self.steps, 0
            taken = [field[:steps] for field in self._chunk]
            self._empty_takes = 0 if steps else self._empty_takes + 1
            # What is left should hold the next run of adds, or that would be cut into two writes.
            if closes or self.room < max(steps, 1) or self._empty_takes >= _MOST_EMPTY_TAKES:
                ended, self._openings, self.room = self._openings, 0, 0
                self._chunk = self._allocate(0, 0)
            else:
                self._chunk = [field[steps:] for field in self._chunk]
            self.steps = 0
        return [np.array(ended, np.int64), *taken]

    def _allocate(self, steps: int, batch_size: int) -> list[np.ndarray]:
        return [
            np.empty((steps, batch_size, *shape), dtype)
            for shape, dtype in zip(self._rows.shapes, self._rows.dtypes)
        ]
