"""Reads action specs, and picks values by action.

An action of several integers has `sizes`, each part's number of values. A network then gives the
parts' outputs side by side, and the action's value is the mean of its parts' values.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest

EXCLUDED = -1e9
"""The logit of what cannot be chosen. Minus infinity would give NaN in entropies' gradients."""
_WIDEST_RANGE = 1e30
# For few actions, a comparison has a cheaper gradient than a gather.
_MOST_TO_COMPARE = 64


def sizes(action_spec: Nest) -> tuple[int, ...]:
    """The number of values of each integer in a bounded spec."""
    spec = _single(action_spec)
    if not spec.dtype.is_integer:
        raise ValueError(
            f"Discrete actions must be one integer or several, but the spec is {spec}. For float "
            "actions use a SAC or PPO agent."
        )
    low, high = (np.broadcast_to(b, spec.shape).ravel() for b in (spec.minimum, spec.maximum))
    return tuple(int(top) - int(bottom) + 1 for bottom, top in zip(low, high))


def count(action_spec: Nest) -> int:
    """The outputs that integer actions need: for one integer, the number of actions."""
    return sum(sizes(action_spec))


def most_entropy(action_spec: Nest) -> float:
    """That of uniform actions."""
    spec = _single(action_spec)
    widths = sizes(spec) if spec.dtype.is_integer else 2 * centre_and_half_range(spec)[1]
    return float(np.sum(np.log(widths)))


def for_actor(action_spec: Nest) -> tensor_spec.BoundedTensorSpec:
    """Checks for integers that count from 0, or floats within finite bounds."""
    spec = _single(action_spec)
    if spec.dtype.is_integer:
        if np.any(spec.minimum):
            raise ValueError(f"Actions must count from 0, but the spec is {spec}. Shift them.")
    elif not np.all(np.abs([*spec.minimum.flat, *spec.maximum.flat]) < _WIDEST_RANGE):
        raise ValueError(f"Float actions need finite bounds, but the spec is {spec}.")
    return spec


def centre_and_half_range(spec: tensor_spec.BoundedTensorSpec) -> tuple[np.ndarray, np.ndarray]:
    """Of float actions, each in the action's shape."""
    low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
    return np.asarray(low / 2 + high / 2), np.asarray(high / 2 - low / 2)


def by_part(values: tf.Tensor, sizes: Sequence[int], fill: Any) -> tf.Tensor:
    """From `[..., sum(sizes)]` to `[..., parts, max(sizes)]`, with `fill` after the short parts."""
    most, outer = max(sizes), _graph.dimensions(values)[:-1]
    if min(sizes) == most:
        return tf.reshape(values, [*outer, len(sizes), most])
    exists = np.arange(most, dtype=np.int64) < np.array(sizes)[:, None]
    places = np.cumsum(exists).reshape(exists.shape) - 1
    return tf.where(exists, tf.gather(values, places, axis=len(outer)), fill)


def logits(outputs: tf.Tensor, spec: tensor_spec.BoundedTensorSpec, outer: Any) -> tf.Tensor:
    """From `[rows, count(spec)]` to `[*outer, *spec.shape, values]`."""
    parts = sizes(spec)
    outputs = by_part(outputs, parts, EXCLUDED) if len(parts) > 1 else outputs
    return tf.reshape(outputs, [*outer, *spec.shape, max(parts)])


def indices(action: tf.Tensor, spec: tensor_spec.BoundedTensorSpec, outer: Any) -> tf.Tensor:
    """Actions as `select` takes them: from 0, and of shape `outer` or `[*outer, parts]`."""
    parts = spec.shape.num_elements()
    from_zero = tf.cast(action, tf.int32) - spec.minimum.astype(np.int32)
    return tf.reshape(from_zero, [*outer, parts] if parts > 1 else outer)


def select(values: tf.Tensor, indices: tf.Tensor, sizes: Sequence[int] = ()) -> tf.Tensor:
    """`values[..., indices]`: from `[..., A]` and `[...]` to `[...]`. `indices` broadcasts."""
    if len(sizes) > 1:
        return tf.reduce_mean(select(by_part(values, sizes, 0.0), indices), axis=-1)
    if values.shape[-1] > _MOST_TO_COMPARE:
        indices = tf.broadcast_to(indices, tf.shape(values)[:-1])
        flat = tf.reshape(tf.cast(indices, tf.int32), [-1])
        places = tf.range(tf.size(flat)) * values.shape[-1] + flat
        return tf.reshape(
            tf.gather_nd(tf.reshape(values, [-1]), places[:, None]), tf.shape(indices)
        )
    chosen = tf.equal(tf.expand_dims(tf.cast(indices, tf.int32), -1), tf.range(values.shape[-1]))
    return tf.reduce_sum(tf.where(chosen, values, 0.0), axis=-1)


def best(values: tf.Tensor, mask: tf.Tensor | None, sizes: Sequence[int] = ()) -> tf.Tensor:
    """The index of the highest value among the actions that `mask` allows."""
    if mask is not None:
        values = tf.where(tf.cast(mask, tf.bool), values, values.dtype.min)
    if len(sizes) > 1:
        values = by_part(values, sizes, values.dtype.min)
    return tf.argmax(values, axis=-1, output_type=tf.int32)


def highest(values: tf.Tensor, mask: tf.Tensor | None, sizes: Sequence[int] = ()) -> tf.Tensor:
    """The highest value among the actions that `mask` allows, or 0 if it allows none."""
    if len(sizes) > 1:
        legal = None if mask is None else by_part(tf.cast(mask, tf.bool), sizes, False)
        return tf.reduce_mean(highest(by_part(values, sizes, values.dtype.min), legal), axis=-1)
    if mask is None:
        return tf.reduce_max(values, axis=-1)
    value = tf.reduce_max(tf.where(tf.cast(mask, tf.bool), values, values.dtype.min), axis=-1)
    return tf.where(tf.equal(value, values.dtype.min), 0.0, value)


def mean(values: tf.Tensor, mask: tf.Tensor | None, sizes: Sequence[int]) -> tf.Tensor:
    """The mean value of the actions that `mask` allows, or of all where it allows none."""
    flags = tf.ones([sum(sizes)]) if mask is None else tf.cast(tf.cast(mask, tf.bool), tf.float32)
    weights = by_part(flags + 1e-12, sizes, 0.0)
    weights /= len(sizes) * tf.reduce_sum(weights, -1, keepdims=True)
    return tf.reduce_sum(weights * by_part(values, sizes, 0.0), [-2, -1])


def _single(action_spec: Nest) -> tensor_spec.BoundedTensorSpec:
    spec = tensor_spec.from_spec(action_spec)
    if not isinstance(spec, tensor_spec.BoundedTensorSpec):
        raise ValueError(
            f"The action spec must be one bounded spec, not {action_spec}. An action that mixes "
            "integers and floats needs an on-policy agent, such as PPO. A Run turns any other "
            "into one array."
        )
    return spec
