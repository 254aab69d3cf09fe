"""Returns and value transforms: pure functions on batch-major `[B, T]` tensors.

Throughout, `discounts[t]` is gamma times the environment's discount (0 at a true end), and
`next_values[t]` is the value of the observation that step `t` led to.
"""

from typing import Any

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext import _graph, shapes

__all__ = [
    "inverse_rescale_value",
    "n_step_returns",
    "n_step_transitions",
    "rescale_value",
]


def n_step_returns(
    rewards: Any, discounts: Any, next_values: Any, n: int, valid: Any = None
) -> tf.Tensor:
    """The n-step return of each step, `[B, T]`.

    `G[t] = rewards[t] + discounts[t] * (G[t + 1] or next_values[t])`: a return bootstraps
    after `n` steps, at the last step, and before a step that is not `valid`.
    """
    if n < 1:
        raise ValueError(f"n must be at least 1, not {n}.")
    rewards = tf.convert_to_tensor(rewards)
    valid = tf.ones_like(rewards, tf.bool) if valid is None else tf.convert_to_tensor(valid)
    continues = _next_step(valid)
    returns = rewards + discounts * tf.convert_to_tensor(next_values, rewards.dtype)
    for _ in range(n - 1):
        returns = rewards + discounts * tf.where(continues, _next_step(returns), next_values)
    return returns


@_graph.no_autograph
def n_step_transitions(experience: Trajectory, gamma: float) -> Trajectory:
    """Folds `[B, n + 1]` windows into `[B, 2]`, on which a one-step agent learns n steps.

    The fold stops at an episode's end, so a time limit bootstraps from its own final
    observation. Give the agent the same `gamma` and leave its `n_step_update` at 1.
    """
    shape = tf.convert_to_tensor(experience.step_type).shape
    if shape.rank != 2 or shape[1] in (0, 1):
        raise ValueError(
            f"n_step_transitions needs [B, n + 1] windows with n >= 1, but got {shape}. Sample "
            "with a batch size and num_steps=n + 1."
        )
    valid = tf.cast(shapes.valid_mask(experience), tf.int32)
    # A window that opens on a boundary row stays one, for the agent to ignore.
    stopped = tf.cumsum(1 - valid, axis=1) > 0
    ended = tf.cumsum(tf.cast(experience.is_last(), tf.int32), axis=1, exclusive=True) > 0
    used = ~(stopped | ended)
    steps = tf.maximum(tf.reduce_sum(tf.cast(used, tf.int32), axis=1), 1)

    decay = tf.where(used, gamma * experience.discount, 1.0)
    weights = tf.where(used, tf.math.cumprod(decay, axis=1, exclusive=True), 0.0)
    reward = tf.reduce_sum(weights * experience.reward, axis=1)
    # The agent multiplies by gamma once more.
    discount = tf.gather(weights * experience.discount, steps - 1, batch_dims=1)
    next_step_type = tf.gather(experience.next_step_type, steps - 1, batch_dims=1)

    ends = tf.stack([tf.zeros_like(steps), steps], axis=1)
    pair = tf.nest.map_structure(lambda field: tf.gather(field, ends, batch_dims=1), experience)
    return pair._replace(
        reward=tf.stack([reward, pair.reward[:, 1]], axis=1),
        discount=tf.stack([discount, pair.discount[:, 1]], axis=1),
        next_step_type=tf.stack([next_step_type, pair.next_step_type[:, 1]], axis=1),
    )


def rescale_value(value: Any, epsilon: float = 1e-3) -> tf.Tensor:
    """R2D2's `h(x) = sign(x) * (sqrt(|x| + 1) - 1) + epsilon * x`."""
    value = tf.convert_to_tensor(value)
    return value / (tf.sqrt(tf.abs(value) + 1) + 1) + epsilon * value


def inverse_rescale_value(value: Any, epsilon: float = 1e-3) -> tf.Tensor:
    """The inverse of `rescale_value`."""
    value = tf.convert_to_tensor(value)
    # With s = sqrt(|x| + 1) - 1, |h| = epsilon * s**2 + slope * s. This root of the
    # quadratic subtracts nothing; the textbook one loses four digits in float32.
    slope = 1 + 2 * epsilon
    root = 2 * value / (slope + tf.sqrt(slope**2 + 4 * epsilon * tf.abs(value)))
    return root * (tf.abs(root) + 2)


def _next_step(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([values[:, 1:], tf.zeros_like(values[:, :1])], axis=1)
