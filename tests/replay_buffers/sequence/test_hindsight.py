"""Hindsight replay against a plain-Python model. A row's achieved goal says which row it is."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given

from tests import rows as R
from tests.replay_buffers.core.test_models import BURSTS, ENVS, PLANS, WINDOW, model_windows
from tfa_ext.replay_buffers import HindsightReplayBuffer
from tfa_ext.replay_buffers._sequence.hindsight import PrioritizedHindsightReplayBuffer

POINT = tf.TensorSpec([3])
SPEC = R.SPEC._replace(observation={"achieved_goal": POINT, "desired_goal": POINT})
REAL_GOAL = (-1, -1, -1)


def reward_for(achieved, desired, info=None):
    return 100.0 + 10 * np.asarray(achieved)[..., 2] + np.asarray(desired)[..., 2]


def with_goals(rows):
    trajectory = R.to_trajectory(rows)
    seen = trajectory.observation
    return trajectory._replace(observation={"achieved_goal": seen, "desired_goal": 0 * seen - 1})


def windows_and_goals(experience):
    goals = experience.observation["desired_goal"].numpy()
    assert (goals == goals[:, :1]).all()
    rows = R.to_rows(experience._replace(observation=experience.observation["achieved_goal"]))
    return set(zip(rows, map(tuple, goals[:, 0])))


def model(history, strategy):
    stored = [row for column in history[-9:] for row in column]
    expected = set()
    for window in model_windows(history, 9, "pad", 1):
        expected.add((window, REAL_GOAL))
        episode = [row for row in stored if row[:2] == window[0][:2]]
        if any(row.next_step_type == R.LAST and row.step == episode[-1].step for row in window):
            continue
        future = [row for row in episode if row.step > window[0].step]
        for goal in {"future": future, "final": episode[-1:], "episode": episode}[strategy]:
            relabelled = tuple(
                row._replace(reward=reward_for((0, 0, row.step + 1), goal[:3]))
                if row.step < episode[-1].step
                else row
                for row in window
            )
            expected.add((relabelled, goal[:3]))
    return expected


@functools.cache
def buffer_for(kind, strategy):
    return kind(SPEC, ENVS, 9, compute_reward=reward_for, strategy=strategy, seed=0)


@pytest.mark.parametrize(
    ("kind", "strategy"),
    [
        pytest.param(HindsightReplayBuffer, "future", marks=pytest.mark.quick),
        (HindsightReplayBuffer, "episode"),
        (PrioritizedHindsightReplayBuffer, "final"),
    ],
)
@given(plans=PLANS, bursts=BURSTS)
def test_goals_are_exactly_those_stored_in_the_same_episode(kind, strategy, plans, bursts):
    buffer = buffer_for(kind, strategy)
    buffer.clear()
    future, history = iter(R.columns(plans, 70)), []
    for count, _ in bursts:
        for _ in range(count):
            history.append(next(future))
            buffer.add_batch(with_goals(history[-1]))
        if expected := model(history, strategy):
            assert windows_and_goals(buffer.sample(1500, WINDOW)[0]) == expected
            assert (buffer.gather_all().observation["desired_goal"].numpy() == -1).all()


def test_k_sets_the_share_and_a_restored_buffer_finds_its_episodes(tmp_path):
    saved, restored = (
        HindsightReplayBuffer(SPEC, 1, 20, compute_reward=reward_for, goals_per_real=3, seed=0)
        for _ in range(2)
    )
    for buffer, plan in ((saved, [4]), (restored, [2])):
        for column in R.columns([plan], 25):
            buffer.add_batch(with_goals(column))
        buffer.sample(1)
    path = tf.train.Checkpoint(buffer=saved).save(tmp_path / "buffer")
    tf.train.Checkpoint(buffer=restored).restore(path).assert_consumed()
    rows, _ = next(iter(restored.as_dataset(4000)))
    achieved, desired = (rows.observation[key].numpy() for key in sorted(rows.observation))
    new = desired[:, 0] >= 0
    assert new.mean() == pytest.approx(0.75, abs=0.03)
    assert (desired[new, 1] == achieved[new, 1]).all()
    assert set(desired[new, 2] - achieved[new, 2]) == {1, 2, 3, 4}


def test_the_previous_reward_follows_the_new_goal():
    def wrap(rows, previous):
        return rows._replace(
            observation={"observation": rows.observation, "previous_reward": previous}
        )

    buffer = HindsightReplayBuffer(
        wrap(SPEC, tf.TensorSpec([])), 1, 20, compute_reward=reward_for, goals_per_real=np.inf
    )
    for row in R.episode(3):
        buffer.add_batch(wrap(with_goals(row), np.float32(row.step > 0)))
    rows, _ = buffer.sample(20, 2)
    previous = rows.observation["previous_reward"].numpy()
    np.testing.assert_array_equal(previous[:, 1], rows.reward[:, 0])
    np.testing.assert_array_equal(previous[:, 0] == 0, rows.step_type[:, 0] == R.FIRST)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (R.SPEC, {}, "dict with one array `achieved_goal`"),
        (SPEC, {"strategy": "past"}, "strategy must be"),
        (SPEC, {"episode_ends": "cross"}, "one episode"),
        (SPEC, {"compute_reward": lambda a, b, _: np.linalg.norm(a - b)}, "take a batch"),
    ],
)
def test_what_cannot_be_relabelled_is_refused(spec, options, message):
    with pytest.raises(ValueError, match=message):
        HindsightReplayBuffer(spec, 1, **{"compute_reward": reward_for, **options})
