"""Checks incoming rows against the data spec, before anything is written."""

import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _batching

STATE_FIELD = "policy_info.policy_state"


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
        self._strings = [index for index, spec in enumerate(self.specs) if spec.dtype == tf.string]
        self.row_bytes = sum(
            math.prod(shape) * dtype.itemsize for shape, dtype in zip(self.shapes, self.dtypes)
        )

    def index(self, name: str) -> int:
        return self.names.index(name)

    def pack(self, fields: Sequence[Any]) -> Nest:
        return tf.nest.pack_sequence_as(self.structure, fields)

    def arrays(self, items: Nest, lossless_casts: bool = False) -> list[np.ndarray]:
        """Eager values as `[n, ...]` arrays. One unbatched row gives n = 1."""
        leaves = self._leaves(items)
        for index in self._strings:
            leaves[index] = self._bytes_array(index, leaves[index])
        arrays = [np.asarray(leaf) for leaf in leaves]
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
            if not tf.is_tensor(leaf) and index in self._strings:
                leaf = self._bytes_array(index, leaf)
            elif not tf.is_tensor(leaf):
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
            if self._lacks_state(items):
                return self._leaves_with_zero_state(items)
            return _batching.leaves_for(items, self.structure, exact=True)
        return tf.nest.flatten(items)

    def _lacks_state(self, items: Nest) -> bool:
        """Whether the spec is of one of our collect policies, and the rows are another policy's."""
        if not (self.is_trajectory and isinstance(items, Trajectory)):
            return False
        records = getattr(self.structure.policy_info, "_fields", ()) == ("policy_state", "info")
        lacks_state = records and not hasattr(items.policy_info, "policy_state")
        return lacks_state or self._lacks_all_info(items)

    def _lacks_all_info(self, items: Trajectory) -> bool:
        """Our policies give the bounds 0 and 0 to the parts of their info that may be zeros."""
        specs = tf.nest.flatten(self.structure.policy_info)
        if tf.nest.flatten(items.policy_info) or not specs:
            return False
        return not any(np.any(getattr(s, b, 1)) for s in specs for b in ("minimum", "maximum"))

    def _leaves_with_zero_state(self, items: Trajectory) -> list[Any]:
        def zeros(spec: tf.TensorSpec) -> Any:
            if tf.executing_eagerly():
                return np.zeros(
                    (*np.shape(items.step_type), *spec.shape), spec.dtype.as_numpy_dtype
                )
            inner = tf.constant(spec.shape.as_list(), tf.int32)
            return tf.zeros(tf.concat([tf.shape(items.step_type), inner], 0), spec.dtype)

        recorded = self.structure.policy_info
        info = tf.nest.map_structure(zeros, recorded)
        if not self._lacks_all_info(items):
            info = info._replace(info=items.policy_info)
        items = items._replace(policy_info=info)
        leaves = _batching.leaves_for(items, self.structure, exact=True)
        warnings.warn(
            "These rows hold no policy state, so zeros are stored. That suits a warm-up with "
            "RandomTFPolicy; after it, collect with agent.collect_policy.",
            stacklevel=1,
        )
        return leaves

    def _bytes_array(self, index: int, leaf: Any) -> np.ndarray:
        """An array of objects can hold anything, which would fail its whole chunk later."""
        # NumPy's own string types would drop trailing NUL bytes.
        array = np.array(leaf.numpy() if tf.is_tensor(leaf) else leaf, object)
        for place, value in np.ndenumerate(array):
            try:
                array[place] = tf.compat.as_bytes(value)
            except (TypeError, UnicodeError):
                raise ValueError(
                    f"`{self.names[index]}` holds {value!r:.80}, but its spec is a string. "
                    "Give bytes, or text that UTF-8 can encode."
                ) from None
        return array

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
        with np.errstate(over="ignore", invalid="ignore"):
            cast = array.astype(wanted)
        if wanted.kind in "iu":
            fits = np.array_equal(cast, array)
        else:
            fits = not np.isinf(cast).any() or np.array_equal(np.isinf(cast), np.isinf(array))
        if not fits:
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
        elif wanted.is_floating and wanted.size < tensor.dtype.size:
            fits = tf.equal(tf.math.is_inf(cast), tf.math.is_inf(tensor))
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
    return {"u": "i", "V": "f"}.get(dtype.kind, dtype.kind)
