"""Held-out data chooses nothing, and teaches nothing."""

import gymnasium
import numpy as np
import tensorflow as tf

from tests.commands import output_of
from tfa_ext import datasets, environments
from tfa_ext.training import Run

PERIODS = ("train", "validation", "test")


class Periods(gymnasium.Env):
    """Shows its period. Validation pays less the longer the run has trained, and the test more."""

    task = environments.Task(held_out={"period": "test"}, validation={"period": "validation"})
    observation_space = gymnasium.spaces.Box(0, 2, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    trained = 0

    def __init__(self, period="train"):
        self.seen = np.float32([PERIODS.index(period)])

    def reset(self, seed=None, options=None):
        return self.seen, {}

    def step(self, action):
        Periods.trained += self.seen[0] == 0
        return self.seen, [0, -1, 1][int(self.seen[0])] * Periods.trained, True, False, {}


def test_the_best_policy_and_a_recording_owe_nothing_to_the_reported_period(tmp_path):
    folder, settings = tmp_path / "run", {"eval_interval": 10, "eval_episodes": 1, "xla": False}
    with Run("dqn", Periods, folder, verbose=False, **settings) as run:
        assert [row.return_mean for row in run.learn(30).evaluations] == [10, 20, 30]
    assert tf.saved_model.load(str(folder / "best_policy")).get_train_step() == 10

    output_of("evaluate", folder, "--trust", "--episodes=2", f"--record={tmp_path}/shown-v0")
    episodes = list(datasets.read(tmp_path / "shown-v0"))
    assert [episode.observation.max() for episode in episodes] == [0, 0]
