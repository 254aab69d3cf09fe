"""Recurrent DQN, after R2D2 (Kapturowski et al., 2019)."""

from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks import Network
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._tf import _actions
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import base, imitation
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.agents._common.discounts import MultiDiscountTargets, bands_for
from tfa_ext.agents._common.recurrent import RecurrentAgent
from tfa_ext.agents._q.base import Epsilon, ErrorLoss, QAgent, QLossInfo
from tfa_ext.networks import RecurrentQNetwork
from tfa_ext.networks._masked import Splitter
from tfa_ext.networks._parts import LayerSource

_OWN = _defaults.RecurrentDqn


@gin.configurable(module="tfa_ext.agents")
class RecurrentDqnAgent(QAgent, RecurrentAgent):
    """Double Q-learning with long memory. With no arguments it is `--agent=recurrent_dqn`.

    Train it on samples of `make_buffer`, about once in 32 steps. `train` and `loss` also take
    `[T]`, `[B, T]` or a list of episodes from any buffer, and weights of shape `[B]` or `[B, T]`.
    The loss is a mean over real transitions, and its `extra` is a `QLossInfo`.

    For a loss of your own, pass `td_errors_loss_fn`, or override `_loss(experience, weights,
    training=False)`. That gets `[B, T]` rows and returns a `LossInfo`. `train` descends its `loss`,
    also for the layers that a subclass adds. `q_values` and `features` give it parts to build on.

    Args:
      time_step_spec: The environment's time steps.
      action_spec: Bounded integers. Of several, each has its own outputs in `q_network` and its
        own flags in a mask, side by side, and the action's value is the mean of theirs.
      q_network: Any TF-Agents Q network. By default, a `RecurrentQNetwork`.
      optimizer: By default Adam, whose rate halves four times as the updates go on.
      observation_and_action_constraint_splitter: Maps an observation to the network's input
        and a mask of legal actions, which holds in acting and in targets.
      epsilon_greedy: A number, one for each environment, a function that gives either, or a
        Keras `LearningRateSchedule` over the number of updates. By default it falls from 1 in the
        first updates, to a rate of each environment's own.
      n_step_update: A number gives n-step returns, which shorten at the end of a sequence.
      lambda_: Of the λ-returns that are used otherwise. By default, 0.8.
      shorter_gammas: Discounts below `gamma`, in rising order. The value is learned as a sum of
        bands, one for each discount, so that late rewards do not drown early ones. By default,
        those of `(0, 0.9)` below `gamma`; none without `normalize_values`, or if you pass a network
        that lacks `heads=len(shorter_gammas) + 1`.
      normalize_values: Whether each band is learned in units of its own running size, so that
        the scale of the rewards does not matter. By default it is, unless rewards are scaled.
      advantage_penalty: The weight of a loss on the variance between actions in each band but the
        first, which keeps a seldom tried action near the others. By default it is 1 with bands and
        over ten actions, and else 0.
      burn_in: The rows that only warm up the state, in a window that does not open an episode.
      trim_padding: Whether an update skips the columns that are all padding. By default it does,
        except on the batches of `make_buffer`, whose fixed shape is faster. Under XLA it cannot.
      stored_state: Whether the collect policy records its state for windows to start from.
      value_rescaling: Whether the network learns `returns.rescale_value` of the return.
      target_q_network: By default, a copy of `q_network`.
      target_update_tau: How far a target network moves towards its online one.
      target_update_period: The updates between those moves.
      td_errors_loss_fn: Maps targets and values to a loss for each. By default, the square.
      gamma: The discount.
      reward_scale_factor: Multiplies rewards.
      gradient_clipping: The highest global norm of a gradient, or `None` for no limit.
      cloning: The weight of a loss that raises the values of the data's actions over the others,
        for learning from demonstrations. A function maps the batch size to `[B]` weights.
      normalize_observations: Scales float fields by their moments in the batches that were trained
        on. By default it does, unless an encoder needs them raw. The policies do the
        same, and `_loss` gets the scaled rows.
      encoder: An `Encoder` subclass for the networks that the agent builds itself.
      train_step_counter: Counts updates. By default, the agent's own int64 variable.
      name: The agent's name.
      emit_log_probability: Whether the policies give each action's log probability, which
        `policy_step.get_log_probability` finds in their info.
      diagnostics: A `Diagnostics` that each update reports to. `None` costs nothing.
      debug_summaries: Whether updates write summaries of their errors and values.
      summarize_grads_and_vars: Whether they write each variable's and gradient's histogram.

    Raises:
      ValueError: If the action is not bounded integers, `q_network` does not give a value for
        each action, or a number is out of its range.
    """

    _DEFAULTS = _OWN

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Network | None = None,
        optimizer: tf.keras.optimizers.Optimizer | None = None,
        *,
        observation_and_action_constraint_splitter: Splitter | None = None,
        epsilon_greedy: Epsilon | None = None,
        n_step_update: int | None = None,
        burn_in: int = 0,
        stored_state: bool = True,
        value_rescaling: bool = _OWN.value_rescaling,
        target_q_network: Any = None,
        target_update_tau: float = _OWN.target_tau,
        target_update_period: int = 1,
        td_errors_loss_fn: ErrorLoss | None = None,
        gamma: float = _OWN.gamma,
        reward_scale_factor: float = 1.0,
        gradient_clipping: float | None = 10.0,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
        encoder: LayerSource | None = None,
        normalize_observations: bool | None = None,
        lambda_: float | None = None,
        shorter_gammas: Sequence[float] | None = None,
        normalize_values: bool | None = None,
        trim_padding: bool | None = None,
        diagnostics: Diagnostics | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        cloning: imitation.Cloning = 0.0,
        advantage_penalty: float | None = None,
        emit_log_probability: bool = False,
    ) -> None:
        tf.Module.__init__(self, name=name)
        base.check_range("burn_in", burn_in, 0)
        self._horizons = MultiDiscountTargets(
            _OWN,
            gamma=gamma,
            shorter_gammas=bands_for(q_network, shorter_gammas),
            n_step=n_step_update,
            lambda_=lambda_,
            reward_scale=reward_scale_factor,
            normalize=normalize_values,
            rescale=value_rescaling,
        )
        heads = self._horizons.heads
        if advantage_penalty is None:
            advantage_penalty = _OWN.advantage_penalty(heads, _actions.count(action_spec))
        base.check_range("advantage_penalty", advantage_penalty, 0)
        if advantage_penalty and not heads:
            raise ValueError(
                "advantage_penalty has no effect without shorter_gammas. Leave it out."
            )
        self._advantage_penalty = advantage_penalty
        self._burn_in = burn_in
        self._cloning = imitation.checked(cloning)
        self._trim_padding = trim_padding
        super().__init__(
            time_step_spec,
            action_spec,
            q_network,
            optimizer,
            splitter=observation_and_action_constraint_splitter,
            epsilon_greedy=epsilon_greedy,
            emit_log_probability=emit_log_probability,
            encoder=encoder,
            normalize_observations=normalize_observations,
            target_q_network=target_q_network,
            target_update=(target_update_tau, target_update_period),
            td_errors_loss_fn=td_errors_loss_fn,
            stored_state=stored_state,
            gradient_clipping=gradient_clipping,
            train_step_counter=train_step_counter,
            diagnostics=diagnostics,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
        )

    def _default_network(
        self, spec: Nest, action_spec: Nest, encoder: LayerSource | None
    ) -> Network:
        return RecurrentQNetwork(spec, action_spec, encoder=encoder, heads=self._horizons.heads)

    def _loss(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> LossInfo:
        window = self._window(experience, weights)
        rows, state, horizons = window.rows, self._first_state(experience), self._horizons
        values, target_values = (
            horizons.bands(self._window_values(network, window, state, learns), by_action=True)
            for network, learns in ((self._q_network, training), (self._target_q_network, False))
        )
        greedy = _actions.best(horizons.total(values), self._mask(rows), self._sizes)
        following = horizons.plain(_actions.select(target_values, greedy, self._sizes)[..., 1:])
        targets = horizons.targets(rows, window.valid, following)

        taken = self._taken(values, rows)[..., :-1]
        pairs = zip(tf.unstack(targets, horizons.count), tf.unstack(taken, horizons.count))
        loss = window.mean(tf.add_n([self._td_errors_loss_fn(*pair) for pair in pairs]))
        if self._advantage_penalty:
            later = values[1:, :, :-1]
            advantages = later - tf.reduce_mean(later, axis=-1, keepdims=True)
            variances = tf.reduce_mean(advantages * advantages, axis=-1)
            loss += self._advantage_penalty * window.mean(tf.reduce_sum(variances, axis=0))
        if self._cloning:
            # Like the TD errors, they are in the units that the network learns.
            total, unit = (tf.reduce_sum(horizons.sized(v), 0) for v in (values, 0 * values + 1))
            loss += window.mean(self._cloning_losses(total / tf.stop_gradient(unit), rows)[:, :-1])
        errors = tf.reduce_sum(horizons.sized(targets - taken), axis=0)
        if training:
            self._report(window.valid, horizons.total(taken), errors)
        priorities = window.priorities(tf.reduce_sum(tf.abs(targets - taken), axis=0))
        return LossInfo(
            loss + base.regularization(self._q_network),
            QLossInfo(window.in_place(errors), priorities),
        )
