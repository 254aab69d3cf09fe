"""Returns and value transforms: pure functions on batch-major `[B, T]` tensors.

Throughout, `discounts[t]` is gamma times the environment's discount (0 at a true end), and
`next_values[t]` is the value of the observation that step `t` led to.
"""

from typing import Any

import tensorflow as tf
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext.shapes import _batching, _padding

__all__ = [
    "bounded_lambda_returns",
    "generalized_advantages",
    "inverse_rescale_value",
    "lambda_returns",
    "median_lambda_returns",
    "n_step_returns",
    "n_step_transitions",
    "rescale_value",
]


_MEDIAN_LAMBDAS = 21
_BISECTIONS = 7


@_graph.no_autograph
def lambda_returns(
    rewards: types.TensorOrArray,
    discounts: types.TensorOrArray,
    next_values: types.TensorOrArray,
    lambda_: types.TensorOrArray,
) -> tf.Tensor:
    """The λ-return of each step. The last step bootstraps.

    `G[t] = rewards[t] + discounts[t] * ((1 - λ[t]) * next_values[t] + λ[t] * G[t + 1])`

    Args:
      rewards: `[B, T]`.
      discounts: `[B, T]`, gamma times the environment's discount, so 0 at a true end.
      next_values: `[B, T]`, the value of the observation that each step led to.
      lambda_: A scalar or `[B, T]`. Make it 0 at a step after which the return must not go on: at a
        time limit or, for Watkins' return, before an action that is not greedy.

    Returns:
      The returns, `[B, T]`.
    """
    rewards, discounts, next_values, lambda_ = _floats(rewards, discounts, next_values, lambda_)
    length = tf.shape(rewards)[-1]
    lambda_ *= tf.cast(tf.range(length) < length - 1, rewards.dtype)
    own = rewards + discounts * (1 - lambda_) * next_values
    return _accumulate(own, tf.broadcast_to(discounts * lambda_, tf.shape(own)))


