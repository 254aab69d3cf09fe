"""Checks of single values, which the back ends share."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf
from tf_agents.specs import ArraySpec

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes._padding import FIRST

MASK_NAMES = ("action_mask", "mask")


def warn_once(said: set[str], topic: str, message: str) -> None:
    """`said` is shared by the batches of one run."""
    if topic not in said:
        said.add(topic)
        warnings.warn(message, stacklevel=1)


def as_declared(values: Any, dtype: np.dtype, name: str) -> np.ndarray:
    """A new array of `dtype`. Only floats may be rounded on the way."""
    if dtype.kind not in "iub":
        return np.array(values, dtype)
    given = np.array(values)
    if given.dtype == dtype:
        return given
    if given.dtype.kind in "iub":
        array = given.astype(dtype)
    else:
        with np.errstate(invalid="ignore"):
            array = given.astype(dtype)
    if (lost := array != given).any():
        raise ValueError(
            f"The environment gave {given[lost][0]} in `{name}`, whose declared dtype would turn "
            f"it into {array[lost][0]}. Declare a dtype that holds the values, such as float32."
        )
    return array


def stack(spec: Nest, values: Sequence[Any], name: str) -> Nest:
    """One value from each environment, as new `[B, ...]` arrays."""
    if isinstance(spec, ArraySpec):
        try:
            array = as_declared(values, spec.dtype, name)
        except ValueError:
            # NumPy's own words for members whose shapes differ name no field.
            for value in values:
                check_shape(np.shape(value), spec.shape, name)
            raise
        check_shape(array.shape[1:], spec.shape, name)
        return array
    fields = {}
    for key, child in _graph.children(spec).items():
        try:
            column = [_child(value, key) for value in values]
        except (LookupError, TypeError, AttributeError):
            raise ValueError(
                f"The environment gave no `{name}.{key}`, which its space or spec has."
            ) from None
        fields[key] = stack(child, column, f"{name}.{key}")
    if type(spec) is dict:
        return {key: fields[key] for key in spec}
    return tf.nest.pack_sequence_as(spec, tf.nest.flatten(list(fields.values())))


def _child(value: Any, key: Any) -> Any:
    is_field = isinstance(key, str) and not isinstance(value, Mapping | np.ndarray | np.void)
    return getattr(value, key) if is_field else value[key]


def one_reward_each(rewards: Sequence[Any]) -> np.ndarray:
    try:
        array = np.array(rewards, np.float32)
        if array.ndim == 1:
            return array
    except ValueError:
        # A reset's 0 beside arrays.
        pass
    for reward in rewards:
        if np.size(reward) != 1:
            raise ValueError(
                f"The environment gave the reward {reward}, but a reward must be one number. "
                "Weigh its parts and sum them in a wrapper."
            )
    return np.array([np.ravel(reward)[0] for reward in rewards], np.float32)


def success(info: Mapping[str, Any]) -> Any:
    return info.get("is_success", info.get("success"))


def mutable_parts(observation: Any) -> list[Any]:
    """Its containers and arrays."""
    if isinstance(observation, Mapping | tuple):
        members = observation.values() if isinstance(observation, Mapping) else observation
        own = [observation] if isinstance(observation, Mapping) else []
        return own + [part for member in members for part in mutable_parts(member)]
    return [observation] if isinstance(observation, np.ndarray | list) else []


def overlap(first: Any, second: Any) -> bool:
    are_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return np.may_share_memory(first, second) if are_arrays else first is second


def check_shape(found: tuple[int, ...], declared: tuple[int, ...], name: str) -> None:
    if found != declared:
        raise ValueError(
            f"The environment gave an {name} of shape {found}, but declares {declared} in its "
            "space or spec. Make them agree."
        )


def refuse_order(before: int, after: int) -> NoReturn:
    if before == FIRST:
        raise ValueError(
            "The environment answered a step after FIRST with FIRST again, so no episode gets "
            "anywhere. Have its reset clear whatever marks the episode as ended."
        )
    raise ValueError(
        f"The environment gave the step type {after} where an episode must start. Have it answer a "
        "reset, and the step after a LAST, with FIRST."
    )
