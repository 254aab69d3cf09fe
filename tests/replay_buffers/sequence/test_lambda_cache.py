import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext.replay_buffers import EpisodicReplayBuffer, LambdaReturnCache, SequenceReplayBuffer
from tfa_ext.replay_buffers._sequence import cache_entries


class Labeller:
    """An agent whose "return" names its row, and whose error is the row's step."""

    def __init__(self):
        self.states = tf.Variable(0)
        self.most_states = tf.Variable(0)
        self.breaks = tf.Variable(0)

    def train_on_cache(self, cache):
        raise AssertionError("These tests only draw.")

    def compute_returns(self, rows):
        self.states.assign_add(tf.size(rows.reward))
        self.most_states.assign(tf.maximum(self.most_states, tf.size(rows.reward)))
        labels = label(rows.observation)
        broken = (labels[:, 1:] <= labels[:, :-1]) | (labels[:, 1:] > labels[:, :-1] + 100)
        self.breaks.assign_add(tf.reduce_sum(tf.cast(broken, tf.int32)))
        return labels[:, :-1], rows.observation[:, :-1, 2]


def label(observation):
    return tf.tensordot(observation, [1e5, 100, 1], 1)


def build(plans, count, max_length=40, **options):
    buffer, agent = SequenceReplayBuffer(R.SPEC, len(plans), max_length), Labeller()
    sizes = {"cache_size": 4000, "block_size": 8, "batch_size": 1000, "refresh_period": 10}
    cache = LambdaReturnCache(buffer, agent, seed=0, **{**sizes, **options})
    return cache, buffer, agent, R.fill(buffer, plans, count)


def sampled_rows(cache):
    return {row for entry in R.to_rows(cache.sample().experience) for row in entry}


@pytest.mark.parametrize("num_steps", [1, 4])
def test_entries_keep_their_own_returns_and_no_block_crosses_the_write_head(num_steps):
    cache, _, agent, added = build([[5, (3, "limit")], [7, (4, "cut")]], 67, num_steps=num_steps)
    cache.refresh()
    assert int(agent.breaks) == 0
    # The 500 blocks of 9 rows go in 9 chunks of one shape, so four are repeated.
    assert int(agent.states) == (500 + 4) * 9
    assert int(agent.most_states) < 600
    experience, returns, valid = cache.sample()
    np.testing.assert_array_equal(returns, label(experience.observation))
    real = {
        row
        for column, following in zip(added[-40:], added[-39:])
        for row, after in zip(column, following)
        if row.step_type != R.LAST and after.step_type != R.FIRST
    }
    rows = [row for entry in R.to_rows(experience) for row in entry]
    assert [row in real for row in rows] == valid.numpy().ravel().tolist()
    assert len(real & set(rows)) > 0.9 * len(real)
    assert valid.numpy().any(axis=1).all()


@pytest.mark.parametrize("size", [1, 8, 13])
def test_the_compiled_search_counts_as_numpy_does(size):
    ranked, limits = np.sort(np.random.default_rng(0).integers(9, size=size)), np.arange(-1, 10)
    counts = tf.function(cache_entries._count_up_to, jit_compile=True)(ranked, limits)
    np.testing.assert_array_equal(counts, np.searchsorted(ranked, limits, side="right"))


def test_overwritten_cleared_and_restored_rows_are_never_drawn(tmp_path):
    cache, buffer, _, _ = build([[90]], 40)
    with pytest.raises(tf.errors.InvalidArgumentError, match="refresh"):
        cache.sample()
    cache.refresh()
    rows = R.columns([[90]], 80)
    for column in rows[40:70]:
        cache.add_batch(R.to_trajectory(column))
    assert {row.step for row in sampled_rows(cache)} == set(range(30, 39))
    for column in rows[70:]:
        cache.add_batch(R.to_trajectory(column))
    checkpoint = tf.train.Checkpoint(buffer=buffer, cache=cache)
    path = checkpoint.save(tmp_path / "saved")
    for spoil in (lambda: None, lambda: checkpoint.restore(path).assert_consumed(), buffer.clear):
        spoil()
        with pytest.raises(tf.errors.InvalidArgumentError, match="refresh"):
            cache.sample()
        R.fill(buffer, [[90]], 40)
        cache.refresh()
        assert len(sampled_rows(cache)) > 30


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [1, 1, 1, 1, 1]),
        ({"priorities": "proportional"}, [0, 1, 2, 3, 4]),
        ({"priorities": "median", "priority_strength": 0.6}, [0.4, 0.4, 1, 1.6, 1.6]),
        (
            {"priorities": "median", "priority_strength": 0.6, "priority_steps": 60},
            [0.7, 0.7, 1, 1.3, 1.3],
        ),
    ],
)
def test_frequencies(options, weights):
    # Each block holds steps 0 to 4 once, and one boundary row.
    cache, *_ = build([[5]], 36, block_size=6, cache_size=6000, batch_size=6000, **options)
    cache.refresh()
    steps = np.concatenate([cache.sample().experience.observation[:, 0, 2] for _ in range(5)])
    shares = np.bincount(steps.astype(int)) / len(steps)
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.01)


@pytest.mark.parametrize(
    ("unit", "period", "adds"), [("steps", 15, [10, 19, 30]), ("episodes", 4, [9, 15, 23])]
)
def test_the_period_counts_real_steps_or_episodes_once_a_block_is_there(unit, period, adds):
    cache, buffer, *_ = build([[3], [3]], 0, refresh_unit=unit, refresh_period=period)
    due = []
    for count, column in enumerate(R.columns([[3], [3]], 30), 1):
        buffer.add_batch(R.to_trajectory(column))
        if cache.refresh_due():
            due.append(count)
            cache.refresh()
    assert due == adds


@pytest.mark.parametrize(
    "options",
    [
        {"cache_size": 4001},
        {"block_size": 40},
        {"num_steps": 3},
        {"batch_size": 4001},
        {"refresh_period": 41},
        {"refresh_unit": "games"},
        {"priority_strength": 1},
        {"updates_per_refresh": 0},
    ],
)
def test_sizes_that_do_not_fit_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        build([[5]], 0, **options)


def test_an_early_refresh_and_the_wrong_buffer_are_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="9 rows"):
        build([[5]], 8)[0].refresh()
    with pytest.raises(ValueError, match="SequenceReplayBuffer"):
        LambdaReturnCache(EpisodicReplayBuffer(R.SPEC), Labeller())
