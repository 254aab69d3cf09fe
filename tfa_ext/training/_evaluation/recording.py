"""Saves the episodes of an evaluation as a dataset."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep, Trajectory

from tfa_ext import datasets
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.datasets._arrays import from_steps
from tfa_ext.shapes._padding import LAST
from tfa_ext.training._evaluation.evaluator import Evaluation, Evaluator


class Recorder:
    """Plays as an `Evaluator` does, and holds one round of its episodes at a time."""

    def __init__(self, env: Any, policy: Any, max_steps: int) -> None:
        self._env = env
        self._evaluator = Evaluator(env, policy, max_steps, self._observe)
        self._steps: list[list[np.ndarray]] = []
        self._structure: Nest = None

    def record(self, path: Path, episodes: int, seed: int, overwrite: bool) -> Evaluation:
        rounds: list[Evaluation] = []

        def played() -> Iterator[Trajectory]:
            for done in range(0, episodes, self._env.batch_size):
                count = min(episodes - done, self._env.batch_size)
                rounds.append(self._evaluator.evaluate(count, seed + done))
                yield from self._episodes(count)

        specs = {"observation_spec": self._env.observation_spec()}
        specs["action_spec"] = self._env.action_spec()
        datasets.write(path, played(), overwrite=overwrite, **specs)
        returns = tuple(value for each in rounds for value in each.returns)
        rate = None
        if any(each.success_rate is not None for each in rounds):
            rate = sum((each.success_rate or 0) * len(each.returns) for each in rounds) / episodes
        sizes = [len(each.returns) for each in rounds]
        by_attempt = zip(*(each.attempt_returns for each in rounds))
        attempts = tuple(float(np.average(means, weights=sizes)) for means in by_attempt)
        return Evaluation(float(np.mean(returns)), float(np.std(returns)), returns, rate, attempts)

    def _observe(self, before: TimeStep, action: Nest, after: TimeStep) -> None:
        step = _graph.plain((before.observation, action, after), tuple)
        self._structure = tf.nest.map_structure(lambda _: 0, step)
        _graph.on_host(self._keep, tf.nest.flatten(step), tf.bool)

    def _keep(self, *leaves: np.ndarray) -> np.bool_:
        # The first observation of a round is the only one that no step has given already.
        repeated = len(tf.nest.flatten(self._structure[0])) if self._steps else 0
        self._steps.append([*self._steps[0][:repeated]] if repeated else [])
        self._steps[-1] += map(np.copy, leaves[repeated:])
        return np.True_

    def _episodes(self, count: int) -> Iterator[Trajectory]:
        steps, self._steps = self._steps, []
        place = len(tf.nest.flatten(self._structure[:2]))
        ends = np.stack([leaves[place] for leaves in steps]) == LAST
        ends[-1] = True
        for member, last in enumerate(ends.argmax(axis=0)[:count]):
            columns = zip(*([leaf[member] for leaf in leaves] for leaves in steps[: last + 1]))
            fields = [np.stack(column) for column in columns]
            first, actions, after = tf.nest.pack_sequence_as(self._structure, fields)
            observations = tf.nest.map_structure(
                lambda start, rest: np.concatenate([start[:1], rest]), first, after.observation
            )
            episode = from_steps(observations, actions, after.reward, False, after.discount)
            yield from filter(None, [episode])
