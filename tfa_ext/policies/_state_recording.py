"""Puts a policy's state into the experience that it collects."""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep, Trajectory

from tfa_ext import _graph
from tfa_ext._graph import Nest


class RecordedInfo(NamedTuple):
    """The state from before the row's observation, and the wrapped policy's own info."""

    policy_state: Any
    info: Any


class StateRecordingPolicy(TFPolicy):
    """Acts as `policy` does, and emits its state as `policy_info.policy_state`.

    Make this the outermost wrapper, and build the buffer on its `trajectory_spec`. An
    `EpsilonGreedyPolicy` around it would replace the state with noise when it explores.
    """

    def __init__(self, policy: TFPolicy, name: str | None = None) -> None:
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            RecordedInfo(_graph.plain(policy.policy_state_spec, tuple), policy.info_spec),
            clip=False,
            observation_and_action_constraint_splitter=(
                policy.observation_and_action_constraint_splitter
            ),
            name=name,
        )
        self._policy = policy

    @staticmethod
    def initial_state(experience: Trajectory) -> Nest:
        """The state `[B, H]` from which to unroll `[B, T]` experience, or `[H]` for `[T]`."""
        if not hasattr(experience.policy_info, "policy_state"):
            raise ValueError(
                "This experience holds no state. Collect it with a StateRecordingPolicy, into a "
                "buffer built on that policy's trajectory_spec."
            )
        time_axis = len(experience.step_type.shape) - 1
        return tf.nest.map_structure(
            lambda state: tf.gather(state, 0, axis=time_axis), experience.policy_info.policy_state
        )

    def _get_initial_state(self, batch_size: Any) -> Nest:
        return self._policy.get_initial_state(batch_size)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: Any = None) -> PolicyStep:
        return _record(self._policy.action(time_step, policy_state, seed), policy_state)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        return _record(self._policy.distribution(time_step, policy_state), policy_state)


def _record(step: PolicyStep, state: Nest) -> PolicyStep:
    return step._replace(info=RecordedInfo(_graph.plain(state, tuple), step.info))
