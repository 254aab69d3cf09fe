import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from tests import rows as R
from tfa_ext.replay_buffers import PrioritizedSequenceReplayBuffer


def filled(max_length, adds, **options):
    """Two environments whose episodes never end, so that a start's key is its place in time."""
    buffer = PrioritizedSequenceReplayBuffer(R.SPEC, 2, max_length, seed=0, **options)
    R.fill(buffer, [[5000], [5000]], adds)
    return buffer


def probabilities(buffer):
    info = buffer.sample(4000, 2)[1]
    return dict(zip(info.keys.numpy(), info.probabilities.numpy()))


@pytest.mark.quick
def test_frequencies_probabilities_and_weights_follow_the_priorities():
    # Three levels of the tree, and a ring that has wrapped.
    buffer = filled(600, 700, priority_exponent=0.7, importance_exponent=0.5)
    keys = np.arange(200, 1398)
    priorities = np.random.default_rng(0).uniform(0.2, 10, len(keys))
    buffer.update_priorities(keys, priorities)
    expected = priorities**0.7 / np.sum(priorities**0.7)

    experience, info = buffer.sample(100_000, 2)
    drawn = info.keys.numpy() - 200
    env, _, step = experience.observation[:, 0].numpy().T
    np.testing.assert_array_equal(info.keys, 2 * step + env)
    assert scipy.stats.chisquare(np.bincount(drawn), expected * 100_000).pvalue > 1e-3
    np.testing.assert_allclose(info.probabilities, expected[drawn], rtol=1e-4)
    weights = (len(keys) * expected[drawn]) ** -0.5
    np.testing.assert_allclose(info.weights, weights / weights.max(), rtol=1e-4)


def test_new_windows_get_the_highest_priority_and_old_ones_keep_theirs():
    buffer = filled(10, 2, priority_exponent=1)
    tf.function(buffer.update_priorities)(tf.constant([0, 1], tf.int64), [2.0, 6.0])
    buffer.add_batch(R.to_trajectory(R.columns([[9], [9]], 3)[2]))
    assert probabilities(buffer) == pytest.approx({0: 0.1, 1: 0.3, 2: 0.3, 3: 0.3})


@pytest.mark.parametrize("cleared", [False, True])
def test_an_update_for_an_overwritten_key_is_ignored(cleared):
    buffer = filled(4, 4)
    old_keys = list(probabilities(buffer))
    if cleared:
        buffer.clear()
    R.fill(buffer, [[9], [9]], 4)
    buffer.update_priorities(old_keys, np.full(len(old_keys), 100.0) + np.arange(len(old_keys)))
    after = probabilities(buffer)
    assert not set(after) & set(old_keys)
    assert list(after.values()) == pytest.approx([1 / 6] * 6)


def test_bad_priorities_are_refused_and_zero_is_not():
    buffer = filled(4, 2)
    for bad in (np.nan, np.inf, -1.0):
        with pytest.raises(tf.errors.InvalidArgumentError, match="finite and not negative"):
            buffer.update_priorities([0, 1], [5.0, bad])
    with pytest.raises(ValueError, match="one priority for each key"):
        buffer.update_priorities([0, 1], [5.0])
    assert probabilities(buffer) == pytest.approx({0: 0.5, 1: 0.5})
    buffer.update_priorities([0, 1], [0.0, 0.0])
    assert probabilities(buffer) == pytest.approx({0: 0.5, 1: 0.5})


def test_priorities_whose_sum_could_overflow_are_refused_and_lesser_ones_work():
    buffer = filled(100, 51, priority_exponent=1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="priorities.*overflows"):
        buffer.update_priorities(np.arange(100), np.full(100, 1e37))
    buffer.update_priorities(np.arange(100), np.full(100, 8e35))
    R.fill(buffer, [[5000], [5000]], 100)
    assert list(probabilities(buffer).values()) == pytest.approx([1 / 198] * 198, rel=1e-4)


@pytest.mark.parametrize("fills_before_the_update", [False, True])
def test_a_window_drawn_before_its_rows_came_keeps_an_ordinary_priority(fills_before_the_update):
    buffer = PrioritizedSequenceReplayBuffer(R.SPEC, 1, 50, priority_exponent=1, stride=4, seed=0)
    rows = list(map(R.to_trajectory, R.episode(40)))

    def add(start, stop):
        for row in rows[start:stop]:
            buffer.add_batch(row)

    def draw():
        info = buffer.sample(500, 6)[1]
        return dict(zip(info.keys.numpy(), info.probabilities.numpy()))

    add(0, 10)
    assert sorted(draw()) == [0, 4, 8]
    add(10, 14 if fills_before_the_update else 10)
    for _ in range(20):
        buffer.update_priorities([0, 4, 8], [1.0, 1.0, 0.0])
    add(14 if fills_before_the_update else 10, 14)
    shares = draw()
    assert shares[8] == pytest.approx(shares[0], rel=0.1)
    # Now that it was drawn whole, its priority counts.
    buffer.update_priorities([8], [0.0])
    assert 8 not in draw()
