"""Packed samples that grow to hold the episodes."""

import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext.replay_buffers import SequenceReplayBuffer


def filled(plan, count=600):
    options = {"episode_ends": "pack", "stride": 15, "sample_shape": (1, 16), "longest_sample": 70}
    buffer = SequenceReplayBuffer(R.SPEC, 2, 400, seed=0, **options)
    R.fill(buffer, [plan, [3]], count)
    return buffer


@pytest.mark.parametrize(
    ("plan", "rows"), [([15], 16), ([3, 16], 32), ([40], 70), ([100], 70), ([1000], 16)]
)
def test_a_sample_is_as_long_as_the_finished_episodes_need(plan, rows):
    buffer = filled(plan)
    assert buffer.sample_shape == (1, rows)
    assert buffer.sample()[0].reward.shape == (1, rows)
    assert buffer.sample(2, 20)[0].reward.shape == (2, 20)


@pytest.mark.quick
def test_graphs_and_datasets_that_were_made_early_grow_too():
    buffer = filled([40], count=20)
    draws = tf.function(buffer.sample), iter(buffer.as_dataset()).get_next
    assert [draw()[0].reward.shape[1] for draw in draws] == [16, 16]
    R.fill(buffer, [[40], [3]], 600)
    assert [draw()[0].reward.shape[1] for draw in draws] == [70, 70]


def test_most_ends_of_episodes_come_with_their_starts():
    buffer, ends, whole = filled([40]), 0, 0
    for sequence in R.to_rows(buffer.sample(500)[0]):
        held = {row[:3] for row in sequence}
        last = [place for place in held if place[2] == 39]
        ends, whole = ends + len(last), whole + np.sum([(*p[:2], 0) in held for p in last])
    assert whole > 0.8 * ends > 0


def test_it_needs_a_shape_to_start_from():
    with pytest.raises(ValueError, match="longest_sample needs a sample_shape"):
        SequenceReplayBuffer(R.SPEC, 2, 400, episode_ends="pack", longest_sample=70)
