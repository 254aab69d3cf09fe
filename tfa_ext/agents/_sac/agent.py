"""Recurrent soft actor-critic, after Ni, Eysenbach and Salakhutdinov (2022)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks import Network
from tf_agents.policies import GreedyPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types
from tf_agents.utils import common

from tfa_ext._system import _defaults
from tfa_ext._tf import _actions, _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import base, imitation, schedules
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.agents._common.discounts import MultiDiscountTargets, bands_for
from tfa_ext.agents._common.loss_window import LossWindow
from tfa_ext.agents._common.recurrent import RecurrentAgent
from tfa_ext.agents._sac import soft_values, unrolled_critics
from tfa_ext.agents._sac.unrolled_critics import UnrolledCritic
from tfa_ext.networks import RecurrentActorNetwork, RecurrentCriticNetwork, _foreign
from tfa_ext.networks._masked import Splitter, fitted, masked
from tfa_ext.networks._parts import LayerSource
from tfa_ext.policies._keyed import SamplingActorPolicy


class SacLossInfo(NamedTuple):
    """The `extra` of `RecurrentSacAgent`'s `LossInfo`.

    Args:
      critic_loss: A scalar, the mean of the two critics' squared errors.
      actor_loss: A scalar, minus the policy's soft value.
      alpha_loss: A scalar, the temperature's loss.
      priorities: `[B]`, from the critics' errors, for a prioritized buffer.
    """

    critic_loss: tf.Tensor
    actor_loss: tf.Tensor
    alpha_loss: tf.Tensor
    priorities: tf.Tensor


_OWN = _defaults.RecurrentSac
_INITIAL_LOG_ALPHA = math.log(_OWN.initial_alpha)


@gin.configurable(module="tfa_ext.agents")
class RecurrentSacAgent(RecurrentAgent):
    """SAC with long memory, for floats or integers. With no arguments, `--agent=recurrent_sac`.

    Train it on samples of `make_buffer`, about once in 16 steps. `train` and `loss` also take
    `[T]`, `[B, T]` or a list of episodes from any buffer, and weights of shape `[B]` or `[B, T]`.
    Their `extra` is a `SacLossInfo`. `policy` is greedy, and `collect_policy` samples.

    `train` descends what `_loss` returns. Layers that a subclass adds go with the critics.

    Args:
      time_step_spec: The environment's time steps.
      action_spec: Bounded floats, or integers that count from 0, of any shape.
      critic_network: A `RecurrentCriticNetwork` (the default) or a feed-forward critic.
      actor_network: A network that gives a distribution. By default, `RecurrentActorNetwork`.
      actor_optimizer: By default Adam, whose rate halves four times as the updates go on.
      critic_optimizer: The same for the two critics.
      alpha_optimizer: The same for the temperature.
      critic_network_2: By default, a copy of `critic_network` with its own weights.
      n_step_update: A number gives n-step returns, which shorten at the end of a sequence.
      lambda_: Of the λ-returns that are used otherwise. By default, 0.6.
      shorter_gammas: Discounts below `gamma`, in rising order. The value is learned as a sum of
        bands, one for each discount, so that late rewards do not drown early ones. By default,
        those of `(0, 0.8)` below `gamma`; none without `normalize_values`, or if you pass a network
        that lacks `heads=len(shorter_gammas) + 1`.
      normalize_values: Whether each band is learned in units of its own running size, so that
        the scale of the rewards does not matter. By default it is, unless rewards are scaled.
      burn_in: The rows that only warm up the state, in a window that does not open an episode.
      trim_padding: Whether an update skips the columns that are all padding. By default it does,
        except on the batches of `make_buffer`, whose fixed shape is faster. Under XLA it cannot.
      stored_state: Whether the collect policy records the actor's state. The critics' is not
        stored, so give short windows some `burn_in`.
      target_update_tau: How far a target network moves towards its online one.
      target_update_period: The updates between those moves.
      gamma: The discount.
      reward_scale_factor: Multiplies rewards.
      gradient_clipping: The highest global norm of a gradient, or `None` for no limit.
      initial_log_alpha: The temperature's logarithm at the start. With `normalize_values`, the
        temperature is in units of the first band's size.
      target_entropy: By default -1 for each float action, as if its bounds were -1 and 1, and
        `0.7 * log(actions)` for discrete ones.
      entropy_in_targets: Whether the critics count later steps' entropy as reward. Without, only
        the actor's loss has it, and it cannot drown rare rewards or pay for staying alive.
      minimum_alpha: The lowest temperature, unless it starts lower. Where few steps matter, the
        others meet the target entropy by themselves, and those few would stop exploring.
      observation_and_action_constraint_splitter: Maps an observation to the networks' input and
        a mask of legal actions, with the flags of several integers side by side. It holds in
        acting, targets and entropy. A row's target entropy shrinks with the most that it allows.
      cloning: The weight of a loss that keeps the actor near the data's actions, relative to the
        values' size, for learning from demonstrations. A function maps the batch size to `[B]`.
      seed: Seeds the actions that are sampled for an update.
      normalize_observations: Scales float fields by their moments in the batches that were trained
        on. By default it does, unless an encoder needs them raw. The policies do the
        same, and `_loss` gets the scaled rows.
      encoder: An `Encoder` subclass for the networks that the agent builds itself.
      train_step_counter: Counts updates. By default, the agent's own int64 variable.
      name: The agent's name.
      diagnostics: A `Diagnostics` that each update reports to. `None` costs nothing.
      debug_summaries: Whether updates write summaries of their errors and values.
      summarize_grads_and_vars: Whether they write each variable's and gradient's histogram.

    Raises:
      ValueError: If the action spec is of another kind, a critic's memory takes the action being
        scored, or a number is out of its range.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        critic_network: Network | None = None,
        actor_network: Network | None = None,
        actor_optimizer: tf.keras.optimizers.Optimizer | None = None,
        critic_optimizer: tf.keras.optimizers.Optimizer | None = None,
        alpha_optimizer: tf.keras.optimizers.Optimizer | None = None,
        *,
        critic_network_2: Network | None = None,
        n_step_update: int | None = None,
        burn_in: int = 0,
        stored_state: bool = True,
        target_update_tau: float = _OWN.target_tau,
        target_update_period: int = 1,
        gamma: float = _OWN.gamma,
        reward_scale_factor: float = 1.0,
        initial_log_alpha: float = _INITIAL_LOG_ALPHA,
        target_entropy: float | None = None,
        gradient_clipping: float | None = None,
        train_step_counter: tf.Variable | None = None,
        seed: int | None = None,
        name: str | None = None,
        encoder: LayerSource | None = None,
        normalize_observations: bool | None = None,
        lambda_: float | None = None,
        shorter_gammas: Sequence[float] | None = None,
        normalize_values: bool | None = None,
        trim_padding: bool | None = None,
        entropy_in_targets: bool = _OWN.entropy_in_targets,
        minimum_alpha: float = _OWN.minimum_alpha,
        diagnostics: Diagnostics | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        observation_and_action_constraint_splitter: Splitter | None = None,
        cloning: imitation.Cloning = 0.0,
    ) -> None:
        tf.Module.__init__(self, name=name)
        base.check_range("burn_in", burn_in, 0)
        self._horizons = MultiDiscountTargets(
            _OWN,
            gamma=gamma,
            shorter_gammas=bands_for(critic_network, shorter_gammas),
            n_step=n_step_update,
            lambda_=lambda_,
            reward_scale=reward_scale_factor,
            normalize=normalize_values,
        )
        self._burn_in = burn_in
        self._cloning = imitation.checked(cloning)
        self._trim_padding = trim_padding
        self._entropy_in_targets = entropy_in_targets
        base.check_range("minimum_alpha", minimum_alpha, 0)
        self._minimum_alpha = min(minimum_alpha, math.exp(initial_log_alpha))
        base.check_range("target_update_tau", target_update_tau, 0, 1)
        base.check_range("target_update_period", target_update_period, 1)
        _foreign.check_kind(
            actor_network=actor_network,
            critic_network=critic_network,
            critic_network_2=critic_network_2,
        )
        base.check_used(encoder, actor_network, critic_network)
        time_step_spec = tensor_spec.from_spec(time_step_spec)
        action_spec = _actions.for_actor(action_spec)
        observation_spec = _graph.plain(time_step_spec.observation)
        splitter = observation_and_action_constraint_splitter
        seen = splitter(observation_spec)[0] if splitter else observation_spec
        actor = actor_network or RecurrentActorNetwork(seen, action_spec, encoder=encoder)
        self._actor = masked(actor, splitter, observation_spec, action_spec)
        self._actor.create_variables(observation_spec)
        _foreign.check_resets(observation_spec, actor_network=self._actor)
        heads = self._horizons.heads
        critic = critic_network or RecurrentCriticNetwork(
            seen, action_spec, encoder=encoder, heads=heads
        )
        if splitter:
            splitter = fitted(splitter, observation_spec, (critic.input_tensor_spec or [None])[0])
            seen = splitter(observation_spec)[0]
        self._splitter = splitter
        self._critics = [critic, critic_network_2 or critic.copy(name="SecondCritic")]
        pair = seen, action_spec
        for critic in self._critics:
            unrolled_critics.check_critic(critic, action_spec)
            self._horizons.check_heads("critic_network", critic.create_variables(pair))
        self._target_critics = [
            common.maybe_copy_target_network_with_checks(critic, input_spec=pair, name="Target")
            for critic in self._critics
        ]
        self._log_alpha = tf.Variable(float(initial_log_alpha), name="log_alpha")
        updates = schedules.counter() if train_step_counter is None else train_step_counter
        rate = schedules.halving(_OWN.learning_rate, _OWN.half_life, updates)
        self._actor_optimizer = actor_optimizer or schedules.adam(rate)
        self._critic_optimizer = critic_optimizer or schedules.adam(rate)
        self._alpha_optimizer = alpha_optimizer or schedules.adam(rate)
        self._target_update = target_update_tau, target_update_period
        self._target_entropy = (
            soft_values.default_entropy(action_spec) if target_entropy is None else target_entropy
        )
        self._seed = tf.Variable(_graph.pick_seed(seed), dtype=tf.int64, trainable=False)
        policy = SamplingActorPolicy(time_step_spec, action_spec, self._actor)
        super().__init__(
            GreedyPolicy(policy),
            policy,
            base.normalizer(normalize_observations, observation_spec, splitter, actor, critic),
            stored_state=stored_state,
            gradient_clipping=gradient_clipping,
            train_step_counter=updates,
            diagnostics=diagnostics,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
        )
        self._initialize()

    def _initialize(self) -> None:
        common.soft_variables_update(*self._critic_variables())

    def _critic_variables(self) -> tuple[list[tf.Variable], list[tf.Variable]]:
        online, target = (
            [variable for critic in critics for variable in critic.variables]
            for critics in (self._critics, self._target_critics)
        )
        return online, target

    def _train(self, experience: Trajectory, weights: types.Tensor | None) -> LossInfo:
        with tf.GradientTape() as tape:
            info = self._loss(experience, weights, training=True)
        own = self._actor, *self._critics, *self._target_critics, self._log_alpha
        critic_variables = [v for critic in self._critics for v in critic.trainable_variables]
        critic_variables += self._added_variables(*own)
        actor_variables = self._actor.trainable_variables
        critic_gradients, actor_gradients, alpha_gradient = tape.gradient(
            info.loss, (critic_variables, actor_variables, self._log_alpha)
        )
        self._descend(
            self._critic_optimizer, critic_gradients, critic_variables, "critic_gradient_norm"
        )
        self._descend(
            self._actor_optimizer, actor_gradients, actor_variables, "actor_gradient_norm"
        )
        self._descend(self._alpha_optimizer, [alpha_gradient], [self._log_alpha], None)
        if self._minimum_alpha:
            lowest, log_alpha = math.log(self._minimum_alpha), self._log_alpha
            _replicas.once(lambda: log_alpha.assign(tf.maximum(log_alpha, lowest)))
        self._finish_step(dict(zip(SacLossInfo._fields[:3], info.extra)))
        self._follow(*self._critic_variables(), *self._target_update)
        return info

    def _loss(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> LossInfo:
        """The sum of three losses, each of which has a gradient for its own variables alone."""
        window = self._window(experience, weights)
        rows, horizons, spec = window.rows, self._horizons, self.action_spec
        alpha = tf.stop_gradient(tf.exp(self._log_alpha))
        state = window.warm_up(
            lambda rows, cold: self._act(rows, cold)[1], self._first_state(experience)
        )
        shared = window, spec, horizons, self._splitter
        target_critics = [UnrolledCritic(net, *shared) for net in self._target_critics]
        critics = [UnrolledCritic(net, *shared, training) for net in self._critics]
        distribution, _ = self._act(rows, state, training)
        if spec.dtype.is_integer:
            expected = soft_values.over_all_actions(distribution, spec, horizons)
        else:
            expected = soft_values.over_a_sample(distribution, spec, horizons, self._key())
        entropy = expected.entropy

        value = expected.for_actor(critics) / horizons.unit()
        actor_loss = -window.mean((value + alpha * entropy)[:, :-1])
        if self._cloning:
            # The floor holds where the data has no rewards.
            size = tf.maximum(tf.stop_gradient(window.average(tf.abs(value[:, :-1]))), 1.0)
            losses = imitation.of_actor(distribution, rows.action, spec)
            actor_loss += size * window.mean(imitation.weighted(self._cloning, losses)[:, :-1])
        actor_loss += base.regularization(self._actor)

        share = soft_values.share_left(distribution, spec) if self._splitter else 1.0
        surplus = window.mean((entropy - self._target_entropy * share)[:, :-1])
        alpha_loss = self._log_alpha * tf.stop_gradient(surplus)

        bonus = alpha * horizons.unit() * entropy[:, 1:] if self._entropy_in_targets else None
        following = expected.bands(target_critics)[..., 1:]
        targets = horizons.targets(rows, window.valid, following, bonus)
        taken = tf.stack([critic.score(rows.action)[..., :-1] for critic in critics], axis=1)
        errors = targets[:, None] - taken
        critic_loss = window.mean(0.5 * tf.reduce_sum(tf.square(errors), [0, 1]))
        critic_loss += base.regularization(*self._critics)
        if training:
            values = tf.reduce_mean(horizons.total(taken), axis=0)
            error = tf.reduce_mean(tf.abs(horizons.total(errors)), axis=0)
            self._report(window, values, error, entropy[:, :-1], alpha)
        priorities = window.priorities(0.5 * tf.reduce_sum(tf.abs(errors), [0, 1]))
        return LossInfo(
            critic_loss + actor_loss + alpha_loss,
            SacLossInfo(critic_loss, actor_loss, alpha_loss, priorities),
        )

    def _report(
        self,
        window: LossWindow,
        values: tf.Tensor,
        error: tf.Tensor,
        entropy: tf.Tensor,
        alpha: Any,
    ) -> None:
        if self._diagnostics:
            self._diagnostics.record(
                q_mean=window.average(values),
                td_error=window.average(error),
                entropy=window.average(entropy),
                temperature=alpha,
            )
        self._summarize(window.valid, q_values=values, td_error=error, entropy=entropy)

    def _act(self, rows: Trajectory, state: Nest, training: bool = False) -> tuple[Any, Nest]:
        return self._actor(
            rows.observation, step_type=rows.step_type, network_state=state, training=training
        )

    def _key(self) -> tf.Tensor:
        """It depends on the count of updates alone, so `loss` and `train` draw the same actions."""
        key = tf.stack([self._seed, tf.cast(self.train_step_counter, tf.int64)])
        return tf.cast(key % 2**31, tf.int32)
