"""What all of our agents share: any input shape, stored state, and an optimiser's step."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.networks import Network
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types
from tf_agents.utils import common, eager_utils

from tfa_ext._tf import _graph, _replicas, _xla
from tfa_ext._tf._checkpoints import RestoredWhole
from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import Normalizer
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.networks import FieldEncoder
from tfa_ext.networks._encoder import needs_raw_observations
from tfa_ext.networks._masked import Splitter
from tfa_ext.policies import StateRecordingPolicy
from tfa_ext.policies._state_recording import recorded_state
from tfa_ext.policies._trials import trial_of
from tfa_ext.shapes import _batching

# For fewer, a loop round the optimiser takes longer to trace than it saves in compiling.
_MANY_VARIABLES = 20


def check_range(name: str, value: Any, low: float, high: float = float("inf")) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must lie between {low} and {high}, not {value}.")


def check_used(encoder: Any, *networks: Any) -> None:
    is_default = (
        encoder.func if isinstance(encoder, functools.partial) else encoder
    ) is FieldEncoder
    if encoder and not is_default and all(network is not None for network in networks):
        raise ValueError(
            "encoder serves the agent's default networks, but you gave your own. Pass it to them."
        )


def normalizer(
    wanted: bool | None, spec: Nest, splitter: Splitter | None, *networks: Network
) -> Normalizer:
    return Normalizer(
        spec, not needs_raw_observations(*networks) if wanted is None else wanted, splitter
    )


def has_own_loss(agent: TFAgent) -> bool:
    return not str(type(agent)._loss.__module__).startswith("tfa_ext.")


def check_own_loss(agent: TFAgent, advice: str) -> None:
    """For an update that does not go through `_loss`, and so would ignore a subclass's."""
    if has_own_loss(agent):
        raise ValueError(
            f"{type(agent).__name__} overrides _loss, but this update never descends it. {advice}"
        )


class SequenceAgent(RestoredWhole, _batching.AnyOuterDims, TFAgent):
    """A `TFAgent` for sequences of any length, traced once."""

    _GATE = "_collect_policy"

    def __init__(
        self,
        policy: TFPolicy,
        collect_policy: TFPolicy,
        *,
        stored_state: bool,
        gradient_clipping: float | None,
        train_step_counter: tf.Variable,
        diagnostics: Diagnostics | None,
        debug_summaries: bool,
        summarize_grads_and_vars: bool,
    ) -> None:
        self._diagnostics = diagnostics
        self._stored_state = stored_state and bool(tf.nest.flatten(policy.policy_state_spec))
        self._gradient_clipping = gradient_clipping
        TFAgent.__init__(
            self,
            policy.time_step_spec,
            policy.action_spec,
            policy,
            StateRecordingPolicy(collect_policy) if self._stored_state else collect_policy,
            train_sequence_length=None,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
            train_step_counter=train_step_counter,
        )
        self._guard_restores()

    def _spec_for(self, experience: Trajectory) -> Nest:
        spec = _graph.plain(self.training_data_spec)
        # Data from another policy, such as a random one, unrolls from the zero state.
        is_foreign = recorded_state(experience) is None and trial_of(experience) is None
        return spec._replace(policy_info=()) if is_foreign else spec

    def _keeps_shapes(self, experience: Trajectory) -> bool:
        """Whether batches always have this shape, so that an update may be traced for it alone."""
        return _xla.is_compiling()

    def _traced(
        self, key: Any, method: Any, experience: Trajectory, weights: types.Tensor | None
    ) -> Any:
        # Inside a caller's graph, shapes that are known stay known, which makes a faster update.
        if tf.executing_eagerly() or not self._keeps_shapes(experience):
            return super()._traced(key, method, experience, weights)
        return method(experience, weights=weights)

    def _first_state(self, experience: Trajectory) -> Nest:
        """The state in which the collecting policy met each sequence's first row."""
        zeros = self.policy.get_initial_state(tf.shape(experience.step_type)[0])
        if recorded_state(experience) is None:
            return zeros
        stored = StateRecordingPolicy.initial_state(experience)
        return tf.nest.pack_sequence_as(zeros, tf.nest.flatten(stored))

    def _descend(
        self,
        optimizer: types.Optimizer,
        gradients: Sequence[Any],
        variables: Sequence[Any],
        report_as: str | None = "gradient_norm",
    ) -> None:
        reached = [pair for pair in zip(gradients, variables) if pair[0] is not None]
        gradients, variables = zip(*reached) if reached else (gradients, variables)
        diagnostics = self._diagnostics if report_as else None

        def step() -> tuple[()]:
            if diagnostics or self._gradient_clipping is not None:
                norm = _replicas.global_norm(gradients)
            if diagnostics:
                diagnostics.record(**{str(report_as): norm})
            slopes = gradients
            if self._gradient_clipping is not None:
                slopes, _ = tf.clip_by_global_norm(slopes, self._gradient_clipping, norm)
            self._summarize_gradients(slopes, variables)
            _replicas.apply_gradients(optimizer, slopes, variables)
            return ()

        if len(variables) < _MANY_VARIABLES:
            step()
        else:
            _xla.apart(step)

    def _summarize_gradients(self, gradients: Sequence[Any], variables: Sequence[Any]) -> None:
        if self.summarize_grads_and_vars:
            pairs = list(zip(gradients, variables))
            eager_utils.add_variables_summaries(pairs, self._summary_step())
            eager_utils.add_gradients_summaries(pairs, self._summary_step())

    def _summarize(self, valid: tf.Tensor, **values: tf.Tensor) -> None:
        """Writes the debug summaries of each of `values`, over the rows that are `valid`."""
        for name, value in values.items() if self.debug_summaries else ():
            common.generate_tensor_summaries(name, value[valid], self._summary_step())

    def _summary_step(self) -> tf.Tensor:
        return tf.cast(self.train_step_counter, tf.int64)

    def _finish_step(self, losses: dict[str, tf.Tensor]) -> None:
        if self.summaries_enabled:
            for name, value in losses.items():
                tf.summary.scalar(f"Losses/{name}", value, self._summary_step())
        self.train_step_counter.assign_add(1)


def regularization(*networks: Any) -> Any:
    """The networks' own losses, as this replica's share."""
    losses = [loss for network in networks for loss in network.losses]
    return tf.add_n(losses) / _replicas.count() if losses else 0.0


def for_each_row(weights: tf.Tensor | None, experience: Trajectory) -> tf.Tensor:
    """`[B, T]` weights, from any form that `train` takes."""
    ones = tf.ones_like(experience.discount)
    if weights is None:
        return ones
    return ones * (weights[:, None] if weights.shape.rank == 1 else weights)
