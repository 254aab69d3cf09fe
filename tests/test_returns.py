import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import rows as R
from tfa_ext import returns

pytestmark = pytest.mark.quick


@given(seed=st.integers(0, 999), n=st.integers(1, 8), length=st.integers(1, 7))
def test_n_step_returns_match_a_naive_loop(seed, n, length):
    rng = np.random.default_rng(seed)
    rewards, next_values = rng.normal(size=(2, 3, length))
    discounts, valid = rng.choice([0, 0.9, 0.9], (3, length)), rng.random((3, length)) < 0.8
    result = returns.n_step_returns(rewards, discounts, next_values, n, valid).numpy()
    for b, start in np.ndindex(3, length):
        total, weight, t = 0.0, 1.0, start
        while True:
            total, weight = total + weight * rewards[b, t], weight * discounts[b, t]
            if t + 1 in (start + n, length) or not valid[b, t + 1]:
                break
            t += 1
        assert result[b, start] == pytest.approx(total + weight * next_values[b, t])


@pytest.mark.parametrize("gamma", [1.0, 0.5])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("actions", "end", "steps", "bootstraps"),
    [(2, "limit", 2, 1), (2, "terminal", 2, 0), (9, "terminal", 3, 1), (3, "cut", 2, 1)],
)
def test_folded_windows_stop_at_the_episodes_end(actions, end, steps, bootstraps, padded, gamma):
    rows = R.episode(actions, end)
    window = R.padded(rows, 4) if padded else (rows + R.episode(5, number=1))[:4]
    ((first, second),) = R.to_rows(returns.n_step_transitions(R.to_trajectory([window]), gamma))
    assert first.reward == sum(gamma**t for t in range(steps))
    assert gamma * first.discount == bootstraps * gamma**steps
    assert (first[:3], second[:3]) == (rows[0][:3], rows[steps][:3])


@pytest.mark.parametrize("end", ["terminal", "cut"])
def test_a_window_that_opens_on_no_transition_folds_into_a_boundary_row(end):
    window = R.episode(2, end)[-1:] + R.episode(5)[:3]
    assert returns.n_step_transitions(R.to_trajectory([window]), 0.9).is_boundary()[0, 0]


def test_value_rescaling_matches_the_paper_and_inverts_in_float32():
    values = np.array([-1e5, -30, -1e-4, 0, 1e-4, 0.5, 1e3])
    expected = np.sign(values) * (np.sqrt(np.abs(values) + 1) - 1) + 1e-3 * values
    rescaled = returns.rescale_value(values.astype(np.float32))
    np.testing.assert_allclose(rescaled, expected, rtol=1e-5)
    np.testing.assert_allclose(returns.inverse_rescale_value(rescaled), values, rtol=1e-5)
