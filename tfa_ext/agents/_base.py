"""What our agents share: any input shape, stored state, and the update itself."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import Trajectory
from tf_agents.utils import common

from tfa_ext import _batching, _graph
from tfa_ext._graph import Nest
from tfa_ext.agents import _replicas
from tfa_ext.policies import StateRecordingPolicy


def adam(learning_rate: Any) -> Any:
    """Adam as one op for each variable. Keras' newer class takes some twenty."""
    return tf.keras.optimizers.legacy.Adam(learning_rate)


def check_range(name: str, value: Any, low: float, high: float = float("inf")) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must lie between {low} and {high}, not {value}.")


class SequenceAgent(_batching.AnyOuterDims, TFAgent):
    """A `TFAgent` for sequences of any length, traced once."""

    def __init__(
        self,
        policy: TFPolicy,
        collect_policy: TFPolicy,
        *,
        stored_state: bool,
        gradient_clipping: float | None,
        train_step_counter: tf.Variable | None,
    ) -> None:
        self._stored_state = stored_state and bool(tf.nest.flatten(policy.policy_state_spec))
        self._gradient_clipping = gradient_clipping
        if train_step_counter is None:
            train_step_counter = tf.Variable(
                0,
                dtype=tf.int64,
                trainable=False,
                aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
            )
        TFAgent.__init__(
            self,
            policy.time_step_spec,
            policy.action_spec,
            policy,
            StateRecordingPolicy(collect_policy) if self._stored_state else collect_policy,
            train_sequence_length=None,
            train_step_counter=train_step_counter,
        )

    def _spec_for(self, experience: Trajectory) -> Nest:
        spec = _graph.plain(self.training_data_spec)
        # Data from another policy, such as a random one, unrolls from the zero state.
        return (
            spec
            if hasattr(experience.policy_info, "policy_state")
            else spec._replace(policy_info=())
        )

    def _first_state(self, experience: Trajectory) -> Nest:
        """The state in which the collecting policy met each sequence's first row."""
        zeros = self.policy.get_initial_state(tf.shape(experience.step_type)[0])
        if not hasattr(experience.policy_info, "policy_state"):
            return zeros
        stored = StateRecordingPolicy.initial_state(experience)
        return tf.nest.pack_sequence_as(zeros, tf.nest.flatten(stored))

    def _descend(self, optimizer: Any, gradients: Sequence[Any], variables: Sequence[Any]) -> None:
        if self._gradient_clipping is not None:
            gradients = _replicas.clip_by_global_norm(gradients, self._gradient_clipping)
        _replicas.apply_gradients(optimizer, gradients, variables)

    def _follow(self, online: Any, targets: Any, tau: float, period: int) -> None:
        """Moves `targets` towards `online`, after every `period`-th update."""

        def move() -> None:
            common.soft_variables_update(online, targets, tau, tau_non_trainable=1.0)

        def move_if_due() -> None:
            _graph.when(tf.equal(self.train_step_counter % period, 0), move)

        _replicas.once(move if period == 1 else move_if_due)

    def _finish_step(self, losses: dict[str, tf.Tensor]) -> None:
        if self.summaries_enabled:
            step = tf.cast(self.train_step_counter, tf.int64)
            for name, value in losses.items():
                tf.summary.scalar(f"Losses/{name}", value, step)
        self.train_step_counter.assign_add(1)


def regularization(*networks: Any) -> Any:
    """The networks' own losses, as this replica's share."""
    losses = [loss for network in networks for loss in network.losses]
    return tf.add_n(losses) / _replicas.count() if losses else 0.0
