"""Where an episode breaks, for tensors and NumPy alike."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tfa_ext.shapes._padding import FIRST, LAST, MID, episode_breaks

PAIRS = list(itertools.product((FIRST, MID, LAST), repeat=2))
AFTER_BOUNDARY = [(LAST, FIRST), (LAST, MID), (LAST, LAST)]


@pytest.mark.parametrize("convert", [np.array, tf.constant])
@pytest.mark.parametrize("true_end", [None, False, True])
def test_an_episode_breaks_after_a_boundary_row_and_before_a_first_row(convert, true_end):
    step_type, following = map(convert, zip(*PAIRS))
    ends = None if true_end is None else convert([true_end] * len(PAIRS))
    breaks = episode_breaks(step_type, following, ends)
    assert type(breaks) is type(step_type)
    cut_off = [] if true_end else [(FIRST, FIRST), (MID, FIRST)]
    assert list(itertools.compress(PAIRS, np.asarray(breaks))) == cut_off + AFTER_BOUNDARY
