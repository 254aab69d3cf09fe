"""Plays a policy whose state is rebuilt, on every step, from only the last few."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep

from tfa_ext._system._intervals import margin
from tfa_ext._tf import _graph
from tfa_ext.training._lookback.copies import Copies

# A loss below this share of all that the memory earns is no loss.
_NEGLIGIBLE = 0.05


class Played(NamedTuple):
    """Each episode's return and length, and the time steps of the first batch of them."""

    returns: np.ndarray
    lengths: np.ndarray
    steps: list[TimeStep]


class Forgetting:
    """Every number of steps plays the same episodes, so their returns can be paired."""

    def __init__(self, copies: Copies, env: Any, episodes: int, seed: int, max_steps: int) -> None:
        self._copies, self._env, self._max_steps = copies, env, max_steps
        self._seeds, self._episodes = range(seed, seed + episodes, env.batch_size), episodes
        self.whole = self._play(max_steps, max_steps)
        self._longest = int(self.whole.lengths.max())
        self.returns = {self._longest: self.whole.returns}

    def needed(self) -> int:
        """The fewest earlier steps with which the return holds. It fills `returns`."""
        powers = (2**power for power in range(self._longest.bit_length()))
        grid = [steps for steps in (0, *powers) if steps < self._longest]
        for steps in grid:
            self._try(steps)
        earned = self.whole.returns.mean() - min(each.mean() for each in self.returns.values())

        def holds(steps: int) -> bool:
            losses = self.whole.returns - self.returns[steps]
            return losses.mean() <= max(_NEGLIGIBLE * earned, float(margin(losses)))

        few = max((steps for steps in grid if not holds(steps)), default=-1)
        enough = min(steps for steps in self.returns if steps > few)
        while enough - few > 1:
            self._try(middle := (few + enough) // 2)
            few, enough = (few, middle) if holds(middle) else (middle, enough)
        return enough

    def _try(self, steps: int) -> None:
        # No copy is started that would act only after the longest episode, unless one outlasts it.
        played = self._play(steps, self._longest)
        if played.lengths.max() > self._longest:
            played = self._play(steps, self._max_steps)
        self.returns[steps] = played.returns

    def _play(self, steps: int, horizon: int) -> Played:
        rounds = [self._round(seed, steps, horizon) for seed in self._seeds]
        returns, lengths, seen = zip(*rounds)
        kept = slice(self._episodes)
        return Played(np.concatenate(returns)[kept], np.concatenate(lengths)[kept], seen[0])

    def _round(self, seed: int, steps: int, horizon: int) -> Played:
        env, size = self._env, self._env.batch_size
        env.seed(seed)
        time_step, state = env.reset(), self._copies.initial(0)
        returns, lengths, running = np.zeros(size), np.zeros(size, int), np.ones(size, bool)
        seen = []
        for now in range(horizon):
            time_step = _graph.plain(tf.nest.map_structure(np.array, time_step))
            if steps == self._max_steps:
                seen.append(time_step)
            starts = not now or now + steps < horizon
            action, state = self._copies.slide(time_step, state, int(now > steps), int(starts))
            time_step = env.step(tf.nest.map_structure(np.asarray, action))
            returns += np.where(running, time_step.reward, 0)
            lengths += running
            running &= ~np.asarray(time_step.is_last())
            if not running.any():
                break
        return Played(returns, lengths + running * (horizon < self._max_steps), seen)
