"""What the on-policy agents share: normalisation, advantages and the critic's loss."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks import Network
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext import returns, shapes
from tfa_ext._system._on_policy_configs import OnPolicyConfig
from tfa_ext._tf import _actions, _draws, _graph, _replicas, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import Moments
from tfa_ext.agents._common import arguments, base, schedules
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.agents._on_policy.rollout import Rollout, log_probability, over_action, unsquashed
from tfa_ext.agents._on_policy.whole_batch import on_whole_batch
from tfa_ext.networks import _foreign
from tfa_ext.networks._masked import Splitter, masked
from tfa_ext.networks._on_policy import PolicyNetwork, ValueNetwork
from tfa_ext.networks._parts import LayerSource
from tfa_ext.policies._actor_critic import CollectingActorPolicy, GreedyActorPolicy

_LARGEST_ERROR = 100.0


class OnPolicyLossInfo(NamedTuple):
    """The `extra` of an on-policy agent's `LossInfo`, from before the update.

    Args:
      policy_loss: A scalar, minus the mean of log probability times advantage.
      value_loss: A scalar, the critic's weighted squared error and its regularisation.
      entropy: A scalar, the policy's mean entropy.
      advantages: `[B, T]`, and 0 where a row is not a transition.
    """

    policy_loss: tf.Tensor
    value_loss: tf.Tensor
    entropy: tf.Tensor
    advantages: tf.Tensor


@gin.configurable(module="tfa_ext.agents")
@arguments.listed
class OnPolicyAgent(base.SequenceAgent):
    """The base of the on-policy agents, which normalises, and computes advantages and targets.

    A subclass defines `_update(rollout)`. That is graph code, which gets a `Rollout` and improves
    the networks, most simply by calling `gradient_step`. `FusedLoop` and `Run` then train it as
    they do PPO.

    `train` takes what `collect_policy` has just collected, as `[T]`, `[B, T]` or a list of
    episodes. It learns from the rows that `shapes.valid_mask` marks.

    Args:
      action_spec: Floats within finite bounds, integers that count from 0, or a nest of both.
      observation_and_action_constraint_splitter: Maps an observation to the networks' input and
        a mask of legal actions, with the flags of several integers side by side. Illegal actions
        have no probability, in acting, in ratios and in the entropy. The mask is not normalised.
      actor_network: Any network that gives a distribution, with or without memory.
      critic_network: Any network that gives one value for an observation.
      optimizer: Replaces the default, and with it `learning_rate` and `learning_rate_steps`.
      learning_rate: The default optimiser's initial learning rate.
      jit_compile: Whether XLA compiles updates, once for each `[B, T]`. Small networks gain.
      seed: Seeds the shuffling of batches. By default it follows `tf.random.set_seed`.
      train_step_counter: Counts calls of `train`. By default, the agent's own int64 variable.

    Raises:
      ValueError: If the action spec is of another kind, a network gives the wrong output, or a
        number is out of its range.
    """

    _CONFIG: ClassVar[type[OnPolicyConfig]] = OnPolicyConfig
    _REPORTS_KL = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        actor_network: Network | None = None,
        critic_network: Network | None = None,
        optimizer: tf.keras.optimizers.Optimizer | None = None,
        *,
        normalize_observations: bool | None = None,
        jit_compile: bool = False,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
        encoder: LayerSource | None = None,
        diagnostics: Diagnostics | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        observation_and_action_constraint_splitter: Splitter | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        tf.Module.__init__(self, name=name)
        base.check_own_loss(self, "Override _update, and call gradient_step there.")
        config = self._config = arguments.config_from(self._CONFIG, settings)
        time_step_spec = tensor_spec.from_spec(time_step_spec)
        action_spec = tf.nest.map_structure(_actions.for_actor, _graph.plain(action_spec))
        spec = _graph.plain(time_step_spec.observation)
        _foreign.check_kind(actor_network=actor_network, critic_network=critic_network)
        base.check_used(encoder, actor_network, critic_network)
        layers = config.hidden_sizes, config.rnn_sizes, config.cell, encoder
        splitter = observation_and_action_constraint_splitter
        seen = splitter(spec)[0] if splitter else spec
        actor = actor_network or PolicyNetwork(seen, action_spec, *layers)
        self._actor = masked(actor, splitter, spec, action_spec)
        self._critic = masked(critic_network or ValueNetwork(seen, *layers), splitter, spec)
        if isinstance(self._actor.create_variables(spec), tf.TensorSpec):
            raise ValueError(
                "actor_network must give a distribution, as ActorDistributionNetwork does."
            )
        value = self._critic.create_variables(spec)
        if getattr(value, "shape", None) not in ([], [1]):
            raise ValueError(f"critic_network must give one value for a row, not {value}.")
        _foreign.check_resets(spec, actor_network=self._actor, critic_network=self._critic)
        state_spec = _graph.plain((self._actor.state_spec, self._critic.state_spec))
        if not tf.nest.flatten(state_spec):
            state_spec = ()

        self._seed = _graph.pick_seed(seed)
        # XLA can compile neither the meeting of replicas nor a summary, and it ignores seeds.
        self._jit_compile = jit_compile and not (
            tf.distribute.has_strategy()
            or summarize_grads_and_vars
            or _have_obstacle(spec, self._actor, self._critic)
        )
        self._normalizer = base.normalizer(
            normalize_observations, spec, splitter, self._actor, self._critic
        )
        self._return_moments = Moments()
        self._optimizer = optimizer or self._default_optimizer(self._learning_rate)
        parts = time_step_spec, action_spec, self._actor, state_spec, self._normalizer
        collecting = CollectingActorPolicy(*parts, self._critic)
        super().__init__(
            GreedyActorPolicy(*parts, exploring=collecting),
            collecting,
            stored_state=False,
            gradient_clipping=config.gradient_clipping or None,
            train_step_counter=schedules.counter()
            if train_step_counter is None
            else train_step_counter,
            diagnostics=diagnostics,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
        )

    @abc.abstractmethod
    def _update(self, rollout: Rollout) -> None:
        """Improves the actor and the critic."""

    def _key(self, purpose: Any) -> tf.Tensor:
        """A key to this update's random numbers."""
        return _draws.key(self._seed, self.train_step_counter, purpose)

    def _default_optimizer(self, learning_rate: Any) -> Any:
        return schedules.adam(learning_rate)

    @property
    def schedule_counter(self) -> tf.Variable:
        """The transitions trained on, with which the default optimiser's rate falls."""
        return self._return_moments.count

    def _learning_rate(self) -> tf.Tensor:
        steps = self._config.learning_rate_steps or float("inf")
        spent = tf.cast(self.schedule_counter, tf.float32) / steps
        return self._config.learning_rate * tf.maximum(1 - spent, 1 / 16)

    def _initialize(self) -> None:
        pass

    def _train(self, experience: Trajectory, weights: types.Tensor | None) -> LossInfo:
        info = on_whole_batch(self._improve, experience, base.for_each_row(weights, experience))
        self._finish_step({name: getattr(info.extra, name) for name in info.extra._fields[:3]})
        return info

    def _loss(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> LossInfo:
        weights = base.for_each_row(weights, experience)
        return on_whole_batch(lambda *batch: self._assess(*batch)[1], experience, weights)

    def _improve(self, experience: Trajectory, weights: tf.Tensor) -> LossInfo:
        rollout, info = self._assess(experience, weights, training=True)
        valid = rollout.valid > 0
        self._summarize(valid, advantages=rollout.advantages, returns=rollout.targets)
        self._return_moments.update(rollout.targets, valid)
        # Without a transition, an optimiser's momentum would still move the weights.
        _graph.when(tf.reduce_any(valid), lambda: self._update_and_report(rollout))
        # Last, so that the update saw observations as the collecting policy did.
        self._normalizer.update(experience, valid)
        self._move_layers_statistics(rollout)
        return info

    def _move_layers_statistics(self, rows: Rollout) -> None:
        """Such as batch norm's. An update runs the networks as the collecting policy did."""
        for network, state in ((self._actor, rows.actor_state), (self._critic, rows.critic_state)):
            if network.non_trainable_variables:
                network(
                    rows.observation, step_type=rows.step_type, network_state=state, training=True
                )

    def _update_and_report(self, rollout: Rollout) -> None:
        self._update(rollout)
        if not self._diagnostics:
            return
        after = {}
        rate = getattr(self._optimizer, "learning_rate", None)
        if rate is not None:
            after["learning_rate"] = rate(self._optimizer.iterations) if callable(rate) else rate
        if self._REPORTS_KL:
            after["kl"] = _graph.compiled(self._sampled_divergence, self._jit_compile)(rollout)
        self._diagnostics.record(**after)

    def _sampled_divergence(self, rows: Rollout) -> tf.Tensor:
        """An estimate that is never negative, of how far the policy has moved from `rows`."""
        ratios = self._ratios(rows, self._actions(rows))
        return rows.unweighted().mean(ratios - 1 - tf.math.log(tf.maximum(ratios, 1e-30)))

    def _assess(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> tuple[Rollout, LossInfo]:
        valid = tf.cast(shapes.valid_mask(experience), tf.float32)
        actor_state, critic_state = self._first_state(experience) or ((), ())
        rollout = Rollout(
            self._normalizer.apply(experience).observation,
            experience.step_type,
            getattr(experience.policy_info, "info", experience.action),
            experience.reward,
            experience.discount,
            valid,
            valid * weights,
            actor_state=actor_state,
            critic_state=critic_state,
        )
        return _graph.compiled(self._with_losses, self._jit_compile)(rollout, training)

    def _with_losses(self, rollout: Rollout, training: bool) -> tuple[Rollout, LossInfo]:
        actions, values = self._actions(rollout), self._values(rollout)
        rollout = self._with_advantages(rollout, values)
        rollout = rollout._replace(log_prob=log_probability(actions, rollout.action))
        extra = OnPolicyLossInfo(
            -rollout.mean(rollout.log_prob * rollout.advantages),
            self._value_loss(rollout, values),
            self._entropy(rollout, actions),
            rollout.advantages,
        )
        bonus = self._config.entropy_regularization * extra.entropy
        loss = extra.policy_loss + extra.value_loss - bonus
        if training and self._diagnostics:
            rows, values = rollout.unweighted(), values * self._return_scale()
            missed = rows.variance(rows.targets - values)
            self._diagnostics.record(
                value_mean=rows.mean(values),
                entropy=extra.entropy,
                explained_variance=1 - missed / tf.maximum(rows.variance(rows.targets), 1e-12),
            )
        return rollout, LossInfo(loss, extra)

    def _with_advantages(self, rollout: Rollout, values: tf.Tensor) -> Rollout:
        values *= self._return_scale()
        advantages = rollout.valid * returns.generalized_advantages(
            rollout.reward,
            self._config.gamma * rollout.discount,
            values,
            _graph.of_next_row(values),
            self._config.gae_lambda * _graph.of_next_row(rollout.valid),
        )
        targets = values + advantages
        if self._config.normalize_advantages:
            unweighted = rollout.unweighted()
            advantages = (advantages - unweighted.mean(advantages)) * rollout.valid
            advantages /= tf.sqrt(unweighted.mean(advantages**2)) + 1e-8
        return rollout._replace(advantages=advantages, targets=targets)

    def _return_scale(self) -> Any:
        if not self._config.normalize_returns:
            return 1.0
        deviation = tf.cast(tf.sqrt(self._return_moments.variance), tf.float32)
        # Equal returns have no spread, and must not become infinite targets.
        size = tf.cast(tf.abs(self._return_moments.mean), tf.float32)
        return tf.maximum(deviation, 0.1 * size + 1e-8)

    def _actions(self, rows: Rollout) -> Any:
        return self._actor(
            rows.observation, step_type=rows.step_type, network_state=rows.actor_state
        )[0]

    def _values(self, rows: Rollout) -> tf.Tensor:
        values, _ = self._critic(
            rows.observation, step_type=rows.step_type, network_state=rows.critic_state
        )
        return values[..., 0] if values.shape.rank == 3 else values

    def _entropy(self, rows: Rollout, actions: Any) -> tf.Tensor:
        return rows.mean(over_action(lambda part: unsquashed(part).entropy(), actions))

    def _ratios(self, rows: Rollout, actions: Any) -> tf.Tensor:
        """How much likelier each action has become."""
        change = log_probability(actions, rows.action) - rows.log_prob
        return tf.exp(tf.where(rows.valid > 0, change, 0.0))

    def _bonus(self, rows: Rollout, actions: Any) -> Any:
        """What the actor gains besides advantages."""
        weight = self._config.entropy_regularization
        entropy = weight and weight * self._entropy(rows, actions)
        return entropy - base.regularization(self._actor)

    def _value_loss(self, rows: Rollout, values: tf.Tensor) -> tf.Tensor:
        errors = values - rows.targets / self._return_scale()
        if self._config.normalize_returns:
            # An optimiser would long remember the gradient of one outlier.
            bounded = tf.clip_by_value(errors, -_LARGEST_ERROR, _LARGEST_ERROR)
            errors = tf.stop_gradient(bounded) + (values - tf.stop_gradient(values))
        loss = self._config.value_loss_weight * rows.mean(errors**2)
        loss += base.regularization(self._critic)
        for weights in self._critic.trainable_variables if self._config.critic_l2 else ():
            if weights.shape.rank > 1:
                loss += self._config.critic_l2 * tf.reduce_sum(weights**2)
        return loss

    def gradient_step(self, rows: Rollout, gains: Callable[[tf.Tensor], tf.Tensor]) -> None:
        """Makes one optimiser step for the actor and the critic. Call it from `_update`.

        Args:
          rows: The rollout, or a part of it from `Rollout.take`.
          gains: Maps `[B, T]` ratios, of each action's probability now to that in the rollout,
            to the `[B, T]` values whose mean the actor maximises.
        """
        with tf.GradientTape() as tape:
            actions = self._actions(rows)
            gain = rows.mean(gains(self._ratios(rows, actions))) + self._bonus(rows, actions)
            loss = self._value_loss(rows, self._values(rows)) - gain
        # The networks may share layers.
        variables = [*self._actor.trainable_variables, *self._critic.trainable_variables]
        variables = list({variable.ref(): variable for variable in variables}.values())
        self._descend(self._optimizer, _replicas.gradient(tape, loss, variables), variables)


def _have_obstacle(spec: Nest, *networks: Network) -> bool:
    """Whether a part of the user's keeps XLA from compiling the networks as they are."""
    parts = {type(part).__module__ for network in networks for part in network.submodules}
    if all(module.startswith(("tfa_ext.", "keras.", "tf_keras.")) for module in parts):
        return False

    def run(observation: Nest) -> None:
        for network in networks:
            network(
                observation,
                step_type=tf.ones([1], tf.int32),
                network_state=network.get_initial_state(1),
            )

    rows = tensor_spec.add_outer_dims_nest(spec, [1])
    return bool(_xla.obstacle(_graph.compiled(run).get_concrete_function(rows), keep_checks=False))
