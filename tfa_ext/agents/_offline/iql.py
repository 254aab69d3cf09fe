"""Implicit Q-learning (Kostrikov et al., 2022), with one memory under the actor and the critics.

No value of an action that the logs did not take is ever read, so none can run away.
"""

from typing import Any

import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies import GreedyPolicy
from tf_agents.trajectories import TimeStep, Trajectory

from tfa_ext import _targets, shapes
from tfa_ext._tf import _actions, _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import imitation
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.networks import RecurrentActorNetwork, _dense, _heads
from tfa_ext.networks._masked import Splitter, masked, restricted
from tfa_ext.policies._keyed import SamplingActorPolicy

_MOST_WEIGHT = 100.0
_SCALE_RATE = 0.01
_GRADIENT_NORM = 10.0


class IqlAgent(TFAgent):
    """`Q = base + advantage` and `V = base + edge`, where the edge is an expectile of advantages.

    The base takes up what a state is worth, which can be a hundred times what an action adds.
    The actor imitates each logged action with the weight `exp(inverse_temperature * (Q - V))`,
    in units of the typical `Q - V`. Call `calibrate` before the first update.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        actor: RecurrentActorNetwork,
        optimizer: Any,
        *,
        splitter: Splitter | None,
        hidden_sizes: tuple[int, ...],
        gamma: float,
        lambda_: float,
        expectile: float,
        inverse_temperature: float,
        train_step_counter: tf.Variable,
        diagnostics: Diagnostics,
    ) -> None:
        tf.Module.__init__(self)
        actor.create_variables()
        self._actor, self._critic = actor, actor._new_critic(heads=1)
        last = _dense.Dense(2, kernel_initializer="zeros")
        self._state_head = [*_heads.hidden_layers(hidden_sizes, layer_norm=True), last]
        _dense.apply(self._state_head, tf.zeros([1, actor._feature_count()]))
        self._optimizer, self._splitter, self._diagnostics = optimizer, splitter, diagnostics
        self._gamma, self._lambda = gamma, lambda_
        self._expectile, self._inverse_temperature = expectile, inverse_temperature
        # The lowest and highest possible value, and the centre and spread of the usual ones.
        self._range, self._units = (tf.Variable([0.0, 1.0], False) for _ in range(2))
        # The mean squares of a return less the base, and of Q - V.
        self._squares = tf.Variable([1.0, 1.0], False)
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

    def calibrate(self, rows: Trajectory) -> None:
        """Takes the range and the units of values from `[B, T]` rows that stand for the logs."""
        valid = shapes.valid_mask(rows)
        rewards, discounts = rows.reward[valid], self._gamma * rows.discount[valid]
        centre = tf.reduce_sum(rewards) / tf.reduce_sum(1 - discounts)
        values = tf.fill([1, *rows.reward.shape], centre)
        returns = _targets.whole_returns(rows, valid, values, [self._gamma], 1.0)[0]
        spread = tf.math.reduce_std(returns[valid]) + 1e-3 * tf.abs(centre)
        self._units.assign([centre, tf.where(spread > 0, spread, 1.0)])
        extremes = tf.reduce_min(rewards), tf.reduce_max(rewards)
        self._range.assign(tf.stack([min(extremes[0], 0), max(extremes[1], 0)]) / (1 - self._gamma))

    def update(self, rows: Trajectory, state: Nest) -> tuple[tf.Tensor, Nest]:
        """One step on `[B, T]` rows that follow `state`. Gives the loss and the next state."""
        seen, mask = rows.observation, None
        if self._splitter:
            seen, mask = self._splitter(seen)
        valid = shapes.valid_mask(rows)
        with tf.GradientTape() as tape:
            features, state = self._actor.features(seen, rows.step_type, state, training=True)
            loss, weights = self._critic_loss(rows, valid, features)
            proposed = self._actor.distribution(features)
            if mask is not None:
                proposed = restricted(proposed, mask, _actions.sizes(self.action_spec))
            losses = imitation.of_distribution(proposed, rows.action, self.action_spec)
            loss += _replicas.masked_mean(weights * losses, valid)
        variables = self.trainable_variables
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        gradients, norm = tf.clip_by_global_norm(gradients, _GRADIENT_NORM)
        self._optimizer.apply_gradients(zip(gradients, variables))
        self._diagnostics.record(gradient_norm=norm)
        self.train_step_counter.assign_add(1)
        return loss, state

    def _train(self, experience: Trajectory, weights: tf.Tensor | None) -> LossInfo:
        if weights is not None:
            raise ValueError("The offline agent weighs rows by their advantages. Pass no weights.")
        return LossInfo(self.update(experience, ())[0], ())

    def _critic_loss(
        self, rows: Trajectory, valid: tf.Tensor, features: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Also gives each row's `[B, T]` weight for the actor."""

        def mean(values: tf.Tensor) -> tf.Tensor:
            return _replicas.masked_mean(values, valid)

        outputs = _dense.apply(self._state_head, tf.reshape(features, [-1, features.shape[-1]]))
        base, edge = tf.unstack(tf.reshape(outputs, [*_graph.dimensions(valid), 2]), axis=-1)
        advantage = self._critic.score(features, rows.action)[..., 0]
        centre, spread = tf.unstack(self._units)
        base = centre + spread * base
        unit = spread * tf.sqrt(self._squares[0] + 1e-8)

        values = tf.clip_by_value(base + unit * edge, self._range[0], self._range[1])
        returns = _targets.whole_returns(rows, valid, values[None], [self._gamma], self._lambda)[0]
        surprise = tf.stop_gradient(returns) - base
        gap = tf.stop_gradient(advantage) - edge
        rate = tf.maximum(1 / tf.cast(self.train_step_counter + 1, tf.float32), _SCALE_RATE)
        squares = tf.stop_gradient([mean((surprise / spread) ** 2), mean(gap**2)])
        squares = self._squares.assign_add(rate * (squares - self._squares))

        surprise /= spread * tf.sqrt(squares[0] + 1e-8)
        error = tf.stop_gradient(surprise) - advantage
        sides = tf.where(gap > 0, self._expectile, 1 - self._expectile)
        self._diagnostics.record(
            q_mean=mean(base + unit * advantage), td_error=unit * mean(tf.abs(error))
        )
        exponents = self._inverse_temperature * gap * tf.math.rsqrt(squares[1] + 1e-12)
        weights = tf.stop_gradient(tf.minimum(tf.exp(exponents), _MOST_WEIGHT))
        return mean(surprise**2 + error**2 + sides * gap**2), weights / (mean(weights) + 1e-12)
