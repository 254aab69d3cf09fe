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

from tfa_ext import _connection, _graph
from tfa_ext.replay_buffers import ReverbObserver
from tfa_ext.replay_buffers._reverb.packing import PackingObserver
from tfa_ext.training._assembly import Assembly
from tfa_ext.training._choice import Choice
from tfa_ext.training._distributed import tables
from tfa_ext.training._loop.bridge import bridge_to
from tfa_ext.training._loop.engine import Engine
from tfa_ext.training._loop.stages import Stages

_STEPS_BETWEEN_PULLS = 25
_PAUSE_SECONDS = 0.5


class _Collector:
    """A learner that only hands rows to the host, where a blocked write can be interrupted."""

    def __init__(self) -> None:
        self.rows: list[tuple[np.ndarray, ...]] = []

    def add(self, rows: Trajectory) -> None:
        _graph.on_host(self._keep, tf.nest.flatten(rows), [])

    def _keep(self, *fields: np.ndarray) -> None:
        self.rows.append(tuple(map(np.array, fields)))

    def is_due(self, steps: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
        return tf.constant(False)

    def period(self, batch_size: int) -> float:
        return np.inf

    def learn(self, steps: tf.Tensor, updates: tf.Tensor, now: TimeStep) -> Any:
        return tf.constant(0, tf.int64), tf.constant(0.0)


def _observer(assembly: Assembly, address: str, priority: Callable[[], float]) -> ReverbObserver:
    length, stride = tables.window(assembly)
    arguments = assembly.parts.agent.collect_data_spec, tables.EXPERIENCE, length, address
    if tables.is_packed(assembly):
        return PackingObserver(*arguments, stride=stride, priority=priority)
    return ReverbObserver(*arguments, priority=priority, **assembly.parts.windows)


def act(choice: Choice, address: str, stop: int) -> None:
    """Collects until the learner has counted `stop` steps."""
    assembly = Assembly(choice, has_actors=True)
    weights, reports = tables.Weights(assembly, address), tables.Reports(address)
    spec = assembly.parts.agent.collect_data_spec
    observer = _observer(assembly, address, functools.partial(float, weights.highest_priority))
    collector, updates = _Collector(), tf.Variable(0, dtype=tf.int64)
    # Actors share their flags, and must not share their episodes.
    seed = secrets.randbits(32)
    stages = Stages(assembly.collect_policy, None, collector, assembly.steps, updates)
    engine = Engine(bridge_to(assembly.env), stages, seed)

    def send(report: tables.Report) -> None:
        for fields in collector.rows:
            observer(tf.nest.pack_sequence_as(spec, fields))
        collector.rows.clear()
        observer.flush()
        reports.send(report)

    def pull_steps() -> int:
        weights.pull()
        return int(assembly.steps.numpy())

    for waits in range(sys.maxsize):
        if weights.exist():
            break
        if waits == 120:
            print(f"Waiting for a learner to join {address}.", file=sys.stderr)
        time.sleep(_PAUSE_SECONDS)
    assembly.seed_collection(seed)
    while (before := pull_steps()) < stop:
        with assembly.randomness.in_use():
            progress = engine.run(_STEPS_BETWEEN_PULLS * choice.settings.num_envs)
        sums = np.nan_to_num([1, progress.mean_return, progress.mean_length]) * progress.episodes
        report = tables.Report(int(assembly.steps.numpy()) - before, *sums)
        sending = _connection.in_background(functools.partial(send, report))
        # Once the learner is done, the rate limiter lets nothing more in.
        while not _connection.is_done(sending, _PAUSE_SECONDS):
            if pull_steps() >= stop:
                return
        sending.result()
