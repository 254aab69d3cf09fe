"""The sequence buffers' windows, and their likeness to stock's."""

import collections

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from tf_agents.replay_buffers import tf_uniform_replay_buffer as stock

from tests import rows as R
from tests.replay_buffers.core.test_reading import PLANS
from tfa_ext import shapes
from tfa_ext.replay_buffers import (
    PrioritizedSequenceReplayBuffer,
    SequenceReplayBuffer,
    TFUniformReplayBuffer,
)


def test_every_real_transition_is_equally_likely_to_start_a_window():
    buffer = SequenceReplayBuffer(R.SPEC, 2, 50, seed=0)
    R.fill(buffer, PLANS, 70)
    counts = collections.Counter(window[0] for window in R.to_rows(buffer.sample(8000, 4)[0]))
    assert len(counts) == tf.math.count_nonzero(shapes.valid_mask(buffer.gather_all()))
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_the_pass_keeps_environments_apart_after_wrapping():
    buffer = TFUniformReplayBuffer(R.SPEC, 2, 5)
    added = R.fill(buffer, PLANS, 13)
    seen = [R.to_rows(row) for row, _ in buffer.as_dataset(single_deterministic_pass=True)]
    assert seen == [row for rows in zip(*added[-5:]) for row in rows]


def test_shapes_and_structures_are_those_of_stock():
    ours, theirs = TFUniformReplayBuffer(R.SPEC, 2, 9), stock.TFUniformReplayBuffer(R.SPEC, 2, 9)
    for buffer in (ours, theirs):
        R.fill(buffer, PLANS, 7)

    def layout(nest):
        return tf.nest.map_structure(lambda tensor: (str(tensor.shape), tensor.dtype), nest)

    for sizes in [(None, None), (2, None), (None, 3), (2, 3)]:
        assert ours.as_dataset(*sizes).element_spec == theirs.as_dataset(*sizes).element_spec
        assert layout(ours.get_next(*sizes, False)) == layout(theirs.get_next(*sizes, False))
        passes = [
            list(b.as_dataset(*sizes, single_deterministic_pass=True)) for b in (ours, theirs)
        ]
        tf.nest.map_structure(np.testing.assert_array_equal, *passes)


@pytest.mark.parametrize("cls", [SequenceReplayBuffer, PrioritizedSequenceReplayBuffer])
def test_each_row_of_a_bandit_is_an_episode_of_one_step(cls):
    buffer = cls(R.SPEC, 1, seed=0, jit_compile=False)
    # TF-Agents' bandit environments give FIRST only once.
    rows = [R.Row(0, step, 0, R.LAST if step else R.FIRST, R.LAST, 1.0, 0.0) for step in range(6)]
    for row in rows:
        buffer.add_batch(R.to_trajectory(row))
    assert set(R.to_rows(buffer.sample(200)[0])) == set(rows[:-1])


def test_a_buffer_of_rows_that_start_no_window_does_not_call_itself_empty():
    buffer = SequenceReplayBuffer(R.SPEC, 1, jit_compile=False)
    for _ in range(3):
        buffer.add_batch(R.to_trajectory(R.episode(1)[-1]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds rows.*episode_ends=.*cross"):
        buffer.sample(4, 1)
