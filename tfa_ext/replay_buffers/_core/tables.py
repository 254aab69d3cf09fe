"""Variables of which a checkpoint holds only the rows in use."""

import collections
import math
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
import tensorflow as tf

from tfa_ext.replay_buffers._core import storage

_BYTES_AT_ONCE = 2**22


class Table:
    """A variable of `lanes` stretches of `length` rows, each of which fills from its front.

    Args:
      variable: The rows. Any that lie past the last lane are spare, and not saved.
      filled: Gives the rows in use in each lane. `None` stands for the whole variable, whose
        size may then change.
      lanes: The number of stretches.
      length: The rows of each.
      dtype: What checkpoints hold, where that is not the variable's dtype.
      blank: Whether the rows that are not in use must be zero.
    """

    def __init__(
        self,
        variable: tf.Variable,
        filled: Callable[[], Any] | None = None,
        lanes: int = 1,
        length: int = 0,
        *,
        dtype: tf.DType | None = None,
        blank: bool = False,
    ) -> None:
        self.variable = variable
        self.dtype = dtype or variable.dtype
        self.shape = variable.shape if filled is None else [None, *variable.shape[1:]]
        self.streams = filled is not None and self.dtype != tf.string
        self._filled: Any = filled
        self._lanes = lanes
        self._length = length
        self._blank = blank

    def read(self) -> tf.Tensor:
        """The rows in use, lane after lane."""
        if self._filled is None:
            return storage.same_bits(self.variable.read_value(), self.dtype)
        rows = self._rows(tf.minimum(self._filled(), self._length))
        return storage.same_bits(storage.gather(self.variable, rows), self.dtype)

    def restore(self, values: tf.Tensor) -> Any:
        """Takes what `read` gave, or the whole variable, as format 1 holds it."""
        values = storage.same_bits(values, self.variable.dtype)
        if self._filled is None:
            return self.variable.assign(values, read_value=False)
        count = tf.minimum(tf.shape(values, tf.int64)[0] // self._lanes, self._length)
        with tf.control_dependencies(self._wipe()):
            return storage.scatter(self.variable, self._rows(count), values[: count * self._lanes])

    def write_to(self, file: BinaryIO) -> None:
        """Writes the bytes of what `read` gives, without ever holding them all."""
        for rows in self._pieces():
            file.write(storage.gather(self.variable, rows).numpy().tobytes())

    def read_from(self, file: BinaryIO) -> None:
        """The inverse of `write_to`, once the variables that `filled` reads have been restored."""
        self._wipe()
        for rows in self._pieces():
            data = file.read(len(rows) * self._row_bytes())
            values = np.frombuffer(data, self.variable.dtype.as_numpy_dtype)
            storage.scatter(self.variable, rows, values.reshape(len(rows), *self.shape[1:]))

    def _wipe(self) -> list[Any]:
        if not self._blank:
            return []
        return [self.variable.assign(tf.zeros(self.variable.shape, self.dtype), read_value=False)]

    def _rows(self, count: tf.Tensor) -> tf.Tensor:
        origins = np.arange(self._lanes, dtype=np.int64)[:, None] * self._length
        return tf.reshape(origins + tf.range(count), [-1])

    def _row_bytes(self) -> int:
        return math.prod(self.variable.shape[1:]) * self.dtype.size

    def _pieces(self) -> Iterator[np.ndarray]:
        count = min(int(self._filled()), self._length)
        total, size = count * self._lanes, max(_BYTES_AT_ONCE // (self._row_bytes() + 8), 1)
        for start in range(0, total, size):
            ranks = np.arange(start, min(start + size, total), dtype=np.int64)
            yield ranks // count * self._length + ranks % count


class Tables(collections.UserDict[str, Table]):
    """All that a checkpoint holds, by name. Unlike a `dict`, TensorFlow does not track it."""

    def __setitem__(self, name: str, entry: Any) -> None:
        self.data[name] = entry if isinstance(entry, Table) else Table(entry)
