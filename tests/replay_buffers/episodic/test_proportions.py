"""How often each episode is drawn."""

import numpy as np
import pytest
import scipy.stats

from tests import rows as R
from tfa_ext.replay_buffers import EpisodicReplayBuffer


@pytest.mark.parametrize(
    ("num_steps", "pad_windows", "weights"),
    [(None, True, [1, 1, 1]), (3, True, [1, 3, 8]), (3, False, [0, 4, 9])],
)
def test_episodes_are_drawn_in_the_stated_proportions(num_steps, pad_windows, weights):
    buffer = EpisodicReplayBuffer(R.SPEC, 2000, seed=0, pad_windows=pad_windows)
    R.fill(buffer, [[1, 3, 8]], 15 * 40)
    counts = np.bincount(buffer.sample(6000, num_steps)[1].ids, minlength=120)
    expected = np.tile(weights, 40) * 6000 / (40 * sum(weights))
    assert not counts[expected == 0].any()
    assert scipy.stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3
