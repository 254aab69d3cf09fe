"""Behaviour cloning: a loss that keeps a policy near the actions in its data.

Without it, an agent that learns from a fixed dataset comes to prefer the actions that the data
never tried, since nothing corrects their values.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.typing import types
from tf_agents.utils import common

from tfa_ext._tf import _actions

Cloning = float | Callable[[Any], tf.Tensor]
"""The loss's weight, or a function from the batch size to one for each sequence."""


def checked(cloning: Cloning) -> Cloning:
    if not callable(cloning) and not 0 <= cloning < np.inf:
        raise ValueError(f"cloning must be a finite number of at least 0, not {cloning}.")
    return cloning


def weighted(cloning: Cloning, losses: tf.Tensor) -> tf.Tensor:
    """Of `[B, ...]` losses."""
    if not callable(cloning):
        return cloning * losses
    weights = cloning(tf.shape(losses, tf.int64)[0])
    return losses * tf.reshape(weights, [-1] + [1] * (losses.shape.rank - 1))


def conservative(
    values: tf.Tensor, mask: tf.Tensor | None, chosen: tf.Tensor, sizes: Sequence[int]
) -> tf.Tensor:
    """The cross-entropy of `[..., A]` values as logits, which is also conservative Q's penalty."""
    if mask is not None:
        values = tf.where(tf.cast(mask, tf.bool), values, _actions.EXCLUDED)
    if len(sizes) == 1:
        return -_actions.select(tf.nn.log_softmax(values), chosen)
    by_part = tf.nn.log_softmax(_actions.by_part(values, sizes, _actions.EXCLUDED))
    return -tf.reduce_mean(_actions.select(by_part, chosen), axis=-1)


def of_actor(proposed: Any, taken: tf.Tensor, spec: types.TensorSpec) -> tf.Tensor:
    """For an actor's distribution, or its actions. Scale it by the values' size, as TD3+BC does.

    Floats get the mean square in halves of their range, as an action on a bound has no density.
    """
    if spec.dtype.is_integer:
        return -common.log_probability(proposed, taken, spec)
    proposed = proposed if tf.is_tensor(proposed) else proposed.mode()
    _, half_range = _actions.centre_and_half_range(spec)
    squares = tf.square(tf.cast(proposed - taken, tf.float32) / half_range.astype(np.float32))
    return tf.reduce_mean(squares, list(range(-spec.shape.rank, 0)))
