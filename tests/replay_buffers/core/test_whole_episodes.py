"""`add_episodes` and `episodes`, against lists of rows."""

import functools

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from tests import rows as R
from tfa_ext import replay_buffers as rb
from tfa_ext.replay_buffers._core import episodes as whole

KINDS = {
    "ring": lambda: rb.PrioritizedSequenceReplayBuffer(R.SPEC, 2, 200, stride=2),
    "growing": lambda: rb.EpisodicReplayBuffer(R.SPEC, 6),
    "fixed": lambda: rb.EpisodicReplayBuffer(R.SPEC, 50, max_frames=30, thread_safe=False),
}
ENDS = st.sampled_from(["terminal", "limit", "cut", "no_boundary"])
PLANS = st.lists(st.tuples(st.integers(2, 7), ENDS), max_size=9)


@functools.cache
def shared(kind):
    return KINDS[kind]()


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(whole, "_BYTES_AT_ONCE", 800)


def closed(rows):
    if rows[-1].true_end:
        return [*rows, rows[-1].as_padding()._replace(discount=1.0)]
    return [*rows[:-2], rows[-2]._replace(next_step_type=R.LAST), rows[-1].as_padding()]


def held(buffer):
    return [list(R.to_rows(episode)) for episode in buffer.episodes()]


@pytest.mark.parametrize("kind", KINDS)
@hypothesis.given(st.lists(PLANS, min_size=1, max_size=3))
def test_episodes_come_back_in_order_and_windows_stay_inside_them(kind, calls):
    buffer, model = shared(kind), []
    buffer.clear()
    for plan in calls:
        new = [R.episode(*item, number=len(model) + at) for at, item in enumerate(plan)]
        assert buffer.add_episodes(map(R.to_trajectory, new)) == len(new)
        model += map(closed, new)
        model = model[-6:] if kind == "growing" else model
    while kind == "fixed" and sum(map(len, model)) > 30:
        del model[0]
    assert held(buffer) == model
    if model:
        by_start = {
            (rows[at][:3]): rows[at + 1][:3] for rows in model for at in range(len(rows) - 1)
        }
        for first, second in R.to_rows(buffer.sample(64, 2)[0]):
            assert by_start[first[:3]] == second[:3]
            assert kind != "ring" or first.step % 2 == 0


@pytest.mark.parametrize(
    "kind", [pytest.param("ring", marks=pytest.mark.quick), "growing", "fixed"]
)
def test_episodes_mix_with_rows_from_a_driver(kind):
    buffer, columns = shared(kind), R.columns([[2], [5]], 9)
    buffer.clear()
    given = R.episode(3, "limit", env=7)
    for step, column in enumerate(columns):
        if step == 3:
            assert held(buffer) == [R.episode(2)]
            if kind == "ring":
                with pytest.raises(ValueError, match="1 of .* in the middle .* end_running=True"):
                    buffer.add_episodes([R.to_trajectory(given)])
            buffer.add_episodes([R.to_trajectory(given)], end_running=kind == "ring")
        buffer.add_batch(R.to_trajectory(column))
    long = closed(R.episode(5, env=1)[:3]) if kind == "ring" else R.episode(5, env=1)
    assert held(buffer) == [R.episode(2), long, given, *(R.episode(2, number=n) for n in (1, 2))]
    for first, second in R.to_rows(buffer.sample(64, 2)[0]):
        assert second[:3] == (*first[:2], first.step + 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_reader_that_is_overtaken_says_so(kind):
    buffer, episode = shared(kind), R.to_trajectory(R.episode(6))
    buffer.clear()
    buffer.add_episodes([episode] * 60)
    reader = buffer.episodes()
    next(reader)
    buffer.add_episodes([episode] * 60)
    with pytest.raises(RuntimeError, match="overwritten"):
        list(reader)


@pytest.mark.parametrize("kind", ["ring", "fixed"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows._replace(observation=np.ones((4, 2))), r"`observation`.*4, 2.*4, 3"),
        (lambda rows: rows._replace(action=rows.reward / 2), "`action`"),
        (lambda rows: R.to_trajectory(R.episode(3)[1:]), "FIRST in row 0"),
        (lambda rows: R.to_trajectory([R.episode(3)]), "no batch"),
        (lambda rows: R.to_trajectory(R.episode(200)), "201 rows.*Raise max_"),
    ],
)
def test_a_bad_episode_is_named_and_those_before_it_stay(kind, change, message):
    buffer, good = shared(kind), R.to_trajectory(R.episode(3))
    buffer.clear()
    with pytest.raises(ValueError, match=f"Episode 1 .*{message}"):
        buffer.add_episodes([good, change(good), good])
    assert held(buffer) == [R.episode(3)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_is_written_as_it_comes(kind):
    buffer = shared(kind)
    buffer.clear()

    def stream():
        for number in range(40):
            yield R.to_trajectory(R.episode(3, number=number))
        assert held(buffer)[-1][0].episode > 30

    assert buffer.add_episodes(stream()) == 40


def test_rows_that_are_no_trajectories_have_no_episodes():
    buffer = rb.TFUniformReplayBuffer(tf.TensorSpec([]), 1)
    for call in (buffer.episodes, lambda: buffer.add_episodes([])):
        with pytest.raises(TypeError, match="not a Trajectory"):
            call()


def test_stacks_stay_within_their_frames_when_environments_are_evened_out():
    spec = R.SPEC._replace(policy_info=tf.TensorSpec([3, 2], tf.uint8))
    buffer = rb.SequenceReplayBuffer(spec, 2, 90, frame_stacks={"policy_info": 3})
    frames = np.arange(2 * 92, dtype=np.uint8).reshape(-1, 2)
    stacks = np.stack([frames[:-2], frames[1:-1], frames[2:]], axis=1)
    buffer.add_episodes([R.to_trajectory(R.episode(89))._replace(policy_info=stacks)] * 3)
    np.testing.assert_array_equal([each.policy_info for each in buffer.episodes()], [stacks])
