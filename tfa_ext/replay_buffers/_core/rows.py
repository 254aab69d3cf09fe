"""Checks incoming rows against the data spec, before anything is written."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory

from tfa_ext import _batching, _graph
from tfa_ext._graph import Nest


class RowSpec:
    """A data spec as a flat list of named fields."""

    def __init__(self, data_spec: Nest) -> None:
        self.structure = _graph.plain(tensor_spec.from_spec(_graph.plain(data_spec)))
        self.specs: list[tf.TensorSpec] = tf.nest.flatten(self.structure)
        self.names = _graph.field_names(self.structure)
        self.is_trajectory = isinstance(self.structure, Trajectory)
        if not self.specs:
            raise ValueError("data_spec holds no field. Pass `agent.collect_data_spec`.")
        for name, spec in zip(self.names, self.specs):
            if not spec.shape.is_fully_defined():
                raise ValueError(
                    f"data_spec's `{name}` has the shape {spec.shape}. Give it a fixed shape, "
                    "without batch or time dimensions."
                )
        self.shapes = [tuple(spec.shape) for spec in self.specs]
        self.dtypes = [np.dtype(spec.dtype.as_numpy_dtype) for spec in self.specs]
        self.row_bytes = sum(
            math.prod(shape) * dtype.itemsize for shape, dtype in zip(self.shapes, self.dtypes)
        )

    def index(self, name: str) -> int:
        return self.names.index(name)

    def pack(self, fields: Sequence[Any]) -> Nest:
        return tf.nest.pack_sequence_as(self.structure, fields)

    def arrays(self, items: Nest, lossless_casts: bool = False) -> list[np.ndarray]:
        """Eager values as `[n, ...]` arrays. One unbatched row gives n = 1."""
        arrays = [np.asarray(leaf) for leaf in self._leaves(items)]
        outer = self._outer_shape(arrays[0].shape)
        for index, array in enumerate(arrays):
            if array.shape != outer + self.shapes[index]:
                raise self._shape_error(index, array.shape, outer)
            if array.dtype != self.dtypes[index]:
                arrays[index] = self._cast_array(index, array, lossless_casts)
        return arrays if outer else [array[None] for array in arrays]

    def tensors(self, items: Nest, lossless_casts: bool = False) -> list[tf.Tensor]:
        """Values as `[n, ...]` tensors, inside a graph."""
        tensors = []
        for index, leaf in enumerate(self._leaves(items)):
            if not tf.is_tensor(leaf):
                leaf = self._cast_array(index, np.asarray(leaf), lossless_casts)
            tensors.append(tf.convert_to_tensor(leaf))
        known = [index for index, tensor in enumerate(tensors) if tensor.shape.rank is not None]
        outer = self._outer_shape(tuple(tensors[known[0]].shape), known[0]) if known else (None,)
        checks = []
        for index, tensor in enumerate(tensors):
            wanted = outer + self.shapes[index]
            if not tensor.shape.is_compatible_with(wanted):
                raise self._shape_error(index, tuple(tensor.shape), outer)
            if not tensor.shape.is_fully_defined():
                first = tf.shape(tensors[0])[:1] if outer else tf.zeros([0], tf.int32)
                full = tf.concat([first, tf.constant(self.shapes[index], tf.int32)], 0)
                checks.append(self._check_shape(index, tensor, full))
                tensor = tf.ensure_shape(tensor, wanted)
            tensors[index] = self._cast_tensor(index, tensor, checks)
        if checks:
            with tf.control_dependencies(checks):
                tensors = [tf.identity(tensor) for tensor in tensors]
        return tensors if outer else [tf.expand_dims(tensor, 0) for tensor in tensors]

    def with_batch_size(self, fields: Sequence[tf.Tensor], size: int) -> list[tf.Tensor]:
        """Fixes a batch size that is unknown when tracing. No field passes unless all do."""
        if all(field.shape[0] == size for field in fields):
            return list(fields)
        return tf.tuple(
            [
                tf.ensure_shape(
                    field,
                    (size, *shape),
                    "batch_size_of_" + re.sub(r"\W", "_", name, flags=re.ASCII),
                )
                for field, shape, name in zip(fields, self.shapes, self.names)
            ]
        )

    def _leaves(self, items: Nest) -> list[Any]:
        try:
            tf.nest.assert_same_structure(self.structure, items)
        except (TypeError, ValueError):
            return _batching.leaves_for(items, self.structure, exact=True)
        return tf.nest.flatten(items)

    def _outer_shape(self, shape: tuple[Any, ...], index: int = 0) -> tuple[Any, ...]:
        rank = len(shape) - len(self.shapes[index])
        if rank not in (0, 1):
            raise ValueError(
                f"`{self.names[index]}` has shape {shape}, but its spec has {self.shapes[index]}. "
                "Add rows with one outer dimension, or none."
            )
        return shape[:rank]

    def _shape_error(self, index: int, shape: Any, outer: tuple[Any, ...]) -> ValueError:
        return ValueError(
            f"`{self.names[index]}` has shape {shape}, but must have {outer + self.shapes[index]}:"
            f" the outer shape {outer} of `{self.names[0]}`, then its spec's {self.shapes[index]}."
        )

    def _check_shape(self, index: int, tensor: tf.Tensor, wanted: tf.Tensor) -> tf.Operation:
        shape = tf.shape(tensor)
        same = tf.raw_ops.Equal(x=shape, y=wanted, incompatible_shape_error=False)
        message = f"`{self.names[index]}` has shape"
        return _graph.check(tf.reduce_all(same), message, shape, "but must have", wanted)

    def _cast_array(self, index: int, array: np.ndarray, lossless_casts: bool) -> np.ndarray:
        wanted = self.dtypes[index]
        if _kind(array.dtype) != _kind(wanted) and not (
            lossless_casts and array.dtype.kind in "iuf" and wanted.kind in "iuf"
        ):
            raise self._dtype_error(index, array.dtype.name)
        if array.dtype.kind == "U":
            array = np.char.encode(array, "utf-8")
        cast = array.astype(wanted)
        if wanted.kind in "iu" and not np.array_equal(cast, array):
            raise ValueError(self._range_message(index))
        return cast

    def _cast_tensor(self, index: int, tensor: tf.Tensor, checks: list[Any]) -> tf.Tensor:
        wanted = self.specs[index].dtype
        if tensor.dtype == wanted:
            return tensor
        if _kind(np.dtype(tensor.dtype.as_numpy_dtype)) != _kind(self.dtypes[index]):
            raise self._dtype_error(index, tensor.dtype.name)
        cast = tf.cast(tensor, wanted)
        if wanted.is_integer:
            fits = tf.equal(tf.cast(cast, tf.int64), tf.cast(tensor, tf.int64))
            checks.append(_graph.check(tf.reduce_all(fits), self._range_message(index)))
        return cast

    def _dtype_error(self, index: int, given: str) -> ValueError:
        return ValueError(
            f"`{self.names[index]}` has dtype {given}, but its spec has "
            f"{self.specs[index].dtype.name}. Cast the value, or change the spec."
        )

    def _range_message(self, index: int) -> str:
        return (
            f"`{self.names[index]}` holds a value that its spec's {self.specs[index].dtype.name} "
            "cannot store. Give the spec a wider dtype."
        )


def _kind(dtype: np.dtype) -> str:
    # 'V' is how NumPy reports bfloat16.
    return {"u": "i", "S": "O", "U": "O", "V": "f"}.get(dtype.kind, dtype.kind)
