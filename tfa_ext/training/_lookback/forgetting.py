"""Plays a policy whose state is rebuilt, on every step, from only the last few."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep

from tfa_ext._system import _intervals
from tfa_ext._tf import _graph
from tfa_ext.environments._wrappers.unwrapping import batch_inside
from tfa_ext.training._lookback.copies import Copies
from tfa_ext.training._rounds import whole_round

# A loss below this share of all that the memory earns is no loss.
_NEGLIGIBLE = 0.05
_Episode = tuple[float, int, bool, list[TimeStep]]


class Played(NamedTuple):
    """Each episode's return and length, whether it was cut, and its batch's time steps."""

    returns: np.ndarray
    lengths: np.ndarray
    is_cut: np.ndarray
    steps: tuple[list[TimeStep], ...]


class Forgetting:
    """Every number of steps plays the same episodes, so their returns can be paired."""

    def __init__(self, copies: Copies, env: Any, episodes: int, seed: int, max_steps: int) -> None:
        self._copies, self._env, self._max_steps = copies, env, max_steps
        self._seeds, self._episodes = range(seed, seed + episodes, env.batch_size), episodes
        self.whole = self._play(max_steps, max_steps)
        self._longest = int(self.whole.lengths.max())
        self.returns = {self._longest: self.whole.returns}

    def needed(self, say: Callable[[str], None]) -> int:
        """The fewest earlier steps with which the return holds. It fills `returns`."""
        powers = (2**power for power in range(self._longest.bit_length()))
        grid = [steps for steps in (0, *powers) if steps < self._longest]
        for number, steps in enumerate(grid, 1):
            say(f"Trial {number} of {len(grid)}: {self._try(steps)}")
        earned = self.whole.returns.mean() - min(each.mean() for each in self.returns.values())

        def holds(steps: int) -> bool:
            losses = self.whole.returns - self.returns[steps]
            return losses.mean() <= max(_NEGLIGIBLE * earned, float(_intervals.margin(losses)))

        few = max((steps for steps in grid if not holds(steps)), default=-1)
        enough = min(steps for steps in self.returns if steps > few)
        while enough - few > 1:
            middle = (few + enough) // 2
            say(f"Narrowing down: {self._try(middle)}")
            few, enough = (few, middle) if holds(middle) else (middle, enough)
        return enough

    def _try(self, steps: int) -> str:
        # No copy is started that would act only after the longest episode, unless one outlasts it.
        played = self._play(steps, self._longest)
        if played.is_cut.any() and self._longest < self._max_steps:
            played = self._play(steps, self._max_steps)
        self.returns[steps] = played.returns
        score = _intervals.in_words(played.returns.mean(), _intervals.around_mean(played.returns))
        return f"with {steps} earlier step{'s' * (steps != 1)}, the return is {score}"

    def _play(self, steps: int, horizon: int) -> Played:
        episodes: list[_Episode] = []
        batch = batch_inside(self._env)
        assert batch
        for seed in self._seeds:
            play = functools.partial(self._round, seed, steps, horizon)
            episodes += whole_round(batch, play, self._episodes - len(episodes))
        returns, lengths, is_cut, seen = zip(*episodes)
        return Played(np.array(returns), np.array(lengths), np.array(is_cut), seen)

    def _round(self, seed: int, steps: int, horizon: int) -> list[_Episode]:
        env, size = self._env, self._env.batch_size
        env.seed(seed)
        time_step, state = env.reset(), self._copies.initial(0)
        returns, lengths, running = np.zeros(size), np.zeros(size, int), np.ones(size, bool)
        seen: list[TimeStep] = []
        for now in range(horizon):
            time_step = _graph.plain(tf.nest.map_structure(np.array, time_step))
            if steps == self._max_steps and seed == self._seeds[0]:
                seen.append(time_step)
            starts = not now or now + steps < horizon
            action, state = self._copies.slide(time_step, state, int(now > steps), int(starts))
            time_step = env.step(tf.nest.map_structure(np.asarray, action))
            returns += np.where(running, time_step.reward, 0)
            lengths += running
            running &= ~np.asarray(time_step.is_last())
            if not running.any():
                break
        return [(*episode, seen) for episode in zip(returns, lengths, running)]
