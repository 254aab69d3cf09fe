"""DQN(λ), after Daley and Amato (2019)."""

import math
from typing import Any, Literal

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks import Network
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._tf import _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import base, imitation
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.agents._common.loss_window import LossWindow
from tfa_ext.agents._q.base import Epsilon, ErrorLoss, QLossInfo
from tfa_ext.agents._q.lambda_base import Lambda, LambdaAgent
from tfa_ext.networks._masked import Splitter
from tfa_ext.networks._parts import LayerSource
from tfa_ext.replay_buffers import LambdaReturnCache, SequenceReplayBuffer
from tfa_ext.replay_buffers._core.storage import positive_int
from tfa_ext.replay_buffers._sequence.cached import CachedBuffer, CachedReturns, with_returns

_OWN = _defaults.LambdaDqn


@gin.configurable(module="tfa_ext.agents")
class LambdaDqnAgent(LambdaAgent):
    """Q-learning on λ-returns. With no arguments it is `--agent=lambda_dqn`.

    Train it on samples of `make_buffer`, about once in 4 steps, or from a `LambdaReturnCache`.
    Both bring returns of the online network. `train` and `loss` also take `[T]`, `[B, T]` or a list
    of episodes from any buffer, and then bootstrap from the target network.

    Args:
      time_step_spec: The environment's time steps.
      action_spec: Bounded integers. Of several, each has its own outputs in `q_network` and its
        own flags in a mask, side by side, and the action's value is the mean of theirs.
      q_network: Any TF-Agents Q network, with or without memory. By default, one without, whose
        layer norm does the work of a target network.
      optimizer: By default Adam, whose rate halves four times as the updates go on.
      lambda_: A number from 0 to 1; `'median'`, each step's median return over 21 values of λ;
        or `'bounded'`, the largest λ that keeps a sequence within `max_td_error`.
      estimator: `'peng'` follows every action. `'watkins'` stops before one that is not greedy.
      max_td_error: For `lambda_='bounded'`, the highest mean squared distance of a sequence's
        returns from the highest values of its states.
      observation_and_action_constraint_splitter: Maps an observation to the network's input
        and a mask of legal actions, which holds in acting and in targets.
      epsilon_greedy: A number, one for each environment, a function that gives either, or a
        Keras `LearningRateSchedule` over the number of updates. By default it falls from 1 in the
        first updates, to 0.05.
      stored_state: Whether the collect policy records its state for windows to start from.
      target_q_network: By default, a copy of `q_network`.
      target_update_tau: How far a target network moves towards its online one.
      target_update_period: The updates between those moves.
      td_errors_loss_fn: Maps targets and values to a loss for each. By default, the square.
      gamma: The discount.
      reward_scale_factor: Multiplies rewards.
      normalize_rewards: Whether values are learned in units of a typical reward, which is measured
        on batches of several steps. Small rewards are otherwise lost in the network's own noise.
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
        lambda_: Lambda = _OWN.lambda_,
        estimator: Literal["peng", "watkins"] = _OWN.estimator,
        max_td_error: float = _OWN.max_td_error,
        observation_and_action_constraint_splitter: Splitter | None = None,
        epsilon_greedy: Epsilon | None = None,
        stored_state: bool = True,
        target_q_network: Any = None,
        target_update_tau: float = 0.02,
        target_update_period: int = 1,
        td_errors_loss_fn: ErrorLoss | None = None,
        gamma: float = _OWN.gamma,
        reward_scale_factor: float = 1.0,
        gradient_clipping: float | None = _OWN.gradient_clipping,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
        encoder: LayerSource | None = None,
        normalize_observations: bool | None = None,
        diagnostics: Diagnostics | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        cloning: imitation.Cloning = 0.0,
        normalize_rewards: bool = False,
        emit_log_probability: bool = False,
    ) -> None:
        super().__init__(
            time_step_spec,
            action_spec,
            q_network,
            optimizer,
            cloning=cloning,
            lambda_=lambda_,
            estimator=estimator,
            max_td_error=max_td_error,
            gamma=gamma,
            reward_scale_factor=reward_scale_factor,
            normalize_rewards=normalize_rewards,
            name=name,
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

    def make_buffer(
        self, num_envs: int, capacity: int = _defaults.Replay.capacity, **options: Any
    ) -> SequenceReplayBuffer:
        """Makes the buffer that suits this agent, for any driver to fill.

        It keeps a `LambdaReturnCache`, and refreshes that as it is drawn from. A sample's
        `policy_info` carries the returns, so give `train` the sample as it comes.

        Args:
          num_envs: The environments that step together.
          capacity: The rows kept, over all of them.
          **options: For `SequenceReplayBuffer`, such as `seed`, `device` and `thread_safe`.

        Returns:
          A buffer whose `can_sample()`, `sample()` and `as_dataset()` need no argument.

        Raises:
          ValueError: If a size is no positive whole number, or free memory cannot hold the rows.
        """
        length = math.ceil(positive_int("capacity", capacity) / positive_int("num_envs", num_envs))
        if length <= _defaults.Cache.block_size:
            raise ValueError(
                f"capacity={capacity} cannot hold a block of {_defaults.Cache.block_size} steps "
                f"for each of num_envs={num_envs} environments. Raise it."
            )
        entry_length = _defaults.Cache.entry_length(self._stored_state)
        return CachedBuffer(self, num_envs, length, entry_length, **options)

    @_graph.no_autograph
    def train_on_returns(self, experience: Trajectory, returns: Any, valid: Any) -> LossInfo:
        """Makes one update, which moves the values of the rows' actions towards `returns`.

        Args:
          experience: `[B, T]` rows. A network with memory unrolls them from their stored state.
          returns: `[B, T]` targets.
          valid: Bool `[B, T]`, the rows that carry a loss.

        Returns:
          A `LossInfo` whose `extra` is a `QLossInfo`, with a `td_error` of `[B, T]`.
        """
        return self.train(with_returns(experience, returns, valid))

    @_graph.no_autograph
    def train_on_cache(self, cache: LambdaReturnCache) -> tf.Tensor:
        """Refreshes a cache, and makes its `updates_per_refresh` updates on samples from it.

        `cache.train()` runs this as one graph.

        Args:
          cache: A `LambdaReturnCache` that was built on this agent.

        Returns:
          The mean loss, a scalar. It is 0 if the cache drew no transition.
        """
        cache.refresh()
        # Tiny blocks may hold nothing but boundary rows.
        count = tf.where(cache.can_sample(), cache.updates_per_refresh, 0)
        _, total = tf.while_loop(
            lambda done, _: done < count,
            lambda done, total: (done + 1, total + self.train_on_returns(*cache.sample()).loss),
            (0, 0.0),
            parallel_iterations=1,
        )
        return total / tf.cast(cache.updates_per_refresh, tf.float32)

    def _spec_for(self, experience: Trajectory) -> Nest:
        if not isinstance(cached := experience.policy_info, CachedReturns):
            return super()._spec_for(experience)
        spec = super()._spec_for(experience._replace(policy_info=cached.info))
        return with_returns(spec, tf.TensorSpec([]), tf.TensorSpec([], tf.bool))

    def _keeps_shapes(self, experience: Trajectory) -> bool:
        return isinstance(experience.policy_info, CachedReturns) or super()._keeps_shapes(
            experience
        )

    def _transitions(self, experience: Trajectory) -> tf.Tensor:
        cached = experience.policy_info
        return (
            cached.valid if isinstance(cached, CachedReturns) else super()._transitions(experience)
        )

    def _train(self, experience: Trajectory, weights: types.Tensor | None) -> LossInfo:
        if not isinstance(experience.policy_info, CachedReturns):
            return super()._train(experience, weights)
        base.check_own_loss(self, "Pass td_errors_loss_fn, or train on windows, with no cache.")
        return self._regress(*_regression_batch(experience, weights))

    def _loss(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> LossInfo:
        if isinstance(experience.policy_info, CachedReturns):
            return self._regression_loss(*_regression_batch(experience, weights), training=training)
        window, state = LossWindow(experience, weights, burn_in=0), self._first_state(experience)
        values = self._window_values(self._q_network, window, state, training)
        taken = self._taken(values, window.rows) * self._horizons.unit()
        target_values = tf.stop_gradient(self._window_values(self._target_q_network, window, state))
        targets = self._returns(window.rows, target_values * self._horizons.unit(), window.valid)
        losses = self._losses(targets, taken)
        if self._cloning:
            losses += self._cloning_losses(values, window.rows)
        loss = _replicas.masked_mean(losses, window.valid, window.weights)
        errors = targets - taken
        if training:
            self._report(window.valid, taken, errors)
        return LossInfo(
            loss + base.regularization(self._q_network),
            QLossInfo(window.in_place(errors), window.priorities(errors)),
        )


def _regression_batch(
    experience: Trajectory, weights: types.Tensor | None
) -> tuple[Trajectory, Any, Any, Any]:
    targets, valid, info = experience.policy_info
    rows = experience._replace(policy_info=info)
    return rows, tf.cast(targets, tf.float32), valid, base.for_each_row(weights, rows)
