import numpy as np
import pytest
from scipy import stats

from tfa_ext._system import _intervals


@pytest.mark.parametrize("count", [2, 3, 4, 10, 100, 10**6])
def test_the_interval_of_a_mean_is_scipys(count):
    values = np.random.default_rng(0).normal(3, 2, count)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose(_intervals.around_mean(values), expected, rtol=1e-5)


@pytest.mark.parametrize("successes", [0, 3, 10])
def test_the_interval_of_a_share_is_scipys(successes):
    expected = stats.binomtest(successes, 10).proportion_ci(method="wilson")
    np.testing.assert_allclose(_intervals.around_share(successes / 10, 10), expected, atol=1e-6)
