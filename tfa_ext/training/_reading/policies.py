"""Policies that do the adapter's work themselves, so that an export runs on the bare task."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._wrappers import history
from tfa_ext.environments._wrappers.action_code import ActionCode
from tfa_ext.policies._wrapping import Wrapping, with_previous_action


class HistoryPolicy(Wrapping):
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
            _graph.plain(policy.info_spec),
            clip=False,
            automatic_state_reset=False,
        )
        self._policy = policy

    def around(self, policy: TFPolicy) -> TFPolicy:
        return HistoryPolicy(policy)

    def with_previous_action(self, state: Nest, action: Nest) -> Nest:
        inner, chosen = state
        leaves = zip(tf.nest.flatten(action), tf.nest.flatten(chosen), strict=True)
        return inner, tf.nest.pack_sequence_as(chosen, [tf.cast(a, b.dtype) for a, b in leaves])

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        step = self._policy.action(*self._for_inner(time_step, policy_state), seed)
        return step._replace(state=(step.state, step.action))

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        step = self._policy.distribution(*self._for_inner(time_step, policy_state))
        return step._replace(state=(step.state, _certain(step.action)))

    def _for_inner(self, time_step: TimeStep, policy_state: Nest) -> tuple[TimeStep, Nest]:
        state, action = policy_state
        return history.extended(time_step, action, history.no_action(self.action_spec)), state


class DecodingPolicy(Wrapping):
    """Gives `policy`'s actions in the environment's own form, and within `bounds`."""

    def __init__(self, policy: TFPolicy, code: ActionCode, bounds: list[Any]) -> None:
        """`bounds` has a pair or `None` for each array of the environment's action."""
        super().__init__(
            _graph.plain(policy.time_step_spec),
            tensor_spec.from_spec(code.outer_spec),
            _graph.plain(policy.policy_state_spec),
            _graph.plain(policy.info_spec),
            clip=False,
            automatic_state_reset=False,
        )
        self._policy, self._code = policy, code
        # A function keeps the arrays out of the module's tracking.
        self._bounds = lambda: bounds

    def around(self, policy: TFPolicy) -> TFPolicy:
        return DecodingPolicy(policy, self._code, self._bounds())

    def with_previous_action(self, state: Nest, action: Nest) -> Nest:
        return with_previous_action(self._policy, state, self._code.encode(action))

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        step = self._policy.action(time_step, policy_state, seed)
        return step._replace(action=self._decoded(step.action))

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        step = self._policy.distribution(time_step, policy_state)
        action = self._decoded(_certain(step.action))
        return step._replace(action=tf.nest.map_structure(tfp.distributions.Deterministic, action))

    def _decoded(self, action: Nest) -> Nest:
        action = self._code.decode(action)
        leaves = [
            tf.clip_by_value(leaf, *pair) if pair else leaf
            for leaf, pair in zip(tf.nest.flatten(action), self._bounds())
        ]
        return tf.nest.pack_sequence_as(action, leaves)


def _certain(distributions: Nest) -> Nest:
    """The action of a greedy policy. What another one does next is not known until it has drawn."""
    parts = tf.nest.flatten(distributions)
    if not all(isinstance(part, tfp.distributions.Deterministic) for part in parts):
        raise NotImplementedError("This policy draws. Ask the agent's own for its distribution.")
    return tf.nest.pack_sequence_as(distributions, [part.loc for part in parts])
