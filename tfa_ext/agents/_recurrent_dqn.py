"""Recurrent DQN, after R2D2 (Kapturowski et al., 2019)."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.utils import common

from tfa_ext import _actions, returns
from tfa_ext._graph import Nest
from tfa_ext.agents import _base
from tfa_ext.agents._q_base import QAgent, QLossInfo
from tfa_ext.agents._trace import Trace
from tfa_ext.policies._q import Splitter


class RecurrentDqnAgent(QAgent):
    """n-step double Q-learning on padded episodes or windows.

    `train` and `loss` take `[T]`, `[B, T]` or a list of episodes, and weights of shape `[B]` or
    `[B, T]`. The loss is a mean over real transitions. Its `extra` has `td_error`, `[B, T - 1]`,
    and `priorities`, `[B]`, for a prioritized buffer.

    Args:
      time_step_spec: The environment's time steps.
      action_spec: One bounded integer, of shape `()` or `(1,)`.
      q_network: Any TF-Agents Q network. By default, a duelling `RecurrentQNetwork`.
      optimizer: By default, Adam at 1e-3.
      observation_and_action_constraint_splitter: Maps an observation to the network's input
        and a mask of legal actions, which holds in acting and in targets.
      epsilon_greedy: A number, one for each environment, a function that gives either, or a
        Keras `LearningRateSchedule` over the number of updates.
      n_step_update: The rewards in a return. Returns shorten at the end of a sequence.
      burn_in: The rows that only warm up the state, in a window that does not open an episode.
      stored_state: Whether the collect policy records its state for windows to start from.
      value_rescaling: Whether the network learns `returns.rescale_value` of the return.
      target_q_network: By default, a copy of `q_network`.
      target_update_tau: How far the target moves towards the online network.
      target_update_period: The updates between those moves.
      td_errors_loss_fn: Maps targets and values to a loss for each. By default, the square.
      gamma: The discount.
      reward_scale_factor: Multiplies rewards.
      gradient_clipping: The highest global norm of the gradient.
      train_step_counter: An int32 or int64 variable. By default, the agent's own.
      name: The agent's name.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Any = None,
        optimizer: Any = None,
        *,
        observation_and_action_constraint_splitter: Splitter | None = None,
        epsilon_greedy: Any = 0.1,
        n_step_update: int = 3,
        burn_in: int = 0,
        stored_state: bool = True,
        value_rescaling: bool = True,
        target_q_network: Any = None,
        target_update_tau: float = 0.02,
        target_update_period: int = 1,
        td_errors_loss_fn: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
        gamma: float = 0.99,
        reward_scale_factor: float = 1.0,
        gradient_clipping: float | None = 10.0,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
    ) -> None:
        tf.Module.__init__(self, name=name)
        _base.check_range("n_step_update", n_step_update, 1)
        _base.check_range("burn_in", burn_in, 0)
        _base.check_range("gamma", gamma, 0, 1)
        self._n_step_update = n_step_update
        self._burn_in = burn_in
        self._value_rescaling = value_rescaling
        self._td_errors_loss_fn = td_errors_loss_fn or common.element_wise_squared_loss
        self._gamma = gamma
        self._reward_scale_factor = reward_scale_factor
        super().__init__(
            time_step_spec,
            action_spec,
            q_network,
            optimizer,
            splitter=observation_and_action_constraint_splitter,
            epsilon_greedy=epsilon_greedy,
            target_q_network=target_q_network,
            target_update_tau=target_update_tau,
            target_update_period=target_update_period,
            stored_state=stored_state,
            gradient_clipping=gradient_clipping,
            train_step_counter=train_step_counter,
        )

    def _loss(self, experience: Trajectory, weights: Any, training: bool = False) -> LossInfo:
        trace, state = Trace(experience, weights, self._burn_in), self._first_state(experience)
        rows = trace.rows
        values = self._trace_values(self._q_network, trace, state, training)
        target_values = self._trace_values(self._target_q_network, trace, state)

        greedy = _actions.best(values, self._mask(rows))
        next_values = _actions.select(target_values, greedy)[:, 1:]
        if self._value_rescaling:
            next_values = returns.inverse_rescale_value(next_values)
        targets = returns.n_step_returns(
            self._reward_scale_factor * rows.reward[:, :-1],
            self._gamma * rows.discount[:, :-1],
            next_values,
            self._n_step_update,
            trace.valid,
        )
        if self._value_rescaling:
            targets = returns.rescale_value(targets)
        targets = tf.stop_gradient(targets)

        taken = _actions.select(values, self._taken(rows))[:, :-1]
        loss = trace.mean(self._td_errors_loss_fn(targets, taken))
        errors = targets - taken
        return LossInfo(
            loss + _base.regularization(self._q_network),
            QLossInfo(trace.in_place(errors), trace.priorities(errors)),
        )
