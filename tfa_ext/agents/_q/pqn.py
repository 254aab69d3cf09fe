"""Q(λ) without replay: PQN, after Gallici et al. (2024)."""

from typing import Literal

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks import Network
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext import shapes
from tfa_ext._system import _defaults
from tfa_ext._tf import _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import base
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.agents._on_policy.rollout import repeat
from tfa_ext.agents._q.base import Epsilon, ErrorLoss
from tfa_ext.agents._q.lambda_base import Lambda, LambdaAgent
from tfa_ext.networks._masked import Splitter
from tfa_ext.networks._parts import LayerSource

_OWN = _defaults.Pqn


@gin.configurable(module="tfa_ext.agents")
class PqnAgent(LambdaAgent):
    """Epochs of minibatch steps on a fresh rollout's λ-returns. With no arguments, `--agent=pqn`.

    `train` takes what `collect_policy` has just collected, as `[B, T]` rows that may span episodes,
    and returns the loss from before its steps. So give `FusedLoop` `on_policy=True`. Each gradient
    step counts as an update.

    Args:
      time_step_spec: The environment's time steps.
      action_spec: Bounded integers. Of several, each has its own outputs in `q_network` and its
        own flags in a mask, side by side, and the action's value is the mean of theirs.
      q_network: Any TF-Agents Q network, with or without memory. By default, one without, whose
        layer norm does the work of a target network.
      optimizer: By default Adam, whose rate halves four times as the updates go on.
      num_epochs: The passes over a rollout. Its returns are computed once, before the first.
      num_minibatches: The gradient steps in a pass. With memory, each takes whole sequences.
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
      td_errors_loss_fn: Maps targets and values to a loss for each. By default, the square.
      gamma: The discount.
      reward_scale_factor: Multiplies rewards.
      normalize_rewards: Whether values are learned in units of a typical reward, which is measured
        on batches of several steps. Small rewards are otherwise lost in the network's own noise.
      gradient_clipping: The highest global norm of a gradient, or `None` for no limit.
      normalize_observations: Scales float fields by their moments in the batches that were trained
        on. By default it does, unless an encoder needs them raw. The policies do the
        same.
      encoder: An `Encoder` subclass for the networks that the agent builds itself.
      train_step_counter: Counts updates. By default, the agent's own int64 variable.
      name: The agent's name.
      emit_log_probability: Whether the policies give each action's log probability, which
        `policy_step.get_log_probability` finds in their info.
      diagnostics: A `Diagnostics` that each update reports to. `None` costs nothing.
      debug_summaries: Whether updates write summaries of their errors and values.
      summarize_grads_and_vars: Whether they write each variable's and gradient's histogram.
      seed: Seeds the shuffling. By default it follows `tf.random.set_seed`.

    Raises:
      ValueError: If the action is not bounded integers, `q_network` does not give a value for
        each action, a number is out of its range, or a `tf.distribute` strategy is in force.
    """

    _DEFAULTS = _OWN

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Network | None = None,
        optimizer: tf.keras.optimizers.Optimizer | None = None,
        *,
        num_epochs: int = _OWN.num_epochs,
        num_minibatches: int = _OWN.num_minibatches,
        lambda_: Lambda = _OWN.lambda_,
        estimator: Literal["peng", "watkins"] = _OWN.estimator,
        max_td_error: float = _OWN.max_td_error,
        observation_and_action_constraint_splitter: Splitter | None = None,
        epsilon_greedy: Epsilon | None = None,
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
        seed: int | None = None,
        normalize_rewards: bool = False,
        emit_log_probability: bool = False,
    ) -> None:
        base.check_range("num_epochs", num_epochs, 1)
        base.check_range("num_minibatches", num_minibatches, 1)
        base.check_own_loss(self, "Pass td_errors_loss_fn instead.")
        if tf.distribute.has_strategy():
            raise ValueError("PqnAgent trains on one device. Build it outside a strategy's scope.")
        super().__init__(
            time_step_spec,
            action_spec,
            q_network,
            optimizer,
            lambda_=lambda_,
            estimator=estimator,
            max_td_error=max_td_error,
            stored_state=True,
            target_q_network=None,
            target_update=None,
            splitter=observation_and_action_constraint_splitter,
            epsilon_greedy=epsilon_greedy,
            emit_log_probability=emit_log_probability,
            td_errors_loss_fn=td_errors_loss_fn,
            gamma=gamma,
            reward_scale_factor=reward_scale_factor,
            gradient_clipping=gradient_clipping,
            train_step_counter=train_step_counter,
            normalize_rewards=normalize_rewards,
            name=name,
            encoder=encoder,
            normalize_observations=normalize_observations,
            diagnostics=diagnostics,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
        )
        self._num_epochs, self._num_minibatches = num_epochs, num_minibatches
        self._seed = _graph.pick_seed(seed)

    def _keeps_shapes(self, experience: Trajectory) -> bool:
        return True

    def _loss(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> LossInfo:
        return self._assess(experience, weights)[1]

    def _assess(
        self, experience: Trajectory, weights: types.Tensor | None
    ) -> tuple[Nest, LossInfo]:
        """The arguments of `_regress`, all `[B, T]`, and the present loss on them."""
        valid, weights = shapes.valid_mask(experience), base.for_each_row(weights, experience)
        targets, errors = self._returns_and_errors(experience, valid)
        info = self._loss_info(targets, targets - errors, errors, valid, weights)
        info = info._replace(extra=info.extra._replace(td_error=errors[:, :-1]))
        return (experience, targets, valid, weights), info

    def _train(self, experience: Trajectory, weights: types.Tensor | None) -> LossInfo:
        units, info = self._assess(experience, weights)
        valid = units[2]
        total = count = tf.shape(valid)[0]
        if not self._stored_state:
            units = tf.nest.map_structure(_column_by_column, units)
            total = tf.size(valid)
            # The last column takes part only if it holds a true end.
            count = tf.where(tf.reduce_any(valid[:, -1]), total, total - count)
        batches = tf.minimum(self._num_minibatches, count)
        size = (total + self._num_minibatches - 1) // self._num_minibatches
        key = _draws.key(self._seed, self.train_step_counter)

        def epoch(number: tf.Tensor) -> None:
            mixed = _draws.shuffled(tf.range(total), count, _draws.key(key, number))

            def step(index: tf.Tensor) -> None:
                # Dealt out like cards, so that no batch is left with a few noisy rows.
                places = index + batches * tf.range(size)
                chosen = tf.gather(mixed, tf.minimum(places, count - 1))
                rows, targets, valid, weights = tf.nest.map_structure(
                    lambda field: tf.gather(field, chosen), units
                )
                self._regress(rows, targets, valid & (places < count)[:, None], weights)

            repeat(batches, step)

        repeat(self._num_epochs, epoch)
        return info


def _column_by_column(field: tf.Tensor) -> tf.Tensor:
    """From `[B, T, ...]` to `[T * B, 1, ...]`."""
    time_major = tf.transpose(field, [1, 0, *range(2, field.shape.rank)])
    return tf.reshape(time_major, [-1, 1, *field.shape[2:]])
