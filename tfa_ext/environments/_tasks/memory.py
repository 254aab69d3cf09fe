"""Small tasks that no policy can solve without memory."""

import functools
import numbers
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


def checked_length(length: Any) -> int:
    if isinstance(length, bool) or not isinstance(length, numbers.Integral) or length < 1:
        raise ValueError(f"length must be a whole number of at least 1, not {length!r}.")
    return int(length)


class Seeded(gym.Env):
    """A task with NumPy's default generator, as in gymnasium. `_begin` starts an episode."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng()

    def reset(self, *, seed: int | None = None, **_: Any) -> np.ndarray:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._steps = 0
        return self._begin()

    def _begin(self) -> np.ndarray:
        raise NotImplementedError


class _HeldCue(Seeded):
    """The first observation shows a cue of ±1, and the action at step `length + 1` needs it."""

    observation_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, length: int) -> None:
        super().__init__()
        self._length = checked_length(length)

    def _draw_cue(self) -> None:
        self._cue = 1 if self._rng.random() < 0.5 else -1


class MemoryChain(_HeldCue):
    """bsuite's memory chain. It shows the share of time left, and on the first step the cue.

    The last action pays 1 if it repeats the cue (0 for -1, and 1 for +1), and -1 otherwise.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, length: int = 100) -> None:
        super().__init__(length)

    def _begin(self) -> np.ndarray:
        self._draw_cue()
        return np.array((1, self._cue), np.float32)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        self._steps += 1
        if self._steps <= self._length:
            return np.array((1 - self._steps / self._length, 0), np.float32), 0.0, False, {}
        right = bool(2 * action - 1 == self._cue)
        return np.zeros(2, np.float32), 1.0 if right else -1.0, True, {"is_success": right}


class TMaze(_HeldCue):
    """The passive T-Maze: walk a corridor, then turn to the side that the first step showed.

    Each step on which the agent is behind the pace of one cell a step costs `1 / length`.
    """

    _MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))
    action_space = gym.spaces.Discrete(len(_MOVES))

    def __init__(self, length: int = 250) -> None:
        super().__init__(length)

    def _begin(self) -> np.ndarray:
        self._draw_cue()
        self._x = self._y = 0
        return np.array((0, self._cue), np.float32)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        self._steps += 1
        right, up = self._MOVES[action]
        x, y = self._x + right, self._y + up
        if (y == 0 and 0 <= x <= self._length) or x == self._length:
            self._x, self._y = x, y
        observation = np.array((self._x == self._length, self._y), np.float32)
        if self._steps <= self._length:
            return observation, -1 / self._length if self._x < self._steps else 0.0, False, {}
        arrived = self._y == self._cue
        return observation, float(arrived), True, {"is_success": arrived}


class ActiveTMaze(TMaze):
    """The T-Maze whose cue lies one cell behind the start, so the agent must step back to see it.

    An episode has two steps more for that, and the pace is counted from them.
    """

    # An agent that spares those steps can spend them past the junction.
    observation_space = gym.spaces.Box(-3, 3, (2,), np.float32)

    def _begin(self) -> np.ndarray:
        super()._begin()
        return np.zeros(2, np.float32)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict[str, Any]]:
        self._steps += 1
        right, up = self._MOVES[action]
        x, y = self._x + right, self._y + up
        if (y == 0 and -1 <= x <= self._length) or x == self._length:
            self._x, self._y = x, y
        side = self._cue if self._x < 0 else self._y
        observation = np.array((self._x == self._length, side), np.float32)
        if self._steps <= self._length + 2:
            return observation, -1 / self._length if self._x < self._steps - 2 else 0.0, False, {}
        arrived = self._y == self._cue
        return observation, float(arrived), True, {"is_success": arrived}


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
