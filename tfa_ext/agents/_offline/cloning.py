"""An actor with memory that imitates logged actions, each as much as its weight says."""

from typing import Any

import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies import GreedyPolicy
from tf_agents.trajectories import TimeStep, Trajectory

from tfa_ext import shapes
from tfa_ext._tf import _actions, _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import base, imitation
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.networks import RecurrentActorNetwork
from tfa_ext.networks._masked import Splitter, masked, restricted
from tfa_ext.policies._keyed import SamplingActorPolicy

_GRADIENT_NORM = 10.0


class CloningAgent(TFAgent):
    """With weights that grow with the actions' advantages, this improves on the logs."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        actor: RecurrentActorNetwork,
        optimizer: Any,
        *,
        splitter: Splitter | None,
        train_step_counter: tf.Variable,
        diagnostics: Diagnostics,
    ) -> None:
        tf.Module.__init__(self)
        actor.create_variables()
        self._actor, self._optimizer = actor, optimizer
        self._splitter, self._diagnostics = splitter, diagnostics
        whole = masked(actor, splitter, _graph.plain(time_step_spec.observation), action_spec)
        policy = SamplingActorPolicy(time_step_spec, action_spec, whole)
        super().__init__(
            time_step_spec,
            action_spec,
            GreedyPolicy(policy),
            policy,
            train_sequence_length=None,
            train_step_counter=train_step_counter,
        )
        # Adam's moments exist from here on, so that every checkpoint holds them.
        weights = self.trainable_variables
        optimizer.apply_gradients(zip(map(tf.zeros_like, weights), weights))

    def update(self, rows: Trajectory, weights: Any, state: Nest) -> tuple[tf.Tensor, Nest]:
        """One step on `[B, T]` rows that follow `state`. Gives the loss and the next state."""
        seen, mask = (
            self._splitter(rows.observation) if self._splitter else (rows.observation, None)
        )
        with tf.GradientTape() as tape:
            features, state = self._actor.features(seen, rows.step_type, state, training=True)
            proposed = self._actor.distribution(features)
            if mask is not None:
                proposed = restricted(proposed, mask, _actions.sizes(self.action_spec))
            losses = imitation.of_distribution(proposed, rows.action, self.action_spec)
            loss = _replicas.masked_mean(losses, shapes.valid_mask(rows), weights)
        variables = self.trainable_variables
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        gradients, norm = tf.clip_by_global_norm(gradients, _GRADIENT_NORM)
        self._optimizer.apply_gradients(zip(gradients, variables))
        self._diagnostics.record(gradient_norm=norm)
        self.train_step_counter.assign_add(1)
        return loss, state

    def _train(self, experience: Trajectory, weights: tf.Tensor | None) -> LossInfo:
        return LossInfo(self.update(experience, base.for_each_row(weights, experience), ())[0], ())
