"""Collects with the learner's newest weights, and writes to the server."""

import functools
import secrets
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep, Trajectory

from tfa_ext._system import _threads
from tfa_ext._tf import _graph
from tfa_ext.replay_buffers import ReverbObserver
from tfa_ext.training._components import RunComponents
from tfa_ext.training._config import RunConfig
from tfa_ext.training._distributed import tables
from tfa_ext.training._loop.base import SteppingLoop
from tfa_ext.training._loop.learners import Learner

_STEPS_BETWEEN_PULLS = 25
_PAUSE_SECONDS = 0.5


class _Collector(Learner):
    """A learner that only hands rows to the host, where a blocked write can be interrupted."""

    def __init__(self) -> None:
        self.rows: list[tuple[np.ndarray, ...]] = []

    def add(self, rows: Trajectory) -> None:
        _graph.on_host(self._keep, tf.nest.flatten(rows), [])

    def _keep(self, *fields: np.ndarray) -> None:
        self.rows.append(tuple(map(np.array, fields)))

    def is_due(self, steps: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
        return tf.constant(False)

    def learn(self, steps: tf.Tensor, updates: tf.Tensor, now: TimeStep) -> Any:
        return tf.constant(0, tf.int64), tf.constant(0.0)


def _observer(
    components: RunComponents, address: str, priority: Callable[[], float]
) -> ReverbObserver:
    parts = components.parts
    return ReverbObserver(
        parts.agent.collect_data_spec,
        tables.EXPERIENCE,
        parts.loop_options.num_steps,
        address,
        stride=parts.stride,
        episode_ends=parts.episode_ends,
        priority=priority,
    )


def act(config: RunConfig, address: str, stop: int) -> None:
    """Collects until the learner has counted `stop` steps."""
    components = RunComponents(config)
    weights, reports = tables.Weights(components, address), tables.Reports(address)
    spec = components.parts.agent.collect_data_spec
    observer = _observer(components, address, functools.partial(float, weights.highest_priority))
    collector = _Collector()
    # Actors share their flags, and must not share their episodes.
    seed = secrets.randbits(32)
    env, policy = components.adapter.env, components.collect_policy
    loop = SteppingLoop(env, policy, collector, components.steps, seed)

    def send(report: tables.Report) -> None:
        for fields in collector.rows:
            observer(tf.nest.pack_sequence_as(spec, fields))
        collector.rows.clear()
        observer.flush()
        reports.send(report)

    def pull_steps() -> int:
        weights.pull()
        return int(components.steps.numpy())

    for waits in range(sys.maxsize):
        if weights.exist():
            break
        if waits == 120:
            print(f"Waiting for a learner to join {address}.", file=sys.stderr)
        time.sleep(_PAUSE_SECONDS)
    components.seed_collection(seed)
    while (before := pull_steps()) < stop:
        with components.randomness.in_use():
            progress = loop.run(_STEPS_BETWEEN_PULLS * config.settings.num_envs)
        sums = np.nan_to_num([1, progress.mean_return, progress.mean_length]) * progress.episodes
        report = tables.Report(int(components.steps.numpy()) - before, *sums)
        sending = _threads.in_background(functools.partial(send, report))
        # Once the learner is done, the rate limiter lets nothing more in.
        while not _threads.is_done(sending, _PAUSE_SECONDS):
            if pull_steps() >= stop:
                return
        sending.result()
