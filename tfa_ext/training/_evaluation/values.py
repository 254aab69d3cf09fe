"""The return that a Q-learning agent predicts for its own greedy play."""

import numpy as np
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.trajectories import TimeStep, Trajectory

from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._q.base import QAgent
from tfa_ext.environments._wrappers import history
from tfa_ext.shapes._padding import FIRST, MID
from tfa_ext.training import presets
from tfa_ext.training._components import RunComponents


def values_of(components: RunComponents) -> "Values | None":
    """`None` for an agent that has no action values, or none in known units."""
    agent, settings = components.parts.agent, components.settings
    if isinstance(agent, QAgent):
        return Values(components)
    if isinstance(agent, DqnAgent) and isinstance(settings, presets.Dqn | presets.DqnRnn):
        return _StockValues(components, settings.reward_scale)
    return None


class Values:
    """Takes what the bare environment gave. Values are in the units of its reward."""

    def __init__(self, components: RunComponents) -> None:
        self._components, self._adapter = components, components.adapter
        self._predict = tf.function(self._greedy_values, autograph=False)

    def at_start(self, observations: Nest) -> np.ndarray:
        """For `[B, ...]` first observations."""
        count = len(tf.nest.flatten(observations)[0])
        rewards, blank = np.zeros(count, np.float32), history.no_action(self._adapter.code.spec)
        actions = tf.nest.map_structure(lambda leaf: np.stack([leaf] * count), blank)
        rows = self._as_seen(np.full(count, FIRST, np.int32), observations, actions, rewards)
        return self._predict(tf.nest.map_structure(lambda leaf: leaf[:, None], rows)).numpy()[:, 0]

    def along(self, episode: Trajectory) -> np.ndarray:
        """For each of an episode's `[T, ...]` rows."""
        actions = self._adapter.code.encode(episode.action)
        rows = self._as_seen(episode.step_type, episode.observation, actions, episode.reward)
        return self._predict(tf.nest.map_structure(lambda leaf: leaf[None], rows)).numpy()[0]

    def _as_seen(
        self, step_types: np.ndarray, observations: Nest, actions: Nest, rewards: np.ndarray
    ) -> Trajectory:
        ones = np.ones_like(rewards)
        if self._components.settings.previous_action_reward:
            before = tf.nest.map_structure(lambda rows: np.roll(rows, 1, 0), (actions, rewards))
            steps = TimeStep(step_types, before[1], ones, observations)
            blank = history.no_action(self._adapter.code.spec)
            observations = history.extended(steps, before[0], blank).observation
        following = np.full_like(step_types, MID)
        return Trajectory(step_types, observations, actions, (), following, rewards, ones)

    def _greedy_values(self, rows: Trajectory) -> tf.Tensor:
        splitter, agent = self._adapter.splitter, self._components.parts.agent
        mask = splitter(rows.observation)[1] if splitter else None
        values = self._action_values(self._components._own_normalizer.apply(rows))
        return _actions.highest(values, mask, _actions.sizes(agent.action_spec))

    def _action_values(self, rows: Trajectory) -> tf.Tensor:
        return self._components.parts.agent.q_values(rows)


class _StockValues(Values):
    """Stock's `QPolicy` gives the values as its distribution's logits, a step at a time."""

    def __init__(self, components: RunComponents, reward_scale: float) -> None:
        super().__init__(components)
        self._policy = components.parts.agent.policy.wrapped_policy
        self._reward_scale = reward_scale

    def _action_values(self, rows: Trajectory) -> tf.Tensor:
        size = rows.step_type.shape[0]

        def step(before: tuple[tf.Tensor, Nest], now: tf.Tensor) -> tuple[tf.Tensor, Nest]:
            row = tf.nest.map_structure(lambda leaf: leaf[:, now], rows)
            time_step = TimeStep(row.step_type, row.reward, row.discount, row.observation)
            choice, state, _ = self._policy.distribution(time_step, before[1])
            return choice.logits_parameter(), _graph.plain(state)

        blank = tf.zeros([size, _actions.count(self._policy.action_spec)])
        start = blank, _graph.plain(self._policy.get_initial_state(size))
        values, _ = tf.scan(step, tf.range(rows.step_type.shape[1]), start)
        return tf.transpose(values, [1, 0, 2]) / self._reward_scale
