import numpy as np
import pytest
import tensorflow as tf

from tfa_ext import returns


def naive(rewards, discounts, next_values, lambdas):
    lambdas, result = np.broadcast_to(lambdas, rewards.shape), np.zeros_like(rewards)
    for row in range(len(rewards)):
        following = next_values[row, -1]
        for t in reversed(range(rewards.shape[1])):
            value = next_values[row, t]
            mixed = value + lambdas[row, t] * (following - value)
            following = result[row, t] = rewards[row, t] + discounts[row, t] * mixed
    return result


def steps(length, rows=4):
    rng = np.random.default_rng(length)
    rewards, next_values = rng.normal(size=(2, rows, length))
    discounts, traces = rng.random((2, rows, length)) > 0.15
    return rewards, 0.9 * discounts, next_values, traces.astype(float)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("lambda_", "expected"),
    [
        (0, [190, 260, 20]),
        (1, [17.2, 8, 20]),
        (0.8, [88.048, 58.4, 20]),
        ([[0, 0.8, 0.8]], [190, 58.4, 20]),
    ],
    ids=["one step", "Monte Carlo", "Peng", "Watkins"],
)
def test_the_worked_case(lambda_, expected):
    result = returns.lambda_returns([[10, -10, 20]], [[0.9, 0.9, 0]], [[200, 300, 400]], lambda_)
    np.testing.assert_allclose(result[0], expected, rtol=1e-5)


@pytest.mark.parametrize("length", [1, 2, 3, 8, 9, 37])
def test_fixed_and_median_lambda_match_a_naive_loop(length):
    *data, traces = steps(length)
    np.testing.assert_allclose(returns.lambda_returns(*data, 0.7), naive(*data, 0.7))
    unknown_sizes = tf.function(
        returns.lambda_returns, [tf.TensorSpec([None, None], "float64")] * 4
    )
    np.testing.assert_allclose(unknown_sizes(*data, 0.7 * traces), naive(*data, 0.7 * traces))
    median = np.median([naive(*data, k / 20 * traces) for k in range(21)], axis=0)
    np.testing.assert_allclose(returns.median_lambda_returns(*data, traces), median)


def test_bounded_lambda_is_the_largest_that_fits_for_each_sequence():
    rewards, discounts = np.ones((3, 12)) * [[0.01], [0.1], [1]], np.full((3, 12), 0.9)
    zeros, valid = np.zeros((3, 12)), np.tile(np.arange(12) < 9, (3, 1))
    candidates = np.array([naive(rewards, discounts, zeros, k / 128) for k in range(129)])
    fits = (candidates[..., :9] ** 2).mean(-1) <= 0.025
    chosen = np.maximum(fits.sum(0) - 1, 0)
    assert chosen[0] == 128 > chosen[1] > 0 == chosen[2]
    result = returns.bounded_lambda_returns(rewards, discounts, zeros, zeros, valid=valid)
    np.testing.assert_allclose(result, candidates[chosen, range(3)])
