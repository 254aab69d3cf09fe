"""What DQN(λ) and PQN share: their returns, and the regression on them."""

from typing import Any, ClassVar

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks import Network
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext import returns
from tfa_ext._system import _defaults
from tfa_ext._system._lambda_configs import LambdaConfig
from tfa_ext._tf import _actions, _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import arguments, base, imitation
from tfa_ext.agents._common.horizons import Horizons
from tfa_ext.agents._q.base import QAgent, QLossInfo
from tfa_ext.networks import FieldEncoder, RecurrentQNetwork
from tfa_ext.networks._parts import LayerSource
from tfa_ext.shapes import _batching


class LambdaAgent(QAgent):
    """Q-learning on λ-returns.

    Args:
      q_network: Any TF-Agents Q network, with or without memory. By default, one without, whose
        layer norm does the work of a target network.
      epsilon_greedy: A number, one for each environment, a function that gives either, or a
        Keras `LearningRateSchedule` over the number of updates. By default it falls from 1 to
        0.05 in the first updates.
    """

    _CONFIG: ClassVar[type[LambdaConfig]] = LambdaConfig

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *args: Any,
        name: str | None = None,
        # A subclass gives these.
        target_update: tuple[float, int] | None,
        cloning: imitation.Cloning,
        **keywords: Any,
    ) -> None:
        tf.Module.__init__(self, name=name)
        shared = arguments.taken_by(QAgent, keywords)
        config = self._config = arguments.config_from(self._CONFIG, keywords)
        self._cloning = imitation.checked(cloning)
        self._horizons = Horizons([0.0], config.reward_scale, config.normalize_rewards)
        super().__init__(
            time_step_spec,
            action_spec,
            *args,
            target_update=target_update,
            gradient_clipping=config.gradient_clipping or None,
            **shared,
        )

    @_graph.no_autograph
    def compute_returns(self, experience: Trajectory) -> tuple[tf.Tensor, tf.Tensor]:
        """Computes λ-returns from one pass of the online network.

        Args:
          experience: `[B, T]` consecutive rows, which may span episodes.

        Returns:
          The returns and their TD errors, both `[B, T - 1]`. A row that is not a transition has
          the error 0.
        """
        # A cache calls this from its buffer's device.
        with tf.device(self._q_network.variables[0].device):
            valid = _batching.valid_before_last(experience)
            targets, errors = self._returns_and_errors(experience, valid)
        return targets[:, :-1], errors[:, :-1]

    def _returns_and_errors(
        self, experience: Trajectory, valid: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """All are `[B, T]`."""
        rows = self._as_seen(experience)
        values, _ = self._unroll(self._q_network, rows, self._first_state(rows))
        values *= self._horizons.unit()
        targets = self._returns(rows, values, valid)
        return targets, tf.where(valid, targets - self._taken(values, rows), 0.0)

    def _default_network(
        self, spec: Nest, action_spec: Nest, encoder: LayerSource | None
    ) -> Network:
        return RecurrentQNetwork(
            spec,
            action_spec,
            input_fc_layer_params=(),
            rnn_size=(),
            encoder=encoder or FieldEncoder,
            layer_norm=_defaults.LambdaDqn.layer_norm,
        )

    def _regress(self, *batch: Any) -> LossInfo:
        """One update on the arguments of `_regression_loss`."""
        with tf.GradientTape() as tape:
            info = self._regression_loss(*batch)
        self._minimize(tape, info.loss)
        return info

    def _regression_loss(
        self,
        rows: Trajectory,
        targets: tf.Tensor,
        valid: tf.Tensor,
        weights: types.Tensor | None,
        training: bool = True,
    ) -> LossInfo:
        """All are `[B, T]`."""
        values, _ = self._unroll(self._q_network, rows, self._first_state(rows), training)
        taken = self._taken(values, rows) * self._horizons.unit()
        errors = tf.where(valid, targets - taken, 0.0)
        if training:
            self._report(valid, taken, errors)
        info = self._loss_info(targets, taken, errors, valid, weights)
        if not self._cloning:
            return info
        cloning = _replicas.masked_mean(self._cloning_losses(values, rows), valid, weights)
        return info._replace(loss=info.loss + cloning)

    def _loss_info(
        self,
        targets: tf.Tensor,
        taken: tf.Tensor,
        errors: tf.Tensor,
        valid: tf.Tensor,
        weights: types.Tensor | None,
    ) -> LossInfo:
        loss = _replicas.masked_mean(self._losses(targets, taken), valid, weights)
        extra = QLossInfo(errors, tf.reduce_max(tf.abs(errors), axis=1))
        return LossInfo(loss + base.regularization(self._q_network), extra)

    def _losses(self, targets: tf.Tensor, taken: tf.Tensor) -> tf.Tensor:
        """In the units that the network learns."""
        unit = self._horizons.unit()
        return self._td_errors_loss_fn(targets / unit, taken / unit)

    def _returns(self, rows: Trajectory, values: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
        """`[B, T]` returns that bootstrap from `[B, T, A]` values.

        The last row is valid only as a true end, where what follows counts for nothing.
        """
        best = _actions.highest(values, self._mask(rows), self._sizes)
        config, goes_on = self._config, valid
        if config.estimator == "watkins":
            goes_on &= self._taken(values, rows) >= best
        traces = _graph.of_next_row(tf.cast(goes_on, tf.float32))
        steps = (
            config.reward_scale * rows.reward,
            config.gamma * rows.discount,
            _graph.of_next_row(best),
        )
        if config.lambda_ == "median":
            return returns.median_lambda_returns(*steps, traces)
        if config.lambda_ == "bounded":
            limit = config.max_td_error
            return returns.bounded_lambda_returns(*steps, best, limit, traces, valid)
        return returns.lambda_returns(*steps, float(config.lambda_) * traces)
