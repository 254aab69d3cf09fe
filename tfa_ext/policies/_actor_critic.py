"""The policies of the on-policy agents."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types
from tf_agents.utils import common

from tfa_ext._tf import _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import Normalizer
from tfa_ext.policies._greedy import GreedyTwin
from tfa_ext.policies._resetting import Resetting
from tfa_ext.policies._state_recording import RecordedInfo


class _ActorPolicy(Resetting):
    """Takes the actor's most likely action.

    The state is the actor's, then the critic's. The critic's is only passed along, so that one
    initial state serves this policy and the collecting one.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        actor: Any,
        state_spec: Nest,
        normalizer: Normalizer,
        info_spec: Nest = (),
    ) -> None:
        super().__init__(time_step_spec, action_spec, state_spec, info_spec, clip=False)
        self._actor = actor
        self._normalizer = normalizer

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        actions, state = self._advance(self._actor, 0, time_step, policy_state)
        best = self._for_each_array(lambda part, spec: _within_bounds(part.mode(), spec), actions)
        return PolicyStep(tf.nest.map_structure(tfp.distributions.Deterministic, best), state, ())

    def _advance(self, network: Any, part: int, time_step: TimeStep, state: Nest) -> Any:
        parts = list(state or ((), ()))
        observation = self._normalizer.apply(time_step).observation
        output, parts[part] = network(
            observation, step_type=time_step.step_type, network_state=parts[part]
        )
        return output, tf.nest.pack_sequence_as(state, tf.nest.flatten(parts))

    def _for_each_array(self, function: Any, actions: Nest) -> Nest:
        return tf.nest.map_structure(function, actions, _graph.plain(self.action_spec))


def _within_bounds(action: tf.Tensor, spec: types.TensorSpec) -> tf.Tensor:
    action = tf.cast(action, spec.dtype)
    return action if spec.dtype.is_integer else common.clip_to_spec(action, spec)


class GreedyActorPolicy(GreedyTwin, _ActorPolicy):
    pass


class CollectingActorPolicy(_ActorPolicy):
    """Samples. Its info is the state from before the step, and the action before clipping."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        actor: Any,
        state_spec: Nest,
        normalizer: Normalizer,
        critic: Any,
    ) -> None:
        unclipped = tf.nest.map_structure(
            lambda spec: tf.TensorSpec(spec.shape, spec.dtype, "unclipped_action"), action_spec
        )
        info_spec = RecordedInfo(_graph.plain(state_spec, tuple), unclipped)
        super().__init__(time_step_spec, action_spec, actor, state_spec, normalizer, info_spec)
        self._critic = critic
        # Variables are listed by attribute name, and the greedy policy's must come first.
        self._both_policies = [normalizer]

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        actions, state, _ = self._distribution(time_step, policy_state)
        action = self._for_each_array(
            lambda part, spec: tf.cast(_draws.sample(part, seed), spec.dtype), actions
        )
        info = RecordedInfo(_graph.plain(policy_state, tuple), action)
        return PolicyStep(self._for_each_array(_within_bounds, action), state, info)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        """A float's is that of the draws before they are clipped to the bounds."""
        actions, state = self._advance(self._actor, 0, time_step, policy_state)
        if tf.nest.flatten(self._critic.state_spec):
            _, state = self._advance(self._critic, 1, time_step, state)
        return PolicyStep(actions, state, RecordedInfo(_graph.plain(policy_state, tuple), actions))
