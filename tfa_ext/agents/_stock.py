"""TF-Agents' own off-policy agents, made to report priorities and diagnostics, and to clone."""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.dqn.dqn_agent import DdqnAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _actions, _graph
from tfa_ext.agents._common import imitation
from tfa_ext.agents._common.diagnostics import Diagnostics, unmasked_squared_error
from tfa_ext.shapes._stock_agents import bootstrapping


class ActorCriticLossInfo(NamedTuple):
    """The `extra` in the `LossInfo` of the DDPG, TD3 and SAC agents that a `Run` builds.

    Args:
      actor_loss: A scalar.
      critic_loss: A scalar.
      priorities: `[B]`, the absolute TD error, as a mean over the critics.
    """

    actor_loss: tf.Tensor
    critic_loss: tf.Tensor
    priorities: tf.Tensor


class _SquaredErrors:
    """A loss function that notes its errors. A plain object, so checkpoints pass it by."""

    def __init__(self, diagnostics: Diagnostics | None) -> None:
        self._diagnostics = diagnostics
        self.errors: list[tf.Tensor] = []
        # Of the update that is being traced, for the actor's loss, which stock shows neither.
        self.experience: Any = None
        self.targets: Any = None

    def __call__(self, targets: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        self.errors.append(targets - values)
        self.targets = targets
        if self._diagnostics:
            return unmasked_squared_error(self._diagnostics, targets, values)
        return tf.square(self.errors[-1])


class _ReportsPriorities:
    """With `diagnostics`, give the optimisers by keyword, and as legacy Keras ones."""

    action_spec: Any
    _actor_network: Any

    def __init__(
        self,
        *args: Any,
        diagnostics: Diagnostics | None = None,
        cloning: imitation.Cloning = 0.0,
        **kwargs: Any,
    ) -> None:
        if diagnostics:
            for part in ("actor", "critic"):
                note = diagnostics.gradient_norm(f"{part}_gradient_norm")
                kwargs[f"{part}_optimizer"].gradient_transformers.append(note)
        squared_errors = _SquaredErrors(diagnostics)
        super().__init__(*args, td_errors_loss_fn=squared_errors, **kwargs)  # type: ignore[call-arg]
        self._squared_errors = squared_errors
        self._diagnostics = diagnostics
        self._cloning = cloning

    @_graph.no_autograph
    def actor_loss(
        self, time_steps: TimeStep, weights: types.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        loss = super().actor_loss(time_steps, weights, training)  # type: ignore[misc]
        seen = self._squared_errors
        if not self._cloning or seen.experience is None:
            return loss
        proposed, _ = self._actor_network(time_steps.observation, time_steps.step_type, ())
        losses = imitation.of_actor(proposed, seen.experience.action[:, 0], self.action_spec)
        size = tf.stop_gradient(tf.reduce_mean(tf.abs(seen.targets)))
        return loss + size * tf.reduce_mean(imitation.weighted(self._cloning, losses))

    @_graph.no_autograph
    def _train(self, experience: Trajectory, weights: types.Tensor | None = None) -> LossInfo:
        errors = self._squared_errors.errors = []
        self._squared_errors.experience = experience
        try:
            loss, extra = super()._train(experience, weights)  # type: ignore[misc]
        finally:
            self._squared_errors.experience = None
        priorities = tf.add_n([tf.abs(error) for error in errors]) / len(errors)
        return LossInfo(loss, ActorCriticLossInfo(extra.actor_loss, extra.critic_loss, priorities))


class Ddpg(_ReportsPriorities, agents.DdpgAgent):
    def actor_loss(
        self, time_steps: TimeStep, weights: types.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        weights = bootstrapping.for_ddpg_actor(weights, self.action_spec)
        return super().actor_loss(time_steps, weights, training)


class Td3(_ReportsPriorities, agents.Td3Agent):
    pass


class Sac(_ReportsPriorities, agents.SacAgent):
    def _actions_and_log_probs(self, time_steps: TimeStep, training: bool = False) -> Any:
        actions, log_probs = super()._actions_and_log_probs(time_steps, training)
        # Only the actor's loss asks with `training`.
        if training and self._diagnostics:
            self._diagnostics.record(
                entropy=-tf.reduce_mean(log_probs), temperature=tf.exp(self._log_alpha)
            )
        return actions, log_probs


class FixedTemperatureSac(Sac):
    """Give it an optimiser with the rate 0. Its temperature's loss costs no pass of the actor."""

    def alpha_loss(
        self, time_steps: TimeStep, weights: types.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        (log_alpha,) = tf.nest.flatten(self._log_alpha)
        return 0.0 * log_alpha


class CloningDqn(agents.DqnAgent):
    def __init__(self, *args: Any, cloning: imitation.Cloning, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._cloning = cloning
        self._splitter = kwargs.get("observation_and_action_constraint_splitter")

    def _loss(self, experience: Trajectory, *args: Any, **kwargs: Any) -> LossInfo:
        loss, extra = super()._loss(experience, *args, **kwargs)
        rows = tf.nest.map_structure(lambda field: field[:, :-1], experience)
        split = self._splitter
        observation, mask = split(rows.observation) if split else (rows.observation, None)
        values, _ = self._q_network(observation, step_type=rows.step_type)
        chosen = _actions.indices(rows.action, self.action_spec, _graph.dimensions(rows.step_type))
        losses = imitation.conservative(
            values, mask, chosen, _actions.sizes(self.action_spec), spares_best=False
        )
        losses = tf.where(rows.is_boundary(), 0.0, imitation.weighted(self._cloning, losses))
        # As the stock loss: a sum over time, and a mean over the batch.
        return LossInfo(loss + tf.reduce_mean(tf.reduce_sum(losses, axis=1)), extra)


class CloningDdqn(CloningDqn, DdqnAgent):
    pass
