"""Joins a log's columns into observations and actions, and gives each its spec."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from tf_agents.specs import ArraySpec, BoundedArraySpec

from tfa_ext._tf._graph import Nest
from tfa_ext.datasets._columns import Columns

Names = str | Sequence[str]
Bounds = tuple[Any, Any]


class Field(NamedTuple):
    """`values` has a row for each of the table's. They are 0 where a column of `blanks` is."""

    values: Nest
    spec: Nest
    blanks: dict[str, np.ndarray]


def listed(names: Names | Mapping[str, Names] | None) -> list[str]:
    if isinstance(names, Mapping):
        return [name for group in names.values() for name in listed(group)]
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def observation(columns: Columns, names: Names | Mapping[str, Names]) -> Field:
    """Numbers make one vector. Beside categories, each column is an entry of a dict."""
    if isinstance(names, Mapping):
        return _by_key({key: observation(columns, group) for key, group in names.items()})
    parts = {name: columns.values(name) for name in listed(names)}
    counts = [len(columns.categories[name]) for name in parts if name in columns.categories]
    if not counts:
        values, blanks = _joined(parts, np.float32)
        return Field(values, ArraySpec(values.shape[1:], np.float32), blanks)
    if len(parts) > 1:
        return _by_key({name: observation(columns, name) for name in parts})
    values, blanks = _joined(parts, np.int64)
    return Field(values[:, 0], BoundedArraySpec((), np.int64, 0, counts[0] - 1), blanks)


def action(columns: Columns, names: Names, bounds: Bounds | None) -> Field:
    """Categories and whole numbers are discrete, unless `bounds` are floats."""
    parts = {name: columns.values(name) for name in listed(names)}
    values, blanks = _joined(parts, np.float64)
    taken = ~np.any(list(blanks.values()), axis=0)
    if not taken.any():
        raise ValueError("it has no row with an action.")
    values = values.reshape(len(values), -1)
    owners = [name for name, part in parts.items() for _ in range(part[0].size)]
    counts = np.array([len(columns.categories.get(name, ())) for name in owners])
    is_whole = (values == np.round(values)).all(axis=0)
    low, high = values[taken].min(axis=0), values[taken].max(axis=0)
    is_discrete = is_whole.all()
    if bounds is not None:
        is_discrete = all(np.asarray(bound).dtype.kind in "iu" for bound in bounds) and is_discrete
        low, high = _checked(bounds, len(owners))
    elif is_discrete:
        low, high = np.minimum(low, 0), np.where(counts > 0, counts - 1, high)
    if counts.any() and not is_discrete:
        raise ValueError(
            f"the action mixes the categories of {owners[counts.argmax()]} with floats. Learn one "
            "of the two, or turn the floats into levels."
        )
    dtype: Any = np.int64 if is_discrete else np.float32
    values, low, high = (array.astype(dtype) for array in (values, low, high))
    for name, inside in zip(owners, ((values >= low) & (values <= high)).T):
        columns.require(inside | ~taken, name, f"lies outside action_bounds={bounds}.")
    if is_discrete and len(owners) == 1:
        values, low, high = values[:, 0], low[0], high[0]
    return Field(values, BoundedArraySpec(values.shape[1:], dtype, low, high), blanks)


def with_mask(seen: Field, columns: Columns, names: Names, actions: Field) -> Field:
    """Adds the flags of the legal actions, as the field in which a run looks for them."""
    spec, first = actions.spec, listed(names)[0]
    flags, _ = _joined({name: columns.flags(name) for name in listed(names)}, np.int32)
    sizes = np.ravel(spec.maximum - spec.minimum + 1)
    if spec.dtype != np.int64 or flags.shape[1:] != (sizes.sum(),):
        raise ValueError(
            f"mask has {flags[0].size} flags, but needs one for each discrete action, and the "
            f"action is {described(spec)}. State action_bounds if some were never taken."
        )
    taken = ~np.any(list(actions.blanks.values()), axis=0)
    places = (actions.values - spec.minimum).reshape(len(flags), -1) + np.cumsum(sizes) - sizes
    legal = np.take_along_axis(flags, np.where(taken[:, None], places, 0), axis=1).all(axis=1)
    columns.require(legal | ~taken, first, "starts a mask that forbids this line's action.")
    if not isinstance(seen.spec, Mapping):
        seen = _by_key({"observation": seen})
    mask_spec = BoundedArraySpec(flags.shape[1:], np.int32, 0, 1)
    return Field(
        {**seen.values, "action_mask": flags}, {**seen.spec, "action_mask": mask_spec}, seen.blanks
    )


def described(spec: Nest) -> str:
    if isinstance(spec, Mapping):
        return "{" + ", ".join(f"{key}: {described(part)}" for key, part in spec.items()) + "}"
    kind = f"{spec.dtype}{list(spec.shape)}"
    if not isinstance(spec, BoundedArraySpec):
        return kind
    return f"{kind} from {spec.minimum} to {spec.maximum}"


def _checked(bounds: Bounds, size: int) -> tuple[np.ndarray, np.ndarray]:
    problem = f"action_bounds must be (low, high), each one finite number or {size}, not {bounds}."
    try:
        low, high = (np.broadcast_to(np.asarray(bound, float), size) for bound in bounds)
    except ValueError:
        raise ValueError(problem) from None
    if not (np.isfinite([low, high]).all() and (low <= high).all()):
        raise ValueError(problem)
    return low, high


def _joined(parts: dict[str, np.ndarray], dtype: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Side by side, `[rows, width]`, but a single column of arrays keeps their shape."""
    flat = {name: part.reshape(len(part), -1) for name, part in parts.items()}
    blanks = {name: np.isnan(part).any(axis=1) for name, part in flat.items()}
    values = np.hstack([np.nan_to_num(part).astype(dtype) for part in flat.values()])
    first, *others = parts.values()
    return (values if others or first.ndim == 1 else values.reshape(first.shape)), blanks


def _by_key(fields: dict[str, Field]) -> Field:
    return Field(
        {key: field.values for key, field in fields.items()},
        {key: field.spec for key, field in fields.items()},
        {name: blank for field in fields.values() for name, blank in field.blanks.items()},
    )
