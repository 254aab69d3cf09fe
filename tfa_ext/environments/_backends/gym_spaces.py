"""Spaces to specs. gym's and gymnasium's classes share their names, so one reader serves both."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest

_UP = np.finfo(np.float32).max
_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


def _kind(space: Any) -> str:
    for base in type(space).__mro__:
        if base.__name__ in _KINDS:
            return base.__name__
    raise ValueError(
        f"The space {space} is not supported. Wrap the environment so that it uses only "
        f"{', '.join(_KINDS)}."
    )


def to_spec(space: Any) -> Nest:
    """The dtypes follow TF-Agents' `GymWrapper`: float64 becomes float32."""
    kind = _kind(space)
    if kind == "Dict":
        return {key: to_spec(member) for key, member in space.spaces.items()}
    if kind == "Tuple":
        return tuple(to_spec(member) for member in space.spaces)
    if kind == "MultiBinary":
        return BoundedArraySpec(space.shape, np.int32, 0, 1)
    start = getattr(space, "start", 0)
    if kind == "Discrete":
        return BoundedArraySpec((), np.int64, start, start + space.n - 1)
    if kind == "MultiDiscrete":
        return _bounded(np.int32, start + 0 * space.nvec, start + space.nvec - 1)
    if space.dtype.kind == "b":
        return ArraySpec(space.shape, bool)
    if space.dtype.kind != "f":
        # TF-Agents builds a network on a random sample, and can draw only these integers.
        wide = next((d for d in (np.uint8, np.int32) if np.can_cast(space.dtype, d)), np.int64)
        return _bounded(wide, space.low, space.high)
    dtype: Any = np.float16 if space.dtype == np.float16 else np.float32
    limit = float(np.finfo(dtype).max)
    low, high = (np.clip(bound.astype(float), -limit, limit) for bound in (space.low, space.high))
    return _bounded(dtype, low, high)


def _bounded(dtype: Any, low: np.ndarray, high: np.ndarray) -> BoundedArraySpec:
    """Stock samplers want both bounds to be scalars, or neither."""
    if low.size and (low == low.flat[0]).all() and (high == high.flat[0]).all():
        return BoundedArraySpec(low.shape, dtype, low.flat[0], high.flat[0])
    return BoundedArraySpec(low.shape, dtype, low, high)


def in_space(space: Any, actions: Any) -> np.ndarray:
    """`[B, ...]` actions in the dtype of `space`. Rounding may have moved floats out of bounds."""
    array = np.array(actions, space.dtype).reshape(-1, *space.shape)
    if array.dtype.kind == "f":
        np.minimum(np.maximum(array, space.low, out=array), space.high, out=array)
    return array


def inner_bounds(space: Any) -> Iterator[tuple[np.ndarray, np.ndarray] | None]:
    """For each array of a space, the widest float32 bounds inside it, if its spec's are wider."""
    if space.shape is None:
        for member in _graph.children(space.spaces).values():
            yield from inner_bounds(member)
    elif space.dtype != np.float64:
        yield None
    else:
        spec = to_spec(space)
        low = np.where(spec.minimum < space.low, np.nextafter(spec.minimum, _UP), spec.minimum)
        high = np.where(spec.maximum > space.high, np.nextafter(spec.maximum, -_UP), spec.maximum)
        is_same = (low == spec.minimum).all() and (high == spec.maximum).all()
        yield None if is_same else (np.minimum(low, high), high)


def unstack(space: Any, actions: Nest) -> list[Any]:
    """`[B, ...]` actions as one member of `space` for each environment."""
    if isinstance(actions, dict):
        columns = [unstack(space.spaces[key], member) for key, member in actions.items()]
        return [dict(zip(actions, row)) for row in zip(*columns)]
    if space.shape is None:
        return list(zip(*map(unstack, space.spaces, actions)))
    array = in_space(space, actions)
    return array.tolist() if hasattr(space, "n") and not space.shape else list(array)
