"""A task with late rewards: tfa-train --env=benchmarks.late_reward:LateReward"""

from typing import Any

import gymnasium
import numpy as np

CHOICES, LENGTH = 4, 100


class LateReward(gymnasium.Env):
    """The first four actions should each match a cue, and the hundredth step pays for them.

    The score so far is shown, so the task needs no memory. The best return is 1, and chance has 0.
    """

    observation_space = gymnasium.spaces.MultiDiscrete([2, LENGTH + 1, CHOICES + 1])
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._step = self._matches = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._matches += self._step < CHOICES and action == self._cue
        self._step += 1
        ended = self._step == LENGTH
        return self._observe(), ended * (2 * self._matches / CHOICES - 1), ended, False, {}

    def _observe(self) -> np.ndarray:
        self._cue = self.np_random.integers(2)
        return np.array([self._cue, self._step, self._matches])
