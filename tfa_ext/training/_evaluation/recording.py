"""Keeps the steps of an evaluation, and saves them as a dataset."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep, Trajectory

from tfa_ext import datasets
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.datasets._arrays import from_steps
from tfa_ext.shapes._padding import LAST
from tfa_ext.training._evaluation.evaluator import Evaluator
from tfa_ext.training._evaluation.scores import Episode, Evaluation, summarize


class Recorder(Evaluator):
    """Its episodes have their `rows`. It holds one round of them at a time."""

    _steps: list[list[np.ndarray]]
    _structure: Nest

    def record(self, path: Path, count: int, seed: int, overwrite: bool) -> Evaluation:
        scored: list[Episode] = []

        def played() -> Iterator[Trajectory]:
            for episode in self.episodes(count, seed):
                scored.append(episode._replace(rows=None))
                yield episode.rows

        env = self._bridge.env
        specs = {"observation_spec": env.observation_spec(), "action_spec": env.action_spec()}
        datasets.write(path, played(), overwrite=overwrite, **specs)
        return summarize(scored, self._max_steps)

    def _round(self, seed: int, max_steps: int) -> list[Episode]:
        self._steps = []
        episodes = super()._round(seed, max_steps)
        return [episode._replace(rows=rows) for episode, rows in zip(episodes, self._rows())]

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

    def _rows(self) -> Iterator[Trajectory | None]:
        steps, self._steps = self._steps, []
        place = len(tf.nest.flatten(self._structure[:2]))
        ends = np.stack([leaves[place] for leaves in steps]) == LAST
        ends[-1] = True
        for member, last in enumerate(ends.argmax(axis=0)):
            columns = zip(*([leaf[member] for leaf in leaves] for leaves in steps[: last + 1]))
            fields = [np.stack(column) for column in columns]
            first, actions, after = tf.nest.pack_sequence_as(self._structure, fields)
            observations = tf.nest.map_structure(
                lambda start, rest: np.concatenate([start[:1], rest]), first, after.observation
            )
            yield from_steps(observations, actions, after.reward, False, after.discount)
