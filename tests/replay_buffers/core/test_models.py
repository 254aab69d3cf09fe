"""The buffers against plain-Python models, over random histories of adds, reads and clears."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests import rows as R
from tfa_ext import replay_buffers, shapes

ENVS, WINDOW, DRAWS = 2, 3, 600
PLAN = st.lists(
    st.tuples(st.integers(1, 5), st.sampled_from(["terminal", "limit", "cut", "no_boundary"])),
    min_size=1,
    max_size=4,
)
PLANS = st.lists(PLAN, min_size=ENVS, max_size=ENVS)
BURSTS = st.lists(st.tuples(st.integers(0, 14), st.booleans()), min_size=1, max_size=5)


@functools.cache
def sequence_buffer(kind, **options):
    buffer = kind(R.SPEC, ENVS, max_length=9, seed=0, **options)
    return buffer, tf.function(buffer.add_batch)


def model_windows(history, max_length, episode_ends, stride):
    windows = set()
    for rows in zip(*history):
        rows = rows[-max_length:]
        for start, row in enumerate(rows):
            window = rows[start : start + WINDOW]
            inside = [other for other in window if other.episode == row.episode]
            closed = len(inside) < len(window)
            if row.step % stride:
                continue
            is_transition = len(inside) > 1 or (closed and row.true_end)
            if episode_ends == "pack":
                windows.update([R.padded(window, WINDOW)] * is_transition)
            elif episode_ends == "pad" and is_transition:
                windows.add(R.padded(inside, WINDOW))
            elif episode_ends == "cross":
                windows.update([window] * (len(window) == WINDOW))
            elif len(inside) + (closed and inside[-1].true_end) >= WINDOW:
                windows.add(R.padded(inside, WINDOW))
    return windows


@pytest.mark.parametrize(
    ("kind", "episode_ends", "stride", "thread_safe"),
    [
        pytest.param(replay_buffers.SequenceReplayBuffer, "pad", 1, True, marks=pytest.mark.quick),
        (replay_buffers.SequenceReplayBuffer, "pad", 2, True),
        (replay_buffers.SequenceReplayBuffer, "skip", 1, False),
        (replay_buffers.SequenceReplayBuffer, "skip", 2, True),
        (replay_buffers.SequenceReplayBuffer, "cross", 1, True),
        (replay_buffers.SequenceReplayBuffer, "cross", 3, False),
        (replay_buffers.PrioritizedSequenceReplayBuffer, "pack", 1, False),
        (replay_buffers.PrioritizedSequenceReplayBuffer, "pack", 2, False),
        (replay_buffers.PrioritizedSequenceReplayBuffer, "pad", 1, True),
        (replay_buffers.PrioritizedSequenceReplayBuffer, "pad", 2, False),
    ],
)
@given(plans=PLANS, bursts=BURSTS)
def test_sequence_buffer_draws_exactly_the_permitted_windows(
    kind, episode_ends, stride, thread_safe, plans, bursts
):
    buffer, add_in_graph = sequence_buffer(
        kind, episode_ends=episode_ends, stride=stride, thread_safe=thread_safe
    )
    buffer.clear()
    future, history = iter(R.columns(plans, 70)), []
    for count, in_graph in bursts:
        for _ in range(count):
            history.append(next(future))
            (add_in_graph if in_graph else buffer.add_batch)(R.to_trajectory(history[-1]))
        expected = model_windows(history, 9, episode_ends, stride)
        assert bool(buffer.can_sample(WINDOW)) == bool(expected)
        assert buffer.num_frames() == ENVS * min(len(history), 9)
        if expected:
            experience, info = buffer.sample(DRAWS, WINDOW)
            assert set(R.to_rows(experience)) == expected
            np.testing.assert_allclose(info.probabilities, 1 / len(expected), rtol=1e-5)
            assert R.to_rows(buffer.gather_all()) == tuple(zip(*history[-9:]))


class EpisodeModel:
    """Keeps running episodes, and the newest finished ones that fit beside them."""

    def __init__(self, capacity, max_frames):
        self.capacity, self.max_frames = capacity, max_frames or np.inf
        self.running, self.finished = {}, []
        self.next_id = self.position = 0

    def add(self, rows):
        # Episodes that end on the same step leave together when max_frames is reached.
        ended = [self.running.get(row.env) for row in rows if row.step_type == R.FIRST]
        for episode in filter(None, ended):
            episode["floor"] = min(other["first"] for other in filter(None, ended))
        for row in rows:
            if row.step_type == R.FIRST:
                if row.env in self.running:
                    self.finished.append(self.running[row.env])
                self.running[row.env] = {"id": self.next_id, "first": self.position, "rows": []}
                self.next_id += 1
            self.running[row.env]["rows"].append(row)
            self.position += 1
        while len(self.finished) + len(self.running) > self.capacity or any(
            episode["floor"] < self.position - self.max_frames for episode in self.finished
        ):
            self.finished.pop(0)
        return [self.running[row.env]["id"] for row in rows]

    def readable(self, completed_only):
        """id -> rows, in order of id."""
        found = {}
        for episode in self.finished + list(self.running.values()):
            last, closed = episode["rows"][-1], episode in self.finished
            complete = last.step_type == R.LAST or (closed and last.next_step_type == R.LAST)
            if complete or not completed_only:
                found[episode["id"]] = episode["rows"]
        return dict(sorted(found.items()))

    def frames(self):
        return sum(len(rows) for rows in self.readable(False).values())


_BUFFERS = {}


def fresh_episodic_buffer(directory, **options):
    """Tracing is slow, so examples share a buffer and restore it to its empty state."""
    key = tuple(sorted(options.items()))
    if key not in _BUFFERS:
        buffer = replay_buffers.EpisodicReplayBuffer(R.SPEC, seed=0, **options)
        checkpoint = tf.train.Checkpoint(buffer=buffer)
        path = checkpoint.write(str(directory.mktemp("empty") / "buffer"))
        _BUFFERS[key] = buffer, tf.function(buffer.add_batch), checkpoint, path
    buffer, add_in_graph, checkpoint, path = _BUFFERS[key]
    checkpoint.read(path).assert_consumed()
    return buffer, add_in_graph


def check_packed(buffer, expected):
    """Every row is drawn, beside its neighbours, and only real transitions count as such."""
    experience, info = buffer.sample_packed(DRAWS, WINDOW)
    valid, pairs = shapes.valid_mask(experience).numpy(), set()
    for rows, ids, mask in zip(R.to_rows(experience), info.ids.numpy(), valid):
        for row, following, id_ in itertools.compress(zip(rows, rows[1:], ids), mask):
            pairs.add((id_, row, None if row.true_end else following[:3]))
    assert pairs == {
        (id_, row, None if row.true_end else rows[step + 1][:3])
        for id_, rows in expected.items()
        for step, row in enumerate(rows[: transitions(rows)])
    }


def transitions(rows):
    return len(rows) - 1 + rows[-1].true_end


def check_episodes(buffer, model, completed_only, episode_ends=None):
    expected = model.readable(completed_only)
    assert buffer.num_frames() == model.frames()
    assert bool(buffer.can_sample()) == bool(expected)
    if not expected:
        return
    assert R.to_rows(buffer.gather_all())[0] == tuple(
        row for rows in expected.values() for row in rows
    )
    experience, info = buffer.sample(DRAWS // 3)
    longest = max(len(rows) for rows in expected.values())
    assert set(zip(info.ids.numpy(), R.to_rows(experience))) == {
        (id_, R.padded(rows, longest)) for id_, rows in expected.items()
    }
    windows = {
        (id_, R.padded(rows[start:], WINDOW))
        for id_, rows in expected.items()
        for start in range(
            transitions(rows)
            if episode_ends
            else max(transitions(rows) + 2 - WINDOW, len(rows) > 1)
        )
    }
    assert bool(buffer.can_sample(WINDOW)) == bool(windows)
    if windows:
        experience, info = buffer.sample(DRAWS, WINDOW)
        assert set(zip(info.ids.numpy(), R.to_rows(experience))) == windows
        if episode_ends:
            check_packed(buffer, expected)


@pytest.mark.parametrize(
    ("with_ids", "completed_only", "max_frames", "thread_safe", "episode_ends"),
    [
        pytest.param(False, False, None, True, None, marks=pytest.mark.quick),
        (False, True, 16, True, None),
        (False, False, 16, False, None),
        (True, True, None, True, None),
        (True, False, 16, True, None),
        pytest.param(False, False, None, True, "pad", marks=pytest.mark.quick),
        (True, True, 16, True, "pad"),
    ],
)
@given(plans=PLANS, bursts=BURSTS)
def test_episodic_buffer_holds_exactly_the_newest_episodes(
    tmp_path_factory, with_ids, completed_only, max_frames, thread_safe, episode_ends, plans, bursts
):
    buffer, add_in_graph = fresh_episodic_buffer(
        tmp_path_factory,
        capacity=5,
        pad_windows=True,
        completed_only=completed_only,
        max_frames=max_frames,
        thread_safe=thread_safe,
        episode_ends=episode_ends,
    )
    model, future = EpisodeModel(5, max_frames), iter(R.columns(plans, 70))
    ids = buffer.create_episode_ids(ENVS)
    for count, in_graph in bursts:
        for _ in range(count):
            column = next(future)
            add = add_in_graph if in_graph else buffer.add_batch
            ids = add(R.to_trajectory(column), ids if with_ids else None)
            assert list(ids.numpy()) == model.add(column)
        check_episodes(buffer, model, completed_only, episode_ends)


@given(plans=PLANS, turns=st.lists(st.sampled_from([(0,), (1,), (0, 1), (1, 0), ()]), max_size=40))
def test_writers_may_take_turns_in_any_order(tmp_path_factory, plans, turns):
    buffer, _ = fresh_episodic_buffer(tmp_path_factory, capacity=50, pad_windows=True)
    model, ids = EpisodeModel(50, None), np.full(ENVS, -1)
    streams = [R.stream(plan, env) for env, plan in enumerate(plans)]
    for envs in map(list, [(0, 1), *turns]):
        if not envs:
            check_episodes(buffer, model, completed_only=False)
            continue
        rows = [next(streams[env]) for env in envs]
        ids[envs] = buffer.add_batch(R.to_trajectory(rows), ids[envs])
        assert list(ids[envs]) == model.add(rows)
    expected = model.readable(completed_only=False).values()
    assert R.to_rows(buffer.gather_all())[0] == tuple(row for rows in expected for row in rows)
    assert buffer.num_frames() == model.frames()
