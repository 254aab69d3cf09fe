"""A dataset in a buffer of its own, with what the run adds to it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import TimeStep, Trajectory

from tfa_ext._tf import _graph
from tfa_ext._tf._moments import Normalizer
from tfa_ext.replay_buffers._core.rows import STATE_FIELD
from tfa_ext.shapes._padding import LAST
from tfa_ext.training._demonstrations.fitting import Fitted
from tfa_ext.training._demonstrations.mixed_cache import MixedCache
from tfa_ext.training._demonstrations.mixture import Mixture, Share
from tfa_ext.training.presets import Parts

_MOST_LANES = 64
# A refresh reads every row once, so it waits until the updates have read them this often.
_PASSES_BETWEEN_REFRESHES = 8


class Demonstrations:
    """Nothing evicts these episodes, and no checkpoint holds them: a run reads them when it opens.

    They have no recurrent state. The agent's policy supplies it, again and again as it learns.
    """

    def __init__(
        self, episodes: Fitted, parts: Parts, drawn: Share, normalizer: Normalizer
    ) -> None:
        self._episodes, self._agent = episodes, parts.agent
        self._drawn, self._normalizer = drawn, normalizer
        if parts.new_buffer is None:
            raise ValueError("For demonstrations, build must return self.replay(agent, context).")
        lengths = [len(episode.step_type) for episode in episodes]
        if not lengths:
            raise ValueError("The dataset of demonstrations holds no episode.")
        self._rows, longest = sum(lengths), max(lengths)
        num_steps = parts.loop_options.num_steps
        self._rows_an_update = (parts.loop_options.batch_size or 1) * (num_steps or longest)
        names = _graph.field_names(self._agent.collect_data_spec)
        self._state_fields = [at for at, name in enumerate(names) if name.startswith(STATE_FIELD)]
        # A window that opens an episode has the true state already.
        if not num_steps or longest <= parts.stride + 1:
            self._state_fields = []
        # The policy goes through all lanes at once.
        lanes = min(max(self._rows // (4 * longest), 1), _MOST_LANES) if self._state_fields else 1
        length = max(
            math.ceil(self._rows / lanes) + longest * (lanes > 1),
            parts.longest_sample or num_steps or 0,
        )
        # A cache draws blocks, of which the rows at a lane's two ends would lie in too few.
        margin = parts.cache._block_size if parts.cache else 0
        self.buffer: Any = parts.new_buffer(lanes, length + 2 * margin)
        self._add_boundary_rows(lanes, margin)
        self.buffer.add_episodes(self._with_blank_info())
        self._add_boundary_rows(lanes, margin)
        self.cache = parts.new_cache(self.buffer) if parts.new_cache else None
        self._refreshed_at = -math.inf
        self._replay = tf.function(self._replay_policy, autograph=False)

    def mixed_with(self, experience: Any, share: float) -> Mixture | MixedCache:
        """`experience` is the run's cache if it has one, and else its buffer; or `None`."""
        if self.cache:
            return MixedCache(self._agent, experience, self.cache, share, self._drawn)
        return Mixture(experience, self.buffer, share, self._drawn)

    def refresh_states_if_due(self) -> None:
        updates = int(self._agent.train_step_counter)
        passes = (updates - self._refreshed_at) * self._rows_an_update / self._rows
        if self._state_fields and passes >= _PASSES_BETWEEN_REFRESHES:
            self._replay()
            self._refreshed_at = updates

    def _add_boundary_rows(self, lanes: int, count: int) -> None:
        blank = tf.nest.map_structure(
            lambda spec: np.zeros((lanes, *spec.shape), spec.dtype.as_numpy_dtype),
            _graph.plain(self._agent.collect_data_spec),
        )
        for _ in range(count):
            self.buffer.add_batch(blank._replace(step_type=blank.step_type + LAST))

    def _with_blank_info(self) -> Iterator[Trajectory]:
        spec = _graph.plain(self._agent.collect_data_spec.policy_info)
        for episode in self._episodes:
            info = [
                np.zeros((len(episode.step_type), *leaf.shape), leaf.dtype.as_numpy_dtype)
                for leaf in tf.nest.flatten(spec)
            ]
            yield episode._replace(policy_info=tf.nest.pack_sequence_as(spec, info))

    def _replay_policy(self) -> None:
        ring, policy = self.buffer._ring, self._agent.policy
        blank = _graph.plain(policy.get_initial_state(ring.batch_size))

        def step(column: tf.Tensor, *state: tf.Tensor) -> list[tf.Tensor]:
            rows = ring.read(tf.constant(ring.origins), tf.fill([ring.batch_size], column))
            now = TimeStep(rows.step_type, 0 * rows.reward, rows.discount, rows.observation)
            before = [
                _graph.where(now.is_first(), *pair) for pair in zip(tf.nest.flatten(blank), state)
            ]
            ring.overwrite(column, dict(zip(self._state_fields, before, strict=True)))
            packed = tf.nest.pack_sequence_as(blank, before)
            after = tf.nest.flatten(policy.action(self._normalizer.apply(now), packed).state)
            return [
                column + 1,
                *(tf.ensure_shape(new, old.shape) for new, old in zip(after, state)),
            ]

        start = [tf.constant(0, tf.int64), *tf.nest.flatten(blank)]
        tf.while_loop(lambda column, *_: column < ring.head, step, start, parallel_iterations=1)
