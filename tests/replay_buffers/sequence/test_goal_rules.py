"""Relabelled steps end where the task's own rule says, and never read a missing `info`."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tests import toy_envs
from tests.replay_buffers.sequence.test_hindsight import SPEC, reward_for, with_goals
from tfa_ext.replay_buffers import HindsightReplayBuffer
from tfa_ext.training import Run


@pytest.mark.parametrize(
    "rule",
    [
        lambda achieved, desired, info: achieved[:, 2] == desired[:, 2],
        lambda achieved, desired, info: bool(np.linalg.norm((achieved - desired)[..., 2]) < 0.5),
    ],
    ids=["batch", "one goal"],
)
@pytest.mark.parametrize("ended_at_goal", [True, False])
def test_a_step_ends_at_its_new_goal_or_for_its_old_other_reason(rule, ended_at_goal):
    buffer = HindsightReplayBuffer(
        SPEC, 1, 9, compute_reward=reward_for, compute_terminated=rule, strategy="episode", seed=0
    )
    old_goal = 3 if ended_at_goal else -1
    for step in R.episode(3):
        row = with_goals([step])
        row.observation["desired_goal"][:] = old_goal
        buffer.add_batch(row)
    rows, _ = buffer.sample(400, 2)
    reached, goal = (rows.observation[key].numpy()[:, 1, 2] for key in SPEC.observation)
    fell = (reached == 3) & (not ended_at_goal)
    np.testing.assert_array_equal(rows.discount[:, 0] == 0, (reached == goal) | fell)
    assert len(set(zip(reached, goal))) >= 12


def test_a_buffer_refuses_a_read_of_info_and_a_default_that_gives_other_rewards():
    with pytest.raises(ValueError, match=r"reads info\['cost'\]"):
        HindsightReplayBuffer(SPEC, 1, compute_reward=lambda a, _, info: a[:, 0] - info["cost"])
    buffer = HindsightReplayBuffer(
        SPEC, 1, compute_reward=lambda a, _, i: a[:, 0] - i.get("cost", 0)
    )
    for step in R.episode(3):
        buffer.add_batch(with_goals([step]))
    with pytest.raises((ValueError, tf.errors.OpError), match=r"reads info\['cost'\]"):
        buffer.sample(50, 2)


class Costly(gymnasium.Wrapper):
    def __init__(self, key):
        super().__init__(toy_envs.Reach())
        self.key = key

    def compute_reward(self, achieved, desired, info):
        return self.env.compute_reward(achieved, desired, info) - (info or {}).get(self.key, 0)


def test_a_run_refuses_once_the_environment_gives_an_entry_that_is_looked_for():
    def step(key):
        run = Run("ddpg", lambda: Costly(key), her=True, buffer_size=100, hidden_sizes=(4,))
        env = run._live.components.adapter.env
        env.reset()
        return env.step(np.zeros((1, 3), np.float32))

    assert step("never given").is_mid()
    with pytest.raises(ValueError, match=r"reads info\['is_success'\]"):
        step("is_success")
