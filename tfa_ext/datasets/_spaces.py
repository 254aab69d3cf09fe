"""The gymnasium spaces by which a Minari dataset describes its arrays."""

import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfa_ext._system import _versions
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.datasets import _pictures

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


def restored(space: Any, stored: Any, name: str) -> Nest:
    """An HDF5 group's or Minari's own arrays, in the shapes and dtypes of `space`."""
    members = getattr(space, "spaces", None)
    if isinstance(members, Mapping):
        return {key: restored(part, stored[key], f"{name}/{key}") for key, part in members.items()}
    if members is not None:
        parts = members_of(stored)
        return tuple(restored(part, parts[at], f"{name}/{at}") for at, part in enumerate(members))
    if space.shape is None:
        return np.array([as_bytes(text) for text in stored[:]], object)
    values = _pictures.decoded(np.asarray(stored[:]), space, name)
    if values.size != len(values) * np.prod(space.shape):
        raise ValueError(f"`{name}` holds rows of shape {values.shape[1:]} for the space {space}")
    # Recorders store what the environment gave, which its space may not hold.
    dtype = space.dtype if np.can_cast(values.dtype, space.dtype) else values.dtype
    return values.reshape(len(values), *space.shape).astype(dtype, copy=False)


def members_of(stored: Any) -> Sequence[Any]:
    """A tuple's, which in HDF5 is a group."""
    if not isinstance(stored, Mapping):
        return stored
    return [stored[f"_index_{at}"] for at in range(len(stored))]


def as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def for_minari(space: Any) -> Any:
    """Declares int16 for the stacks of frames that only some releases would take for pictures.

    All of them then read the plain array, in its own shape.
    """
    spaces, members = _module(), getattr(space, "spaces", None)
    if isinstance(members, Mapping):
        return spaces.Dict([(key, for_minari(member)) for key, member in members.items()])
    if members is not None:
        return spaces.Tuple(map(for_minari, members))
    is_disputed = _pictures.is_picture_to_some(space) and not _pictures.is_picture_to_all(space)
    return spaces.Box(0, 255, space.shape, np.int16) if is_disputed else space


def describing(values: Nest, spec: Nest = None) -> Any:
    """The space of `[T, ...]` arrays, with the bounds of `spec` where there is one."""
    spaces = _module()
    if isinstance(values, Mapping | tuple | list):
        members, specs = _graph.children(values), _graph.children(spec or {})
        if not members:
            raise ValueError("Minari cannot hold an empty dict or tuple. Leave it out.")
        found = {key: describing(member, specs.get(key)) for key, member in members.items()}
        if not isinstance(values, Mapping):
            return spaces.Tuple(found.values())
        for key in found:
            if not isinstance(key, str) or "/" in key or key in ("", "."):
                raise ValueError(f"HDF5 cannot hold a field named {key!r}. Rename it.")
        return spaces.Dict(found)
    values = np.asarray(values)
    shape, dtype = values.shape[1:], values.dtype
    if dtype.kind not in "OUSbiuf":
        raise ValueError(f"Minari cannot hold {dtype}. Convert it to integers or floats.")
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
