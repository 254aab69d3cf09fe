"""The maths of the recurrent agents' values, as pure functions. `docs/learner.md` has the formula.

Values are in units of reward. Where there is an axis `K` for the discounts, it comes first.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext import returns
from tfa_ext._tf import _actions, _graph

# A head that is exact, as that of a constant reward soon is, must not silence the others.
_LEAST_LOSS = 1e-3
_LONGEST_HORIZON = 1000
# With none a lander fears to land, and with all of it a long head's values swell.
_CORRECTION = 0.5


def state_values(
    online: tf.Tensor,
    slow: tf.Tensor,
    mask: tf.Tensor | None,
    is_last: tf.Tensor,
    sizes: Sequence[int],
) -> tf.Tensor:
    """Double Q-learning's `[K, B, T]` values of states, from two networks' `[K, B, T, A]`.

    No step starts from an episode's final observation, so nothing corrects its values, and their
    maximum would be that of their errors. There the mean over the legal actions takes its place.
    `is_last` marks the rows that lead to such an observation.
    """
    best = _actions.select(slow, _actions.best(online, mask, sizes), sizes)
    is_final = tf.pad(is_last[:, :-1], [[0, 0], [1, 0]])
    return tf.where(is_final, _actions.mean(slow, mask, sizes), best)


def whole_returns(
    rows: Trajectory,
    valid: tf.Tensor,
    values: tf.Tensor,
    gammas: Sequence[float] | np.ndarray,
    lambda_: float | None,
    n_step: int | None = None,
    regrets: tf.Tensor | None = None,
    tolerance: float | tf.Tensor = np.inf,
) -> tf.Tensor:
    """`[K, B, T]` λ-returns, or n-step ones, of `[B, T]` rows under each discount.

    `values` are those of the rows' own states. A return stops before a row that is not `valid`.
    `regrets` are what the rows' actions lost against the policy's. A λ-return gets those of later
    rows back (Harutyunyan et al., 2016). Without, it is Peng's, and pays for them. Errors in the
    regrets can feed on themselves, so the trace fades at one beyond `tolerance`.
    """
    discounts = np.array(gammas, np.float32)[:, None, None] * rows.discount
    rewards = rows.reward * tf.ones_like(discounts)
    # The last row is valid only as a true end, where what follows counts for nothing.
    next_values = _graph.of_next_row(values)
    if n_step:
        each = zip(*(tf.unstack(part, len(gammas)) for part in (rewards, discounts, next_values)))
        return tf.stack([returns.n_step_returns(r, d, v, n_step, valid) for r, d, v in each])
    goes_on = _graph.of_next_row(tf.cast(valid, tf.float32))
    lambdas = lambda_ * goes_on
    if regrets is not None:
        lost = _graph.of_next_row(tf.where(valid, regrets, 0.0))
        lambdas *= tf.exp(-tf.abs(lost) / tolerance)
        rewards += discounts * lambdas * lost
    return returns.lambda_returns(rewards, discounts, next_values, lambdas)


def corrections(values: tf.Tensor, gammas: np.ndarray, typical_reward: tf.Tensor) -> tf.Tensor:
    """The `[K, B, T]` shares of their regrets that DQN's returns get back, at states' `values`.

    A state whose value promises a typical reward in every step has no loss left to make up for.
    More would lift it above any real return, and cost a balancing policy its margin of safety.
    """
    promised = values * (1 - gammas)[:, None, None] / typical_reward
    return _CORRECTION * tf.clip_by_value(1 - promised, 0, 1)


def damped(values: tf.Tensor, shares: np.ndarray) -> tf.Tensor:
    """`[K, ..., A]` values, whose differences between actions are multiplied by `[K]` shares."""
    mean = tf.reduce_mean(values, axis=-1, keepdims=True)
    return mean + shares.reshape([-1] + [1] * (values.shape.rank - 1)) * (values - mean)


def scales(squares: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Each discount's root mean square. One with no return yet borrows the largest, or has 1."""
    found = tf.cast(tf.sqrt(tf.math.divide_no_nan(squares, counts)), tf.float32)
    largest = tf.reduce_max(found)
    return tf.where(found > 0, found, tf.where(largest > 0, largest, 1.0))


def by_horizon(gammas: Sequence[float]) -> np.ndarray:
    """`[K]` weights with a sum of 1, each inverse to its discount's horizon."""
    weights = np.maximum(1 - np.array(gammas, np.float32), 1 / _LONGEST_HORIZON)
    return weights / weights.sum()


def balanced(typical_losses: tf.Tensor, other_weights: np.ndarray) -> tf.Tensor:
    """`[K]` weights under which each discount's loss counts alike.

    The weighted sum is as large as under `other_weights`. The two losses share an optimiser, and
    Adam would scale the steps of a smaller one down.
    """
    losses = typical_losses + _LEAST_LOSS
    return tf.reduce_mean(other_weights * losses) / losses


def best_discount(counts: tf.Tensor, sums: tf.Tensor, squares: tf.Tensor) -> tf.Tensor:
    """The index of the discount that is to act, from `[K]` totals over episodes' returns.

    The safest has the highest mean less two standard errors, so a lucky few do not make it. But
    that favours whichever has acted most, and a long discount is the last to learn. So a longer
    one than the safest needs only the higher mean.
    """
    means = tf.math.divide_no_nan(sums, counts)
    variance = tf.math.divide_no_nan(tf.reduce_sum(squares - sums * means), tf.reduce_sum(counts))
    bounds = means - 2 * tf.sqrt(tf.math.divide_no_nan(tf.maximum(variance, 0), counts))
    safest = _last_highest(bounds, counts > 0)
    return _last_highest(means, (counts > 0) & (tf.range(counts.shape[0]) >= safest))


def _last_highest(values: tf.Tensor, is_allowed: tf.Tensor) -> tf.Tensor:
    """The last index wins a tie, and also where none is allowed."""
    values = tf.where(is_allowed, tf.cast(values, tf.float32), tf.float32.min)
    best = tf.reduce_max(values)
    is_tied = values >= best - 1e-5 * tf.abs(best)
    return tf.reduce_max(tf.where(is_tied, tf.range(values.shape[0]), 0))


def shrunk_rows(kernel: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """Each row's root mean square falls by `step`, and stops at 0: the group lasso's step."""
    sizes = tf.sqrt(tf.reduce_mean(kernel * kernel, axis=1, keepdims=True) + 1e-20)
    return kernel * tf.maximum(1 - step / sizes, 0)
