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


# A float on its bound has no density, so it counts as lying this far out from the centre.
_NEAR_BOUND = 0.99
# Of a discrete action's even share, and in deviations of a float.
_RAREST, _FURTHEST = 0.02, 3.0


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
    values: tf.Tensor,
    mask: tf.Tensor | None,
    chosen: tf.Tensor,
    sizes: Sequence[int],
    spares_best: bool,
) -> tf.Tensor:
    """The cross-entropy of `[..., A]` values as logits, which is also conservative Q's penalty.

    Returns bootstrap from the highest value, so a push on it adds up over the horizon. In units of
    a return's scale, that leads to values that no rewards allow, and `spares_best` prevents it.
    Values in units of reward need the push, or their TD errors keep an untried action on top.
    """
    if mask is not None:
        values = tf.where(tf.cast(mask, tf.bool), values, _actions.EXCLUDED)
    if len(sizes) > 1:
        values = _actions.by_part(values, sizes, _actions.EXCLUDED)
    if spares_best:
        is_best = tf.one_hot(tf.argmax(values, axis=-1), values.shape[-1], True, False)
        values = tf.where(is_best, tf.stop_gradient(values), values)
    losses = -_actions.select(tf.nn.log_softmax(values), chosen)
    return tf.reduce_mean(losses, axis=-1) if len(sizes) > 1 else losses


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


def of_distribution(proposed: Any, taken: tf.Tensor, spec: types.TensorSpec) -> tf.Tensor:
    """As `of_actor`, but floats also learn how widely the actions spread."""
    losses = of_actor(proposed, taken, spec)
    if spec.dtype.is_integer:
        return losses
    spread = tf.math.log(proposed.input_distribution.scale) + _deviations(proposed, taken) ** 2 / 2
    return 10 * losses + 0.1 * tf.reduce_mean(spread, list(range(-spec.shape.rank, 0)))


def is_plausible(proposed: Any, action: tf.Tensor, spec: types.TensorSpec) -> tf.Tensor:
    """Whether an actor that `of_distribution` has taught would take such an action at times."""
    if spec.dtype.is_integer:
        least = spec.shape.num_elements() * np.log(_RAREST) - _actions.most_entropy(spec)
        return common.log_probability(proposed, action, spec) > least
    is_near = tf.abs(_deviations(proposed, action)) < _FURTHEST
    return tf.reduce_all(is_near, list(range(-spec.shape.rank, 0)))


def _deviations(squashed: Any, action: tf.Tensor) -> tf.Tensor:
    """How far floats lie from the mode before they are squashed. Only the spread has a gradient."""
    given, usual = (
        (part - squashed.action_means) / squashed.action_magnitudes
        for part in (action, tf.stop_gradient(squashed.mode()))
    )
    given, usual = (
        tf.atanh(tf.clip_by_value(x, -_NEAR_BOUND, _NEAR_BOUND)) for x in (given, usual)
    )
    return (given - usual) / squashed.input_distribution.scale
