"""The gymnasium spaces by which a Minari dataset describes its arrays."""

import string
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfa_ext._system import _versions
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest

_LONGEST_TEXT = 2**16


def _module() -> Any:
    return _versions.require("gymnasium.spaces", "minari")


def leaves(space: Any, values: Nest, name: str) -> Iterator[tuple[str, Any, np.ndarray]]:
    """Each array with its space, and its path in an episode's HDF5 group."""
    members = getattr(space, "spaces", None)
    if members is None:
        if isinstance(values, Mapping | tuple):
            raise ValueError(f"`{name}` is nested, but its space is {space}.")
        yield name, space, np.asarray(values, object if space.shape is None else None)
        return
    is_dict = isinstance(members, Mapping)
    wanted = members if is_dict else dict(enumerate(members))
    given = values if isinstance(values, Mapping) else {}
    given = dict(enumerate(values)) if isinstance(values, tuple | list) else given
    if set(given) != set(wanted):
        raise ValueError(
            f"`{name}` has the fields {list(given)}, but its space has {list(wanted)}."
        )
    for key, member in wanted.items():
        yield from leaves(member, given[key], f"{name}/{key if is_dict else f'_index_{key}'}")


def restored(space: Any, values: Nest) -> Nest:
    """`values` in the shapes and dtypes of `space`, which Minari does not keep in every case."""
    members = getattr(space, "spaces", None)
    if isinstance(members, Mapping):
        return {key: restored(member, values[key]) for key, member in members.items()}
    if members is not None:
        return tuple(restored(member, values[at]) for at, member in enumerate(members))
    if space.shape is None:
        return np.array([text.encode() for text in values], object)
    values = np.asarray(values)
    if values.size != len(values) * np.prod(space.shape):
        raise ValueError(f"it holds rows of shape {values.shape[1:]} for the space {space}")
    # Recorders store what the environment gave, which its space may not hold.
    dtype = space.dtype if np.can_cast(values.dtype, space.dtype) else values.dtype
    return values.reshape(len(values), *space.shape).astype(dtype, copy=False)


def describing(values: Nest, spec: Nest = None) -> Any:
    """The space of `[T, ...]` arrays, with the bounds of `spec` where there is one."""
    spaces = _module()
    if isinstance(values, Mapping | tuple | list):
        members, specs = _graph.children(values), _graph.children(spec or {})
        found = {key: describing(member, specs.get(key)) for key, member in members.items()}
        if not isinstance(values, Mapping):
            return spaces.Tuple(found.values())
        for key in found:
            if not isinstance(key, str) or "/" in key or key in ("", "."):
                raise ValueError(f"HDF5 cannot hold a field named {key!r}. Rename it.")
        return spaces.Dict(found)
    values = np.asarray(values)
    shape, dtype = values.shape[1:], values.dtype
    if dtype.kind in "OUS":
        return spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable)
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if hasattr(spec, "minimum"):
        low, high = spec.minimum, spec.maximum
        if dtype == np.int64 and not shape and int(high) - int(low) < 2**31:
            return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    bounds = (np.broadcast_to(np.asarray(bound, dtype), shape) for bound in (low, high))
    return spaces.Box(*bounds, shape, dtype)
