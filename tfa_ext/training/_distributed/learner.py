"""A run whose rows come from actors."""

import time
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext import _connection
from tfa_ext._graph import Nest
from tfa_ext.replay_buffers import ReverbReplayBuffer
from tfa_ext.training import _learners, _loop
from tfa_ext.training._assembly import Assembly
from tfa_ext.training._distributed import tables
from tfa_ext.training._run import Run

_SECONDS_BETWEEN_PUSHES = 0.2


class LearnerRun(Run):
    """Evaluates, logs, saves and exports as any run does."""

    def __init__(self, address: str, *args: Any, **kwargs: Any) -> None:
        self._address = address
        super().__init__(*args, **kwargs)

    def _has_actors(self) -> bool:
        return True

    def _build_loop(self, parts: Assembly) -> Any:
        return _loop.Counters(parts.steps, lambda updates: _Learning(parts, self._address, updates))

    def _train_until(self, *args: Any) -> None:
        try:
            super()._train_until(*args)
        except ConnectionError:
            # The weights are sound, so nothing since the last checkpoint need be lost.
            self._failed = False
            if self.root_dir:
                self._save_checkpoint(self.root_dir)
            raise


class _Learning:
    """Trains as fast as the rate limiter allows, and counts the steps that actors report."""

    def __init__(self, parts: Assembly, address: str, updates: tf.Variable) -> None:
        settings, self._parts, self._updates = parts.settings, parts, updates
        self._weights, self._reports = tables.Weights(parts, address), tables.Reports(address)
        self._length, _ = tables.window(parts)
        self._buffer = ReverbReplayBuffer(
            parts.preset.agent.collect_data_spec,
            tables.EXPERIENCE,
            self._length,
            address,
            importance_exponent=settings.importance_exponent,
        )
        outer = [settings.batch_size, self._length]
        signature = [tensor_spec.add_outer_dims_nest(self._buffer.data_spec, outer)]
        signature += [tf.TensorSpec(outer[:1])] if settings.priority_exponent else []
        self._train = tf.function(self._train_on, signature, autograph=False)
        self._next_batch: Any = None

    def build(self) -> None:
        self._train.get_concrete_function()

    def run(self, steps: int) -> _loop.Progress:
        """Returns once some steps were reported, or after a second, whatever `steps` is."""
        started, losses = time.monotonic(), []
        while True:
            self._weights.highest_priority.assign(self._buffer.highest_priority)
            self._weights.push()
            pushed = time.monotonic()
            while time.monotonic() < pushed + _SECONDS_BETWEEN_PUSHES:
                losses += self._try_update()
            report = self._reports.take()
            if report.steps or time.monotonic() > started + 1:
                break
        self._parts.steps.assign_add(int(report.steps))
        # Actors learn from this that the run is over.
        self._weights.push()
        return _loop.summarize(*report[1:], sum(losses), len(losses))

    def _try_update(self) -> list[float]:
        """The loss, or nothing while the rate limiter holds the batch back."""
        self._next_batch = self._next_batch or self._draw()
        if not _connection.is_done(self._next_batch, _SECONDS_BETWEEN_PUSHES):
            return []
        batch, self._next_batch = self._next_batch, None
        experience, info = batch.result()
        self._next_batch = self._draw()
        weights = [info.weights] if hasattr(info, "weights") else []
        with _loop.nan_as_error(self._parts.steps):
            loss, priorities = self._train(experience, *weights)
            if not np.isfinite(loss):
                raise FloatingPointError
        if weights:
            self._buffer.update_priorities(info.keys, priorities)
        return [float(loss)]

    def _draw(self) -> Any:
        size = self._parts.settings.batch_size
        return _connection.in_background(lambda: self._buffer.sample(size))

    def _train_on(self, experience: Nest, weights: Any = None) -> tuple[tf.Tensor, Any]:
        parts = self._parts
        parts.normalizer.update(experience, ~experience.is_boundary())
        self._updates.assign_add(1)
        prepared = parts.preset.loop_options["prepare"](experience)
        return _learners.train_on(parts.preset.agent, prepared, weights)
