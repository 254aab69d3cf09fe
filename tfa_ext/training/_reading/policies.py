"""Policies that do the adapter's work themselves, so that an export runs on the bare task."""

from typing import Any

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._wrappers import history
from tfa_ext.environments._wrappers.action_code import ActionCode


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

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        state, action = policy_state
        blank = history.no_action(self.action_spec)
        step = self._policy.action(history.extended(time_step, action, blank), state, seed)
        return PolicyStep(step.action, (step.state, step.action), ())


class DecodingPolicy(TFPolicy):
    """Gives `policy`'s actions in the environment's own form, and within `bounds`."""

    def __init__(self, policy: TFPolicy, code: ActionCode, bounds: list[Any]) -> None:
        """`bounds` has a pair or `None` for each array of the environment's action."""
        super().__init__(
            _graph.plain(policy.time_step_spec),
            tensor_spec.from_spec(code.outer_spec),
            _graph.plain(policy.policy_state_spec),
            clip=False,
            automatic_state_reset=False,
        )
        self._policy = policy

        def decode(action: Nest) -> Nest:
            action = code.decode(action)
            leaves = [
                tf.clip_by_value(leaf, *pair) if pair else leaf
                for leaf, pair in zip(tf.nest.flatten(action), bounds)
            ]
            return tf.nest.pack_sequence_as(action, leaves)

        self._decode = decode

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        step = self._policy.action(time_step, policy_state, seed)
        return PolicyStep(self._decode(step.action), step.state, ())