@_graph.no_autograph
def median_lambda_returns(
    rewards: types.TensorOrArray,
    discounts: types.TensorOrArray,
    next_values: types.TensorOrArray,
    traces: Any = 1.0,
) -> tf.Tensor:
    """Each step's median return over λ = 0, 1/20, ..., 1.

    Args:
      rewards: `[B, T]`.
      discounts: `[B, T]`, gamma times the environment's discount, so 0 at a true end.
      next_values: `[B, T]`, the value of the observation that each step led to.
      traces: A scalar or `[B, T]` that multiplies λ. Make it 0 where the return must not go on.

    Returns:
      The returns, `[B, T]`.
    """
    rewards, traces = _floats(rewards, traces)
    lambdas = tf.range(_MEDIAN_LAMBDAS, dtype=rewards.dtype)[:, None, None] / (_MEDIAN_LAMBDAS - 1)
    candidates = lambda_returns(rewards, discounts, next_values, lambdas * traces)
    # Counting needs no sort, which XLA is slow at, and no NthElement, which it and GPUs lack.
    at_most = tf.reduce_sum(tf.cast(candidates[:, None] <= candidates, tf.int32), axis=0)
    median = tf.reduce_min(
        tf.where(at_most > _MEDIAN_LAMBDAS // 2, candidates, candidates.dtype.max), axis=0
    )
    return tf.where(tf.math.is_nan(candidates[-1]), candidates[-1], median)


@_graph.no_autograph
def bounded_lambda_returns(
    rewards: types.TensorOrArray,
    discounts: types.TensorOrArray,
    next_values: types.TensorOrArray,
    values: types.TensorOrArray,
    max_error: float = 0.025,
    traces: Any = 1.0,
    valid: types.TensorOrArray | None = None,
) -> tf.Tensor:
    """The returns for each sequence's largest λ within `max_error`, or else for λ = 0.

    λ is found to within 1/128, by bisection.

    Args:
      rewards: `[B, T]`.
      discounts: `[B, T]`, gamma times the environment's discount, so 0 at a true end.
      next_values: `[B, T]`, the value of the observation that each step led to.
      values: `[B, T]`, each step's own value.
      max_error: The highest mean of `(G - values) ** 2` over a sequence.
      traces: A scalar or `[B, T]` that multiplies λ. Make it 0 where the return must not go on.
      valid: Bool `[B, T]`, the real transitions. By default, all steps.

    Returns:
      The returns, `[B, T]`.
    """
    rewards, values, traces = _floats(rewards, values, traces)
    weights = tf.ones_like(rewards) if valid is None else tf.cast(valid, rewards.dtype)
    allowed = max_error * tf.reduce_sum(weights, axis=1, keepdims=True)

    def raised(lambda_: tf.Tensor, step: Any) -> tf.Tensor:
        higher = tf.minimum(lambda_ + step, 1)
        errors = lambda_returns(rewards, discounts, next_values, higher * traces) - values
        fits = tf.reduce_sum(weights * errors**2, axis=1, keepdims=True) <= allowed
        return tf.where(fits, higher, lambda_)

    steps = tf.constant([0.5**halvings for halvings in range(_BISECTIONS + 1)], rewards.dtype)
    lambda_ = tf.foldl(raised, steps, tf.zeros_like(allowed))
    return lambda_returns(rewards, discounts, next_values, lambda_ * traces)


def generalized_advantages(
    rewards: types.TensorOrArray,
    discounts: types.TensorOrArray,
    values: types.TensorOrArray,
    next_values: types.TensorOrArray,
    lambda_: types.TensorOrArray,
) -> tf.Tensor:
    """GAE: each step's λ-return less its value.

    Args:
      rewards: `[B, T]`.
      discounts: `[B, T]`, gamma times the environment's discount, so 0 at a true end.
      values: `[B, T]`, each step's own value.
      next_values: `[B, T]`, the value of the observation that each step led to.
      lambda_: A scalar or `[B, T]`. Make it 0 at a step after which the return must not go on: at a
        time limit or, for Watkins' return, before an action that is not greedy.

    Returns:
      The advantages, `[B, T]`.
    """
    returns, values = _floats(lambda_returns(rewards, discounts, next_values, lambda_), values)
    return returns - values


def n_step_returns(
    rewards: types.TensorOrArray,
    discounts: types.TensorOrArray,
    next_values: types.TensorOrArray,
    n: int,
    valid: types.TensorOrArray | None = None,
) -> tf.Tensor:
    """The n-step return of each step.

    `G[t] = rewards[t] + discounts[t] * (G[t + 1] or next_values[t])`: a return bootstraps
    after `n` steps, at the last step, and before a step that is not `valid`.

    Args:
      rewards: `[B, T]`.
      discounts: `[B, T]`, gamma times the environment's discount, so 0 at a true end.
      next_values: `[B, T]`, the value of the observation that each step led to.
      n: The rewards in a return.
      valid: Bool `[B, T]`, the real transitions. By default, all steps.

    Returns:
      The returns, `[B, T]`.

    Raises:
      ValueError: If `n` is below 1.
    """
    if n < 1:
        raise ValueError(f"n must be at least 1, not {n}.")
    rewards = tf.convert_to_tensor(rewards)
    valid = tf.ones_like(rewards, tf.bool) if valid is None else tf.convert_to_tensor(valid)
    continues = _graph.of_next_row(valid)
    returns = rewards + discounts * tf.convert_to_tensor(next_values, rewards.dtype)
    for _ in range(n - 1):
        returns = rewards + discounts * tf.where(
            continues, _graph.of_next_row(returns), next_values
        )
    return returns


@_graph.no_autograph
def n_step_transitions(experience: Trajectory, gamma: float) -> Trajectory:
    """Folds `[B, n + 1]` windows into `[B, 2]`, on which a one-step agent learns n steps.

    The fold stops at an episode's end, so a time limit bootstraps from its own final
    observation. Only a window's first action is trained on. So draw the windows with
    `episode_ends='pad'`, or the last actions of each episode never come first.

    Args:
      experience: `[B, n + 1, ...]` windows, with scalar rewards and discounts.
      gamma: The discount. Give the agent the same, and leave its `n_step_update` at 1.

    Returns:
      A `[B, 2, ...]` trajectory. Row 0 has the summed reward and the remaining discount, and
      row 1 the observation to bootstrap from. Where a window's first row is not a real transition,
      row 0 is a boundary row.

    Raises:
      ValueError: If `experience` is not `[B, T]` with T of at least 2.
    """
    shape = tf.convert_to_tensor(experience.step_type).shape
    if shape.rank != 2 or shape[1] in (0, 1):
        raise ValueError(
            f"n_step_transitions needs [B, n + 1] windows with n >= 1, but got {shape}. Sample "
            "with a batch size and num_steps=n + 1."
        )
    step_type = tf.convert_to_tensor(experience.step_type)
    breaks = tf.cast(_padding.episode_breaks(step_type[:, :-1], step_type[:, 1:]), tf.int32)
    breaks_before = tf.cumsum(tf.pad(breaks, [[0, 0], [1, 0]]), axis=1)
    used = _batching.valid_before_last(experience) & (breaks_before < 1)
    steps = tf.maximum(tf.reduce_sum(tf.cast(used, tf.int32), axis=1), 1)

    decay = tf.where(used, gamma * experience.discount, 1.0)
    weights = tf.where(used, tf.math.cumprod(decay, axis=1, exclusive=True), 0.0)
    reward = tf.reduce_sum(weights * experience.reward, axis=1)
    # The agent multiplies by gamma once more.
    discount = tf.gather(weights * experience.discount, steps - 1, batch_dims=1)
    next_step_type = tf.gather(experience.next_step_type, steps - 1, batch_dims=1)

    ends = tf.stack([tf.zeros_like(steps), steps], axis=1)
    pair = tf.nest.map_structure(lambda field: tf.gather(field, ends, batch_dims=1), experience)
    pair = pair._replace(
        reward=tf.stack([reward, pair.reward[:, 1]], axis=1),
        discount=tf.stack([discount, pair.discount[:, 1]], axis=1),
        next_step_type=tf.stack([next_step_type, pair.next_step_type[:, 1]], axis=1),
    )
    return _padding.as_boundary_rows(pair, ~used[:, :1] & [True, False])


def rescale_value(value: types.TensorOrArray, epsilon: float = 1e-3) -> tf.Tensor:
    """R2D2's `h(x) = sign(x) * (sqrt(|x| + 1) - 1) + epsilon * x`.

    Args:
      value: Floats of any shape.
      epsilon: The slope that keeps the function invertible.

    Returns:
      `h(value)`, of the same shape.
    """
    value = tf.convert_to_tensor(value)
    return value / (tf.sqrt(tf.abs(value) + 1) + 1) + epsilon * value


def inverse_rescale_value(value: types.TensorOrArray, epsilon: float = 1e-3) -> tf.Tensor:
    """The inverse of `rescale_value`.

    Args:
      value: Floats of any shape.
      epsilon: The slope that keeps the function invertible.

    Returns:
      The `x` with `h(x) = value`, of the same shape.
    """
    value = tf.convert_to_tensor(value)
    # With s = sqrt(|x| + 1) - 1, |h| = epsilon * s**2 + slope * s. This root of the
    # quadratic subtracts nothing; the textbook one loses four digits in float32.
    slope = 1 + 2 * epsilon
    root = 2 * value / (slope + tf.sqrt(slope**2 + 4 * epsilon * tf.abs(value)))
    return root * (tf.abs(root) + 2)


def _floats(first: Any, *others: Any) -> list[tf.Tensor]:
    """Tensors of `first`'s dtype, or of float32 if that is no float."""
    first = tf.convert_to_tensor(first)
    dtype = first.dtype if first.dtype.is_floating else tf.float32
    return [
        tf.cast(tf.convert_to_tensor(value, dtype_hint=dtype), dtype) for value in (first, *others)
    ]


def _accumulate(own: tf.Tensor, carried: tf.Tensor) -> tf.Tensor:
    """Solves `G[t] = own[t] + carried[t] * G[t + 1]` on the last axis, in log T passes."""
    shape = own.shape

    def double(reach: tf.Tensor, own: tf.Tensor, carried: tf.Tensor) -> Any:
        # `carried` is 0 wherever the roll wraps around.
        own += carried * tf.roll(own, -reach, -1)
        carried *= tf.roll(carried, -reach, -1)
        return 2 * reach, tf.ensure_shape(own, shape), tf.ensure_shape(carried, shape)

    start = tf.constant(1), own, tf.ensure_shape(carried, shape)
    return tf.while_loop(lambda reach, *_: reach < tf.shape(own)[-1], double, start)[1]
