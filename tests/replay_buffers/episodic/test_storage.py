"""The storage follows the rows held, and rows are found however they were written."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext.replay_buffers import EpisodicReplayBuffer, StatefulEpisodicReplayBuffer
from tfa_ext.replay_buffers._episodic.log import Index


def allocated_rows(buffer):
    return max(len(variable.numpy()) for variable in buffer.variables if variable.shape.rank)


def assert_holds(buffer, written):
    """Each episode that is held has all its rows, in a pass and in windows. Returns their keys."""
    rows = R.to_rows(buffer.gather_all())[0]
    held = {key: list(group) for key, group in itertools.groupby(rows, lambda row: row[:2])}
    assert held == {key: written[key] for key in held}
    assert_windows_follow(buffer.sample(64, 3)[0], written)
    return set(held)


def assert_windows_follow(experience, written):
    for window in R.to_rows(experience):
        rows = written[window[0][:2]][window[0].step :]
        assert window == R.padded(rows, 3)


def test_a_long_episode_pins_no_evicted_rows(tmp_path):
    buffer, written = EpisodicReplayBuffer(R.SPEC, capacity=40), collections.defaultdict(list)
    checkpoint = tf.train.Checkpoint(buffer=buffer)
    for step, column in enumerate(R.columns([[(900, "limit")] + [1] * 999] + [[2, 4]] * 15, 1100)):
        buffer.add_batch(R.to_trajectory(column))
        for row in column:
            written[row[:2]].append(row)
        if step % 97 == 96 or step == 1099:
            held = assert_holds(buffer, written)
            assert len(held) == min(40, len(written))
            assert step > 900 or (0, 0) in held
            # The long episode, the short ones, and a staged chunk.
            assert allocated_rows(buffer) <= 3 * (min(step, 900) + 200 + 1024)
        if step == 500:
            checkpoint.read(checkpoint.write(str(tmp_path / "buffer")))
            assert_holds(buffer, written)
    assert (0, 0) not in held


def test_the_storage_shrinks_when_the_episodes_do():
    buffer = EpisodicReplayBuffer(R.SPEC, capacity=3, thread_safe=False)
    episodes = [R.episode(2 if number else 2000, number=number) for number in range(7)]
    for rows in episodes:
        buffer.add_sequence(R.to_trajectory(rows))
    assert allocated_rows(buffer) < 64
    assert list(R.to_rows(buffer.gather_all())[0]) == [
        row for rows in episodes[-3:] for row in rows
    ]


@pytest.mark.quick
@pytest.mark.parametrize("max_frames", [None, 150])
def test_writers_in_no_order_are_read_without_walking_their_episodes(max_frames, monkeypatch):
    monkeypatch.delattr(Index, "_follow_links")
    buffer = EpisodicReplayBuffer(R.SPEC, capacity=9, max_frames=max_frames)
    writers = [StatefulEpisodicReplayBuffer(buffer, 1) for _ in range(3)]
    streams = [R.stream([17, 3, 9], env) for env in range(3)]
    written, random = collections.defaultdict(list), np.random.default_rng(0)
    for turn in range(300):
        env = turn % 3 if turn % 60 < 12 else random.integers(3)
        rows = list(itertools.islice(streams[env], random.integers(1, 3)))
        for row in rows:
            written[row[:2]].append(row)
            writers[env].add_batch(R.to_trajectory([row]))
        if turn > 5 and random.random() < 0.6:
            assert_holds(buffer, written)


@pytest.mark.quick
def test_a_compiled_caller_reads_irregular_episodes():
    """This guards `tf.__internal__.get_enclosing_xla_context`."""
    buffer = EpisodicReplayBuffer(R.SPEC, max_frames=40, thread_safe=False)
    written, ids = {(env, 0): R.episode(5, env=env) for env in range(2)}, [-1, -1]
    for start, stop in [(0, 2), (2, 3), (3, 6)]:
        for env in range(2):
            rows = R.to_trajectory(written[env, 0][start:stop])
            ids[env] = buffer.add_sequence(rows, ids[env])
    sample = tf.function(
        lambda: (buffer.sample(64, 3), buffer.sample_packed(4, 13)), jit_compile=True
    )
    (windows, _), (packed, _) = sample()
    assert_windows_follow(windows, written)
    tape = written[0, 0] + written[1, 0]
    for rows in R.to_rows(packed):
        assert list(rows) == (3 * tape)[tape.index(rows[0]) :][:13]
