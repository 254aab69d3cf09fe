"""Puts a policy's state into the experience that it collects."""

from typing import Any, NamedTuple

import gin
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, TimeStep, Trajectory, policy_step
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.policies._resetting import Resetting


class RecordedInfo(NamedTuple):
    """The `policy_info` of a `StateRecordingPolicy`.

    Attributes:
      policy_state: The state from before the row's observation, with lists as tuples.
      info: The wrapped policy's own info.
    """

    policy_state: Any
    info: Any

    @property
    def log_probability(self) -> Any:
        """The wrapped policy's, where `policy_step.get_log_probability` looks for it."""
        return policy_step.get_log_probability(self.info)


class ExploringState(NamedTuple):
    """The state of a policy that explores with a state of its `own`, which is never recorded."""

    memory: Any
    own: Any


@gin.configurable(module="tfa_ext.policies")
class StateRecordingPolicy(Resetting):
    """Acts as `policy` does, and emits its state as `policy_info.policy_state`.

    Make this the outermost wrapper, and build the buffer on its `trajectory_spec`. An
    `EpsilonGreedyPolicy` around it would lose the state whenever it explores.

    In `info_spec`, the state has the bounds 0 and 0. They limit nothing that is recorded: a random
    policy draws its info from the spec, and so gives the zero state in place of huge numbers.

    Args:
      policy: The policy to act with.
      name: The module's name.
    """

    def __init__(self, policy: TFPolicy, name: str | None = None) -> None:
        state_spec = _memory(policy.policy_state_spec)
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            RecordedInfo(tf.nest.map_structure(_drawn_as_zeros, state_spec), policy.info_spec),
            clip=False,
            observation_and_action_constraint_splitter=(
                policy.observation_and_action_constraint_splitter
            ),
            name=name,
        )
        self._policy = policy

    @staticmethod
    def initial_state(experience: Trajectory) -> Nest:
        """Finds the state from which to unroll experience that this policy collected.

        Args:
          experience: `[B, T, ...]` or `[T, ...]` rows.

        Returns:
          The state at each sequence's first row, `[B, ...]` or `[...]`.

        Raises:
          ValueError: If the experience holds no state.
        """
        if (state := recorded_state(experience)) is None:
            raise ValueError(
                "This experience holds no state. Collect it with a StateRecordingPolicy, into a "
                "buffer built on that policy's trajectory_spec."
            )
        time_axis = len(experience.step_type.shape) - 1
        return tf.nest.map_structure(lambda part: tf.gather(part, 0, axis=time_axis), state)

    def _get_initial_state(self, batch_size: types.Int | None) -> Nest:
        return self._policy.get_initial_state(batch_size)

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        return _record(self._policy.action(time_step, policy_state, seed), policy_state)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        return _record(self._policy.distribution(time_step, policy_state), policy_state)


def _drawn_as_zeros(spec: tf.TensorSpec) -> tf.TensorSpec:
    is_number = spec.dtype.is_floating or spec.dtype.is_integer
    return BoundedTensorSpec(spec.shape, spec.dtype, 0, 0, spec.name) if is_number else spec


def _record(step: PolicyStep, state: Nest) -> PolicyStep:
    return step._replace(info=RecordedInfo(_memory(state), step.info))


def _memory(state: Nest) -> Nest:
    return _graph.plain(state.memory if isinstance(state, ExploringState) else state, tuple)


def recorded_state(experience: Trajectory) -> Nest:
    """Or `None`. It goes by the field's name, since an export's info has a class of its own."""
    return getattr(experience.policy_info, "policy_state", None)
