"""A task in which one choice matters, and noise hides it."""

from typing import Any

import gym
import numpy as np

from tfa_ext.environments._tasks.memory import Seeded, checked_length


class Umbrella(Seeded):
    """bsuite's umbrella chain (Osband et al., 2020). Only the first action matters.

    It shows whether rain will come, whether the agent has taken an umbrella, the share of time
    left, and `distractors` random bits. The last step pays 1 if the first two agree, and otherwise
    -1. Each step before it pays a random ±1.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, length: int = 20, distractors: int = 100) -> None:
        super().__init__()
        self._length, self._distractors = checked_length(length), distractors
        self.observation_space = gym.spaces.Box(0, 1, (3 + distractors,), np.float32)

    def _begin(self) -> np.ndarray:
        self._rains, self._has_umbrella = self._rng.integers(2, size=2)
        return self._observe()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        if not self._steps:
            self._has_umbrella = action
        self._steps += 1
        if self._steps < self._length:
            return self._observe(), 1.0 if self._rng.random() < 0.5 else -1.0, False, {}
        right = bool(self._has_umbrella == self._rains)
        return self._observe(), 1.0 if right else -1.0, True, {"is_success": right}

    def _observe(self) -> np.ndarray:
        known = self._rains, self._has_umbrella, 1 - self._steps / self._length
        return np.append(known, self._rng.random(self._distractors) < 0.5).astype(np.float32)
