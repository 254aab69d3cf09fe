"""Simulators whose steps are slow, and that do little else. They import no TensorFlow."""

import time
from typing import Any

import gym
import numpy as np


class Sleepy(gym.Env):
    """Waits 10 ms a step. It pays for naming the sign of what it showed, for 500 steps."""

    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, **_: Any) -> np.ndarray:
        super().reset(seed=seed)
        self._shown, self._step = self.np_random.uniform(-1, 1, (501, 4)).astype(np.float32), 0
        return self._shown[0]

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict]:
        self.pass_time()
        is_right = action == (self._shown.item(self._step, 0) > 0)
        self._step += 1
        return self._shown[self._step], float(is_right), self._step == 500, {}

    def pass_time(self) -> None:
        time.sleep(0.01)


class Busy(Sleepy):
    """Computes for 2 ms a step."""

    def pass_time(self) -> None:
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass
