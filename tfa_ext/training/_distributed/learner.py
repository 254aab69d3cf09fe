"""A run whose rows come from actors."""

import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.typing import types

from tfa_ext._system import _threads
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers import ReverbReplayBuffer
from tfa_ext.training._components import RunComponents
from tfa_ext.training._config import RunConfig
from tfa_ext.training._distributed import tables
from tfa_ext.training._loop import learners, progress
from tfa_ext.training._loop.base import Loop
from tfa_ext.training._trainer import Trainer

_SECONDS_BETWEEN_PUSHES = 0.2
_SECONDS_BETWEEN_POLLS = 0.01


class LearnerTrainer(Trainer):
    """Evaluates, logs, saves and exports as any run's does."""

    def __init__(self, config: RunConfig, folder: Path, address: str) -> None:
        self._address = address
        super().__init__(config, folder)

    def _build_loop(self) -> Loop:
        self._learning = _Learning(self.components, self._address)
        return _LearnerLoop(self._learning, self.components.steps)

    def _check_may_train(self) -> None:
        self._check_sound()

    def _train(self, steps: int) -> dict[str, float]:
        try:
            return {**super()._train(steps), "buffer_fill": self._learning.buffer_fill()}
        except ConnectionError:
            # No update was cut short, so the run may save before it fails.
            self._is_sound = True
            raise


class _LearnerLoop(Loop):
    """The counters. The work is a plain object's, which no checkpoint holds."""

    def __init__(self, learning: "_Learning", steps: tf.Variable) -> None:
        super().__init__(steps)
        self._learning, self.updates = learning, learning.updates

    def run(self, steps: int) -> progress.Progress:
        return self._learning.run()

    def build(self) -> None:
        self._learning.build()


class _Learning:
    """Counts the steps that actors report, and trains as those or the rate limiter allow."""

    def __init__(self, components: RunComponents, address: str) -> None:
        settings = self._settings = tables.replay_settings(components)
        self._components, self.updates = components, tf.Variable(0, dtype=tf.int64, trainable=False)
        self._weights, self._reports = tables.Weights(components, address), tables.Reports(address)
        self._length, _ = tables.window(components)
        self._buffer = ReverbReplayBuffer(
            components.parts.agent.collect_data_spec,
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
        self._has_pushed = False
        self._owed_updates = 0.0 if self._reports.set_the_pace() else math.inf

    def build(self) -> None:
        self._train.get_concrete_function()

    def run(self) -> progress.Progress:
        """Returns once some steps were reported, or after a second."""
        started, losses = time.monotonic(), []
        if not self._has_pushed:
            self._push()
        total = np.zeros(len(tables.Report._fields))
        while True:
            pushed = time.monotonic()
            while time.monotonic() < pushed + _SECONDS_BETWEEN_PUSHES:
                if self._owed_updates >= 1 and (loss := self._try_update()):
                    losses += loss
                    self._owed_updates -= 1
                else:
                    total += self._take_reports()
                    if self._owed_updates < 1:
                        time.sleep(_SECONDS_BETWEEN_POLLS)
            if math.isinf(self._owed_updates):
                total += self._take_reports()
            # With the new count of steps, from which actors learn that the run is over.
            self._push()
            report = tables.Report(*total.tolist())
            if report.steps or time.monotonic() > started + 1:
                return progress.summarize(*report[1:], sum(losses), len(losses))

    def _take_reports(self) -> tables.Report:
        report, settings = self._reports.take(), self._settings
        steps = int(self._components.steps.assign_add(int(report.steps)))
        past_warm_up = min(report.steps, max(steps - settings.warmup_steps, 0))
        self._owed_updates += past_warm_up * settings.updates_per_step
        return report

    def buffer_fill(self) -> float:
        return int(self._buffer.num_frames()) / int(self._buffer.capacity)

    def _push(self) -> None:
        self._weights.highest_priority.assign(self._buffer.highest_priority)
        self._weights.push()
        self._has_pushed = True

    def _try_update(self) -> list[float]:
        """The loss, or nothing while the rate limiter holds the batch back."""
        self._next_batch = self._next_batch or self._draw()
        if not _threads.is_done(self._next_batch, _SECONDS_BETWEEN_PUSHES):
            return []
        batch, self._next_batch = self._next_batch, None
        experience, info = batch.result()
        self._next_batch = self._draw()
        weights = [] if learners.weights_of(info) is None else [info.weights]
        with progress.nan_as_error(self._components.steps):
            loss, priorities = self._train(experience, *weights)
            if not np.isfinite(loss):
                raise FloatingPointError
        if weights:
            self._buffer.update_priorities(info.keys, priorities)
        return [float(loss)]

    def _draw(self) -> Any:
        size = self._settings.batch_size
        return _threads.in_background(lambda: self._buffer.sample(size))

    def _train_on(
        self, experience: Nest, weights: types.Tensor | None = None
    ) -> tuple[tf.Tensor, Any]:
        components = self._components
        self.updates.assign_add(1)
        return learners.train_on(components.parts.agent, components.prepare(experience), weights)
