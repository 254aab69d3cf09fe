"""Tasks for look-ups, tracking and meta-learning, each against a scripted player."""

import gymnasium
import numpy as np
import pytest

from tfa_ext import environments
from tfa_ext.training import Run
from tfa_ext.training._evaluation.recording import Recorder


def play(name, choose, seed=0):
    env = environments.load(name, seed=seed)
    step, total, count = env.reset(), 0.0, 0
    while not step.is_last()[0]:
        step = env.step(np.array([choose(step.observation[0], count)]))
        total, count = total + step.reward[0], count + 1
    return total, count


@pytest.mark.parametrize("seed", range(3))
def test_a_table_solves_the_look_up(seed):
    table = {}
    result = play("LookUp-6", lambda seen, _: table.setdefault(seen[0], seen[1]), seed)
    assert result == (pytest.approx(1), 12)


def test_following_the_ball_solves_the_shell_game():
    cups = [True, False, False]

    def follow(swap, _):
        one, other = [(0, 1), (0, 2), (1, 2)][swap]
        cups[one], cups[other] = cups[other], cups[one]
        return cups.index(True)

    assert play("ShellGame-v0", follow) == (pytest.approx(1), 30)
    assert play("ShellGame-v0", lambda *_: 0)[0] < 0.6


@pytest.mark.parametrize("seed", range(4))
def test_the_active_maze_shows_its_cue_only_behind_the_start(seed):
    sides = []

    def look_back_first(seen, count):
        sides.append(seen[1])
        return 2 if count == 0 else 0 if count < 7 else 1 if sides[1] > 0 else 3

    assert play("ActiveTMaze-5", look_back_first, seed) == (1, 8)
    assert np.flatnonzero(sides).tolist() == [1]


def test_mujoco_shows_positions_or_velocities():
    pytest.importorskip("envpool")
    names = (f"envpool/HalfCheetah-{form}" for form in ("P", "V", "v4"))
    envs = [environments.load(name, 2, seed=0) for name in names]
    for env in envs:
        env.reset()
    positions, velocities, whole = (env.step(np.ones((2, 6), "f")).observation for env in envs)
    assert positions.shape == (2, 8)
    np.testing.assert_array_equal(np.hstack([positions, velocities]), whole)
    with pytest.raises(ValueError, match="HalfCheetah-v4"):
        environments.load("envpool/HalfCheetah-P", exclude_current_positions_from_observation=False)


class Door(gymnasium.Env):
    """One of two doors pays. It shows some noise after the choice, and ends a step later."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right, self.steps = self.np_random.integers(2), 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.steps += 1
        reward = float(self.steps == 1 and action == self.right)
        return self.np_random.random(1, "f"), reward, self.steps == 2, False, {}


def test_attempts_share_a_task_but_not_their_noise():
    env = environments.load(Door, 16, seed=0, attempts=3)
    steps = [env.reset(), *(env.step(np.zeros(16, int)) for _ in range(9))]
    assert [step.step_type[0] for step in steps[:8]] == [0, 1, 1, 1, 1, 1, 2, 0]
    assert [step.discount[0] for step in steps[:7]] == [1, 1, 1, 1, 1, 1, 0]
    assert [step.observation["new_attempt"][0] for step in steps[:7]] == [1, 0, 1, 0, 1, 0, 0]
    paid = [steps[t].reward.tolist() for t in (1, 3, 5, 8)]
    assert paid[0] == paid[1] == paid[2] != paid[3]
    assert (steps[1].observation["observation"] != steps[3].observation["observation"]).all()


def test_attempts_are_refused_where_a_task_cannot_be_repeated():
    with pytest.raises(ValueError, match="attempts.*one environment in Python"):
        environments.load("tf/CartPole-v1", attempts=2)


def test_a_run_learns_from_its_first_attempt_and_scores_each(tmp_path):
    small = {"cell": "min_gru", "rnn_sizes": (8,), "hidden_sizes": (16,), "sequence_length": 127}
    schedule = {"warmup_steps": 200, "updates_per_step": 0.25, "epsilon_steps": 500}
    with Run("recurrent_dqn", Door, attempts=2, verbose=False, **small, **schedule) as run:
        result = run.learn(2000).evaluate(48)
        env = environments.load(Door, 4, attempts=2)
        recorded = Recorder(env, run.policy, 100).record(tmp_path / "played", 6, 0, False)
    first, second = result.attempt_returns
    assert first < 0.75 < 0.95 < second
    assert first + second == pytest.approx(result.mean)
    assert sum(recorded.attempt_returns) == pytest.approx(recorded.mean)


def test_one_sequence_of_actions_reaches_the_bottom_of_the_deep_sea():
    returns = [play("DeepSea-4", lambda _, t, plan=plan: plan >> t & 1)[0] for plan in range(16)]
    assert sorted(returns)[-2:] == pytest.approx([0, 0.99])


@pytest.mark.parametrize("seed", range(3))
def test_only_the_first_action_changes_the_umbrella_chains_return(seed):
    right = play("Umbrella-5", lambda seen, t: 0 if t else int(seen[0]), seed)
    also_right = play("Umbrella-5", lambda seen, t: 1 if t else int(seen[0]), seed)
    wrong = play("Umbrella-5", lambda seen, _: 1 - int(seen[0]), seed)
    assert right == also_right == (wrong[0] + 2, 5)
