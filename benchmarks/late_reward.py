"""A task with late rewards: tfa-train --env=benchmarks.late_reward:LateReward"""

from typing import Any

import gymnasium

CUES, DELAY, LENGTH = 8, 10, 100


class LateReward(gymnasium.Env):
    """Each action should repeat its step's cue, and is paid ten steps later.

    Nothing shows what is owed, so only the reward itself carries the credit back. The best return
    is 90, and chance has an eighth of that.
    """

    observation_space = action_space = gymnasium.spaces.Discrete(CUES)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._cues, self._owed = self.np_random.integers(CUES, size=LENGTH + 1), [0.0] * DELAY
        return self._cues[0], {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        step = len(self._owed) - DELAY
        self._owed.append(float(action == self._cues[step]))
        return self._cues[step + 1], self._owed[step], False, step + 1 == LENGTH, {}
