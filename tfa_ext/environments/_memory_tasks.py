"""Small tasks that no policy can solve without memory."""

import functools
from collections.abc import Sequence
from typing import Any

import gym
import numpy as np


class Alternation(gym.Env):
    """Shows the bits 0, 0, 1, 1, 0, ... and pays 10 for predicting the next, -10 otherwise."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.int32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, **_: Any) -> np.ndarray:
        self._steps = 0
        return np.zeros(1, np.int32)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        self._steps += 1
        bit = self._steps // 2 % 2
        return np.array([bit], np.int32), 10.0 if action == bit else -10.0, False, {}


class _Partial(gym.ObservationWrapper):
    def __init__(self, name: str, kept: Sequence[int], **options: Any) -> None:
        super().__init__(gym.make(name, **options))
        self._kept = np.array(kept)
        space = self.env.observation_space
        self.observation_space = gym.spaces.Box(space.low[self._kept], space.high[self._kept])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._kept]


def alternation() -> gym.Env:
    return gym.wrappers.TimeLimit(Alternation(), 100)


cartpole_positions = functools.partial(_Partial, "CartPole-v1", [0, 2])
cartpole_velocities = functools.partial(_Partial, "CartPole-v1", [1, 3])
pendulum_positions = functools.partial(_Partial, "Pendulum-v1", [0, 1])
pendulum_velocities = functools.partial(_Partial, "Pendulum-v1", [2])
