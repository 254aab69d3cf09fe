"""Updates on the demonstrations alone."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.training import _randomness
from tfa_ext.training._demonstrations.mixed_cache import MixedCache
from tfa_ext.training._loop import learners, progress

# Fixed, so that results do not depend on the clock: recurrent states are refreshed between chunks.
_CHUNK = 100


class Pretraining:
    """The agent's own count of updates tells how far it has come, so it resumes with the agent."""

    def __init__(self, components: Any) -> None:
        self._components, parts = components, components.parts
        options, shown = parts.loop_options, components.demonstrations.mixed_with(None, share=1)
        self._cache, self._chunk = shown if isinstance(shown, MixedCache) else None, _CHUNK
        if self._cache:
            self._chunk = self._cache.updates_per_refresh
        else:
            self._learner = learners.ReplayLearner(
                parts.agent,
                shown,
                options.batch_size or 1,
                options.num_steps,
                learners.Schedule(updates_per_step=1, warmup_steps=0, updates_at_once=1),
                components.prepare,
            )
            if options.jit_compile:
                self._learner.compile_updates()
        self._graph = tf.function(self._update, autograph=False)

    def run(self, most: int) -> progress.Progress:
        count = min(most, self._chunk)
        self._components.demonstrations.refresh_states_if_due()
        with progress.nan_as_error(self._components.steps):
            loss = float(self._graph(tf.constant(count, tf.int64)))
            if not np.isfinite(loss):
                raise FloatingPointError
        return progress.summarize(0, 0, 0, loss, count)

    def _update(self, count: tf.Tensor) -> tf.Tensor:
        _randomness.seed_graph(self._components.seed(_randomness.TRAINING))
        if self._cache:
            self._cache.updates_per_refresh = tf.cast(count, tf.int32)
            return self._cache.train() * tf.cast(count, tf.float32)
        return self._learner.learn(count, 0 * count, None)[1]
