"""Small tasks that need a look-up by key, or a state that is tracked. The best return is 1."""

import itertools
from typing import Any

import gym
import numpy as np

from tfa_ext.environments._tasks.memory import Seeded, checked_length

_KEYS, _VALUES, _CUPS = 16, 4, 3


class LookUp(Seeded):
    """Shows `length` of 16 keys, each with one of 4 values, and then asks for each in a new order.

    An observation is a key and its value, or a key and 4 for a question. An answer pays
    `1 / length` if it is right, so guessing returns 0.25.
    """

    observation_space = gym.spaces.MultiDiscrete([_KEYS, _VALUES + 1])
    action_space = gym.spaces.Discrete(_VALUES)

    def __init__(self, length: int = 8) -> None:
        super().__init__()
        self._length = checked_length(length)
        if length > _KEYS:
            raise ValueError(f"length must be at most {_KEYS}, the number of keys, not {length}.")

    def _begin(self) -> Any:
        keys = self._rng.permutation(_KEYS)[: self._length]
        self._values = self._rng.integers(_VALUES, size=_KEYS)
        self._shown = [(key, self._values[key]) for key in keys]
        self._shown += [(key, _VALUES) for key in self._rng.permutation(keys)]
        return np.array(self._shown[0])

    def step(self, action: int) -> tuple[Any, float, bool, dict[str, Any]]:
        key, value = self._shown[self._steps]
        reward = (value == _VALUES and action == self._values[key]) / self._length
        self._steps += 1
        ended = self._steps == len(self._shown)
        return np.array(self._shown[self._steps - ended]), float(reward), ended, {}


class ShellGame(Seeded):
    """A ball starts under the first of three cups, and each step shows which two are swapped.

    Naming its cup after the swap pays `1 / length`, so guessing returns a third. The last answer
    would hold the state, so judge a memory here without `previous_action_reward`.
    """

    _SWAPS = tuple(itertools.combinations(range(_CUPS), 2))
    observation_space = gym.spaces.Discrete(len(_SWAPS))
    action_space = gym.spaces.Discrete(_CUPS)

    def __init__(self, length: int = 30) -> None:
        super().__init__()
        self._length = checked_length(length)

    def _begin(self) -> Any:
        self._ball = 0
        return self._swap()

    def step(self, action: int) -> tuple[Any, float, bool, dict[str, Any]]:
        reward = float(action == self._ball) / self._length
        self._steps += 1
        return self._swap(), reward, self._steps == self._length, {}

    def _swap(self) -> int:
        swap = int(self._rng.integers(len(self._SWAPS)))
        one, other = self._SWAPS[swap]
        self._ball = {one: other, other: one}.get(self._ball, self._ball)
        return swap
