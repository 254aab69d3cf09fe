"""What happens to an observation before a network sees it, in training and in an export."""

from typing import Any

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep

from tfa_ext import _graph
from tfa_ext._graph import Nest
from tfa_ext.environments import _history

_CLIP = 10.0


class Normalizer(tf.Module):
    """Scales the float fields of observations by their running mean and deviation.

    TF-Agents' `StreamingTensorNormalizer` turns integer fields into floats, which would undo
    their one-hot encoding and any action mask.
    """

    def __init__(self, spec: Nest, enabled: bool) -> None:
        super().__init__()
        self._count = tf.Variable(1e-4, dtype=tf.float64, trainable=False)
        self._moments = {
            str(index): [
                tf.Variable(tf.fill(leaf.shape, tf.constant(start, tf.float64)), trainable=False)
                for start in (0.0, 1.0)
            ]
            for index, leaf in enumerate(tf.nest.flatten(spec))
            if enabled and leaf.dtype.is_floating
        }

    def update(self, time_step: TimeStep) -> None:
        """Takes in a `[B]` time step."""
        if not self._moments:
            return
        leaves = tf.nest.flatten(time_step.observation)
        size = time_step.step_type.shape[0]
        count = self._count.assign_add(size)
        for index, (mean, variance) in self._moments.items():
            values = tf.cast(leaves[int(index)], tf.float64)
            before = values - mean
            after = values - mean.assign_add(tf.reduce_sum(before, 0) / count)
            change = (tf.reduce_sum(before * after, 0) - size * variance) / count
            variance.assign_add(change, read_value=False)

    def apply(self, rows: Any) -> Any:
        """Normalises the `observation` of a time step or a trajectory."""
        leaves = tf.nest.flatten(rows.observation)
        for index, moments in self._moments.items():
            leaf = leaves[int(index)]
            dtype = tf.float64 if leaf.dtype == tf.float64 else tf.float32
            mean, variance = (tf.cast(moment, dtype) for moment in moments)
            scaled = (tf.cast(leaf, dtype) - mean) * tf.math.rsqrt(variance + 1e-8)
            leaves[int(index)] = tf.cast(tf.clip_by_value(scaled, -_CLIP, _CLIP), leaf.dtype)
        return rows._replace(observation=tf.nest.pack_sequence_as(rows.observation, leaves))


class NormalizingPolicy(TFPolicy):
    """Shows `policy` normalised observations."""

    def __init__(self, policy: TFPolicy, normalizer: Normalizer) -> None:
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
            clip=False,
            automatic_state_reset=False,
        )
        self._policy = policy
        self._normalizer = normalizer

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: Any = None) -> PolicyStep:
        return self._policy.action(self._normalizer.apply(time_step), policy_state, seed)


class HistoryPolicy(TFPolicy):
    """Does the work of `PreviousActionRewardWrapper`, so `policy` runs on a bare environment."""

    def __init__(self, policy: TFPolicy) -> None:
        spec = _graph.plain(policy.time_step_spec)
        previous_action = tf.nest.map_structure(
            lambda leaf: tf.TensorSpec(leaf.shape, leaf.dtype, "previous_action"),
            policy.action_spec,
        )
        super().__init__(
            spec._replace(observation=spec.observation["observation"]),
            policy.action_spec,
            (_graph.plain(policy.policy_state_spec), previous_action),
            clip=False,
            automatic_state_reset=False,
        )
        self._policy = policy

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: Any = None) -> PolicyStep:
        state, action = policy_state
        first = time_step.is_first()
        action = _graph.where(first, _history.no_action(self.action_spec), action)
        reward = tf.where(first, 0.0, time_step.reward)
        observation = _history.with_history(time_step.observation, action, reward)
        step = self._policy.action(time_step._replace(observation=observation), state, seed)
        return PolicyStep(step.action, (step.state, step.action), ())
