"""A task that random actions cannot solve."""

from typing import Any

import gym
import numpy as np

from tfa_ext.environments._tasks.memory import checked_length


class DeepSea(gym.Env):
    """bsuite's deep sea (Osband et al., 2020). It shows the row and the column of a diver.

    Each step goes one row down, and to the left or the right. Only `length` steps to the right pay
    1, and each costs `0.01 / length`, so the best return is 0.99. `layout` seeds which action
    leads to the right in each cell.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, length: int = 20, layout: int = 0) -> None:
        self._length = checked_length(length)
        self._right = np.random.default_rng(layout).integers(2, size=(length, length))
        self.observation_space = gym.spaces.MultiDiscrete([length + 1] * 2)

    def reset(self, *, seed: int | None = None, **_: Any) -> np.ndarray:
        self._row = self._column = 0
        return np.zeros(2, np.int64)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        goes_right = bool(action == self._right[self._row, self._column])
        self._row, self._column = self._row + 1, max(self._column + (1 if goes_right else -1), 0)
        reward = (self._column == self._length) - 0.01 / self._length * goes_right
        return np.array([self._row, self._column]), reward, self._row == self._length, {}
