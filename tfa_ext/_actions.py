"""Reads action specs, and picks values by action."""

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext._graph import Nest

_WIDEST_RANGE = 1e30
# For few actions, a comparison has a cheaper gradient than a gather.
_MOST_TO_COMPARE = 64


def count(action_spec: Nest) -> int:
    """The number of actions of a spec that is one bounded integer."""
    spec = _single(action_spec)
    if not spec.dtype.is_integer or spec.shape.num_elements() != 1:
        raise ValueError(
            f"Discrete actions must be one integer, of shape () or (1,), but the spec is {spec}. "
            "For float actions use a SAC agent, and number several integers as one."
        )
    return int(np.max(spec.maximum)) - int(np.min(spec.minimum)) + 1


def for_actor(action_spec: Nest) -> tensor_spec.BoundedTensorSpec:
    """Checks for one integer that counts from 0, or floats within finite bounds."""
    spec = _single(action_spec)
    if spec.dtype.is_integer:
        if count(spec) != np.max(spec.maximum) + 1:
            raise ValueError(f"Actions must count from 0, but the spec is {spec}. Shift them.")
    elif not np.all(np.abs([*spec.minimum.flat, *spec.maximum.flat]) < _WIDEST_RANGE):
        raise ValueError(f"Float actions need finite bounds, but the spec is {spec}.")
    return spec


def centre_and_half_range(spec: tensor_spec.BoundedTensorSpec) -> tuple[np.ndarray, np.ndarray]:
    """Of float actions, each in the action's shape."""
    low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
    return np.asarray(low / 2 + high / 2), np.asarray(high / 2 - low / 2)


def select(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`values[..., indices]`: from `[..., A]` and `[...]` to `[...]`. `indices` broadcasts."""
    if values.shape[-1] > _MOST_TO_COMPARE:
        indices = tf.broadcast_to(indices, tf.shape(values)[:-1])
        flat = tf.reshape(tf.cast(indices, tf.int32), [-1])
        places = tf.range(tf.size(flat)) * values.shape[-1] + flat
        return tf.reshape(
            tf.gather_nd(tf.reshape(values, [-1]), places[:, None]), tf.shape(indices)
        )
    chosen = tf.equal(tf.expand_dims(tf.cast(indices, tf.int32), -1), tf.range(values.shape[-1]))
    return tf.reduce_sum(tf.where(chosen, values, 0.0), axis=-1)


def best(values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """The index of the highest value among the actions that `mask` allows."""
    if mask is not None:
        values = tf.where(tf.cast(mask, tf.bool), values, values.dtype.min)
    return tf.argmax(values, axis=-1, output_type=tf.int32)


def highest(values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """The highest value among the actions that `mask` allows, or 0 if it allows none."""
    if mask is None:
        return tf.reduce_max(values, axis=-1)
    value = tf.reduce_max(tf.where(tf.cast(mask, tf.bool), values, values.dtype.min), axis=-1)
    return tf.where(tf.equal(value, values.dtype.min), 0.0, value)


def _single(action_spec: Nest) -> tensor_spec.BoundedTensorSpec:
    spec = tensor_spec.from_spec(action_spec)
    if not isinstance(spec, tensor_spec.BoundedTensorSpec):
        raise ValueError(
            f"The action spec must be one bounded spec, not {action_spec}. Wrap the environment "
            "so that its action is one array."
        )
    return spec
