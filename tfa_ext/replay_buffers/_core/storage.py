"""The storage under every buffer: one flat variable a field."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._system import _memory
from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._core import bits

_ALIGNMENT = 64
_MAX_ROWS = 2**31 - 2


def positive_int(name: str, value: Any) -> int:
    """Returns a size argument as an int, or raises an error that names it."""
    if tf.is_tensor(value):
        value = tf.get_static_value(value)
    is_whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0
    if not is_whole or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def optional_positive_int(name: str, value: Any) -> int | None:
    return None if value is None else positive_int(name, value)


def _is_on_gpu() -> bool:
    """Whether a variable that is made here would be."""
    return "GPU" in _graph.current_device()


def rows_that_fit(row_bytes: int) -> int:
    """How many rows the memory that is free now can hold."""
    return min(_memory.available() // max(row_bytes, 1), _MAX_ROWS)


def check_fits(rows: int, row_bytes: int, argument: str, on_device: bool = False) -> None:
    """`on_device` is for rows in the caller's `tf.device`. On a GPU, only `Storage` can judge."""
    if not (on_device and _is_on_gpu()):
        what = f"{rows:,} rows of {row_bytes:,} bytes"
        _memory.check_fits(rows * max(row_bytes, 1), what, argument)
    if rows > _MAX_ROWS:
        raise _memory.TooLargeError(f"{rows:,} rows are more than {_MAX_ROWS:,}.", argument)


def variable(
    name: str, value: Any = 0, dtype: tf.DType = tf.int64, shape: Any = None
) -> tf.Variable:
    """A variable of a buffer: untrained, and int64 unless told otherwise."""
    return _graph.local_variable(name, value, dtype, shape)


def bytes_per_row(specs: Sequence[tf.TensorSpec]) -> int:
    return sum(
        math.prod(spec.shape) * np.dtype(spec.dtype.as_numpy_dtype).itemsize
        for spec in map(bits.stored_spec, specs)
    )


class Storage:
    """Rows addressed by their index. Large boolean fields take a bit for each element.

    Attributes:
      variables: One for each field. A GPU has no int32 variables, so those are uint32.
      dtypes: The variables' dtypes, with int32 where the field has that.
    """

    def __init__(self, specs: Sequence[tf.TensorSpec], rows: int, resizable: bool = False) -> None:
        self._specs = specs
        stored = list(map(bits.stored_spec, specs))
        self.dtypes = [spec.dtype for spec in stored]
        self.variables = []
        for spec in stored:
            dtype = tf.uint32 if spec.dtype == tf.int32 else spec.dtype
            shape = [None if resizable else rows, *spec.shape]
            try:
                zeros = tf.zeros([rows, *spec.shape], spec.dtype)
                self.variables.append(variable("field", same_bits(zeros, dtype), dtype, shape))
            except tf.errors.ResourceExhaustedError:
                problem = f"The buffer's device cannot hold {rows:,} rows."
                raise _memory.TooLargeError(problem, "its size") from None

    def write(self, rows: tf.Tensor, fields: Sequence[tf.Tensor]) -> None:
        for index, values in enumerate(fields):
            self.write_field(index, rows, values)

    def write_field(self, index: int, rows: tf.Tensor, values: tf.Tensor) -> None:
        field = self.variables[index]
        scatter(field, rows, same_bits(bits.pack(values, self._specs[index]), field.dtype))

    def read(self, rows: tf.Tensor) -> list[tf.Tensor]:
        return [self.read_field(index, rows) for index in range(len(self.variables))]

    def read_field(self, index: int, rows: tf.Tensor) -> tf.Tensor:
        stored = same_bits(gather(self.variables[index], rows), self.dtypes[index])
        return bits.unpack(stored, self._specs[index])

    def wipe(self) -> None:
        for field, dtype in zip(self.variables, self.dtypes):
            zeros = tf.zeros(tf.shape(field), dtype)
            field.assign(same_bits(zeros, field.dtype), read_value=False)

    def rebuild(self, size: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor) -> None:
        """Takes a new size, and keeps only the rows at `sources`, which move to `targets`."""
        for field in self.variables:
            kept = gather(field, sources)
            field.assign(_untouched_zeros(size, field), read_value=False)
            scatter(field, targets, kept)


def _untouched_zeros(rows: tf.Tensor, like: tf.Variable) -> tf.Tensor:
    """An assignment copies its value. These zeros take no memory of their own meanwhile."""
    shape, dtype = like.shape[1:].as_list(), like.dtype
    if dtype == tf.string:
        return tf.zeros([rows, *shape], dtype)

    def allocate(count: Any) -> np.ndarray:
        size = int(count) * math.prod(shape) * dtype.size
        # The system backs a page when it is first written, and TensorFlow shares what is aligned.
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        aligned = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
        return aligned.view(dtype.as_numpy_dtype).reshape(count, *shape)

    zeros = tf.numpy_function(allocate, [rows], dtype)
    zeros.set_shape([None, *shape])
    return zeros


def same_bits(values: Any, dtype: tf.DType) -> tf.Tensor:
    values = tf.convert_to_tensor(values)
    return values if values.dtype == dtype else tf.bitcast(values, dtype)


def lowest(values: tf.Tensor, axis: int | None = None) -> tf.Tensor:
    """`tf.reduce_min`, which for int64 has no GPU kernel. A bare minus overflows on none."""
    return -1 - tf.reduce_max(-1 - values, axis)


def gather(variable: tf.Variable, rows: Any) -> tf.Tensor:
    """`variable[rows]` in one op."""
    return tf.raw_ops.ResourceGather(resource=variable.handle, indices=rows, dtype=variable.dtype)


def scatter(variable: tf.Variable, rows: Any, values: Any) -> Any:
    """`variable[rows] = values` in one op, with no read of the whole variable after it."""
    # The GPU's kernel for booleans takes no other indices.
    rows = tf.cast(rows, tf.int32) if variable.dtype == tf.bool else rows
    return tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=values)
