"""Self-play on a game of a user's own."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from tf_agents.trajectories import StepType

from tfa_ext import environments
from tfa_ext.environments._backends import two_players
from tfa_ext.training import Run

SMALL = {"num_envs": 16, "rollout_length": 8, "self_play_interval": 1000, "xla": False}


class Nim(gymnasium.Env):
    """Take one to three sticks, and win with the last. The best move leaves a multiple of four."""

    task = environments.Task(opponents=("random", "best"), held_out={"opponent": "best"})
    observation_space = spaces.Discrete(16)
    action_space = spaces.Discrete(3)

    def __init__(self, opponent="random", starts=(13, 14, 15), second=False, toll=0.0):
        self.opponent, self.starts, self.second, self.toll = opponent, starts, second, toll

    def look(self):
        return self.sticks, {"action_mask": np.arange(3) < self.sticks}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sticks, self.opponent_to_move = self.np_random.choice(self.starts), self.second
        return self.look()

    def step(self, action):
        assert action < self.sticks
        self.sticks -= action + 1
        reward = (-1 if self.opponent_to_move else 1) * (self.sticks == 0) - self.toll
        self.opponent_to_move = not self.opponent_to_move
        if self.sticks and self.opponent_to_move and self.opponent:
            best = self.opponent == "best" and self.sticks % 4
            return self.step((best or self.np_random.integers(min(self.sticks, 3)) + 1) - 1)
        return self.sticks, reward, self.sticks == 0, False, self.look()[1]


def games(limit=None, kind=Nim, **options):
    def load(count, **opponent):
        return environments.load(kind, count, **options, **opponent)

    batch, asked = two_players.open_games(load, [None, "best"], limit, set()), []

    def take_one(time_step, waiting):
        step_type, reward, _, sticks = (field[waiting].tolist() for field in time_step)
        asked.extend(zip(waiting, step_type, reward, sticks))
        return np.zeros(len(waiting), np.int64)

    batch.opponent = take_one
    return batch, asked


def test_a_step_holds_the_reply_and_each_side_sees_its_own_game():
    batch, asked = games(starts=[7], toll=0.25)
    batch.reset()
    steps = [batch.step(np.array([action, 0])) for action in (1, 0, 0, 0, 0)]
    assert [step.observation[0] for step in steps] == [4, 2, 0, 7, 5]
    assert [step.reward[0] for step in steps] == [-0.5, -0.5, -1.5, 0, -0.5]
    assert (steps[2].step_type[0], steps[2].discount[0]) == (StepType.LAST, 0)
    assert asked == [(0, 0, 0, 5), (0, 1, 0.5, 3), (0, 1, 0.5, 1), (0, 0, 0, 6)]
    # The scripted player replies by itself.
    assert steps[0].observation[1] == 4


def test_the_opponent_may_open_and_a_limit_counts_the_agents_moves():
    batch, _ = games(limit=2, starts=[1, 9], second=True)
    for _ in range(5):
        assert batch.reset().observation[0] == 8
    batch, _ = games(limit=2, starts=[15], second=True)
    batch.reset()
    steps = [batch.step(np.zeros(2, np.int64)) for _ in range(3)]
    assert [(s.step_type[0], s.discount[0], s.observation[0]) for s in steps] == [
        (StepType.MID, 1, 12),
        (StepType.LAST, 1, 10),
        (StepType.FIRST, 1, 14),
    ]


def test_a_game_that_is_cut_on_the_opponents_turn_is_refused():
    class Cut(Nim):
        def step(self, action):
            sticks, reward, *_, info = super().step(action)
            return sticks, reward, False, True, info

    batch, _ = games(kind=Cut)
    with pytest.raises(ValueError, match="truncated with the opponent to move"):
        batch.step(np.zeros(2, np.int64))


def test_self_play_alone_finds_the_winning_strategy():
    with Run(
        "pqn", Nim, verbose=False, self_play=1, epsilon=0.2, epsilon_steps=2000, **SMALL
    ) as run:
        assert {env.opponent for env in run._live.components.adapter.bare_env.envs} == {None}
        assert run.learn(15_000).evaluate(20).mean == 1


def test_the_pool_holds_past_policies_repeats_and_resumes(tmp_path):
    def start(folder=None):
        settings = {"self_play": 0.5, "self_play_pool": 2, "rnn_sizes": (4,), **SMALL}
        return Run("pqn", Nim, folder, verbose=False, previous_action_reward=True, **settings)

    def pool(run):
        return np.concatenate(
            [c.numpy().reshape(2, -1) for c in run._live.components.opponents.copies], 1
        )

    with start(tmp_path) as run:
        opponents = [env.opponent for env in run._live.components.adapter.bare_env.envs]
        assert opponents == [None] * 8 + ["random"] * 4 + ["best"] * 4
        first = np.concatenate([np.ravel(variable) for variable in run.policy.variables()])
        assert np.array_equal(pool(run.learn(100))[0][-10:], first[-10:])
        kept = pool(run.learn(2500))
        assert len({row[-10:].tobytes() for row in (*kept, first.astype(kept.dtype))}) == 3
        twin = run._live.components.opponents._player._twin.model_variables
        assert np.concatenate(list(map(np.ravel, twin))).tolist() in kept.tolist()
    with start() as again:
        assert np.array_equal(pool(again.learn(2500)), kept)
    with start(tmp_path) as resumed:
        assert np.array_equal(pool(resumed.learn(2700)), kept)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1", "takes no `opponent`"),
        (lambda opponent: gymnasium.make("CartPole-v1"), "no such attribute"),
    ],
)
def test_a_task_for_one_player_is_refused(env, message):
    with pytest.raises(ValueError, match=message):
        Run("pqn", env, self_play=1)
