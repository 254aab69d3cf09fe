"""Resets a policy's state as TF-Agents does, in a fraction of the time to trace."""

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest


class Resetting(TFPolicy):
    """Stock traces a new function for each part of the state, in every call."""

    def _maybe_reset_state(self, time_step: TimeStep, policy_state: Nest) -> Nest:
        first = tf.convert_to_tensor(time_step.is_first())
        parts = list(map(tf.convert_to_tensor, tf.nest.flatten(policy_state)))
        if first.shape.rank != 1 or not parts or not all(part.shape.rank for part in parts):
            return super()._maybe_reset_state(time_step, policy_state)
        starts = tf.nest.flatten(self.get_initial_state(batch_size=_graph.dimension(first, 0)))
        parts = [_graph.where(first, *pair) for pair in zip(starts, parts, strict=True)]
        return tf.nest.pack_sequence_as(policy_state, parts)
