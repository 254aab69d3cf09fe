"""Recurrent soft actor-critic, after Ni, Eysenbach and Salakhutdinov (2022)."""

import functools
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
from tfa_ext._system._configs import SacConfig
from tfa_ext._tf import _actions, _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import arguments, base, imitation, schedules
from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.agents._common.horizons import heads_of
from tfa_ext.agents._common.loss_window import LossWindow
from tfa_ext.agents._common.recurrent import RecurrentAgent
from tfa_ext.agents._common.rehearsal import Lessons
from tfa_ext.agents._sac import soft_values, unrolled_critics
from tfa_ext.agents._sac.unrolled_critics import Scorer
from tfa_ext.networks import RecurrentActorNetwork, RecurrentCriticNetwork, _foreign
from tfa_ext.networks._masked import Splitter, fitted, masked, restricted
from tfa_ext.networks._parts import LayerSource
from tfa_ext.policies._holding import HoldingActorPolicy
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
@arguments.listed
class RecurrentSacAgent(RecurrentAgent):
    """SAC with long memory, for floats or integers. With no arguments, `--agent=recurrent_sac`.

    Train it on samples of `make_buffer`, about once in 32 steps. `train` and `loss` also take
    `[T]`, `[B, T]` or a list of episodes from any buffer, and weights of shape `[B]` or `[B, T]`.
    Their `extra` is a `SacLossInfo`. `policy` is greedy, and `collect_policy` samples.

    `train` descends what `_loss` returns. Layers that a subclass adds go with the critics.

    Args:
      action_spec: Bounded floats, or integers that count from 0, of any shape.
      critic_network: A `RecurrentCriticNetwork` or a feed-forward critic. If you give no network,
        the critics are heads on the actor's memory, which learns from their loss alone.
      actor_network: A network that gives a distribution. By default, `RecurrentActorNetwork`.
      actor_optimizer: By default Adam, whose rate halves four times as the updates go on.
      critic_optimizer: The same for the two critics.
      alpha_optimizer: The same for the temperature.
      memory_optimizer: For a memory that they share. By default Adam, at a tenth of the rate.
      critic_network_2: By default, a copy of `critic_network` with its own weights.
      burn_in: The rows that only warm up the state, in a window that does not open an episode.
      trim_padding: Whether an update skips the columns that are all padding. By default it does,
        except on the batches of `make_buffer`, whose fixed shape is faster. Under XLA it cannot.
      stored_state: Whether the collect policy records the actor's state. That of critics with their
        own memory is not stored, so give short windows some `burn_in`.
      initial_log_alpha: The temperature's logarithm at the start. With `normalize_values`, the
        temperature is in units of the first head's scale.
      target_entropy: By default -1 for each float action, as if its bounds were -1 and 1, and
        `0.7 * log(actions)` for discrete ones.
      observation_and_action_constraint_splitter: Maps an observation to the networks' input and
        a mask of legal actions, with the flags of several integers side by side. It holds in
        acting, targets and entropy. A row's target entropy shrinks with the most that it allows.
      cloning: The weight of a loss that keeps the actor near the data's actions, relative to the
        values' size, for learning from demonstrations. A function maps the batch size to `[B]`.
      seed: Seeds the actions that are sampled for an update.

    Raises:
      ValueError: If the action spec is of another kind, a critic's memory takes the action being
        scored, or a number is out of its range.
    """

    _CONFIG = SacConfig
    _DEFAULTS = _OWN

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
        memory_optimizer: tf.keras.optimizers.Optimizer | None = None,
        critic_network_2: Network | None = None,
        burn_in: int = 0,
        trim_padding: bool | None = None,
        stored_state: bool = True,
        initial_log_alpha: float = _INITIAL_LOG_ALPHA,
        target_entropy: float | None = None,
        observation_and_action_constraint_splitter: Splitter | None = None,
        cloning: imitation.Cloning = 0.0,
        seed: int | None = None,
        normalize_observations: bool | None = None,
        encoder: LayerSource | None = None,
        train_step_counter: tf.Variable | None = None,
        name: str | None = None,
        diagnostics: Diagnostics | None = None,
        debug_summaries: bool = False,
        summarize_grads_and_vars: bool = False,
        **settings: Any,
    ) -> None:
        tf.Module.__init__(self, name=name)
        _foreign.check_kind(
            actor_network=actor_network,
            critic_network=critic_network,
            critic_network_2=critic_network_2,
        )
        base.check_used(encoder, actor_network, critic_network)
        time_step_spec = tensor_spec.from_spec(time_step_spec)
        action_spec = _actions.for_actor(action_spec)
        given = [critic for critic in (critic_network, critic_network_2) if critic is not None]
        config = arguments.config_from(SacConfig, settings)._of_agent(heads_of(critic_network))
        is_ours = not given and actor_network is None
        config = config._or_else(shared_memory=is_ours, act_by_target=is_ours)
        config = config._for_kind_of_action(action_spec.dtype.is_integer)
        self._configure(config, burn_in, trim_padding, cloning)

        whole_spec = _graph.plain(time_step_spec.observation)
        splitter = observation_and_action_constraint_splitter
        seen = splitter(whole_spec)[0] if splitter else whole_spec
        layers: dict[str, Any] = {
            "output_fc_layer_params": _OWN.hidden_sizes,
            "layer_norm": _OWN.layer_norm,
            "memory_gain": _OWN.memory_gain,
            "exact_gain": _OWN.exact_gain,
        }
        actor = actor_network or RecurrentActorNetwork(seen, action_spec, encoder=encoder, **layers)
        self._actor = masked(actor, splitter, whole_spec, action_spec)
        self._actor.create_variables(whole_spec)
        _foreign.check_resets(whole_spec, actor_network=self._actor)
        self._target_actor = None
        if config.act_by_target:
            copy = actor.copy(name="TargetActor")
            self._target_actor = masked(copy, splitter, whole_spec, action_spec)
            self._target_actor.create_variables(whole_spec)
            common.soft_variables_update(self._actor.variables, self._target_actor.variables)
        # The actor, if its memory serves the critics too.
        self._trunk = _sharable(actor, given) if config.shared_memory else None
        heads = self._horizons.heads
        if self._trunk:
            self._splitter = splitter and fitted(splitter, whole_spec, actor.input_tensor_spec)
            self._critics = [actor._new_critic(heads) for _ in range(2)]
            self._target_critics = [actor._new_critic(heads) for _ in range(2)]
        else:
            critic = critic_network or RecurrentCriticNetwork(
                seen, action_spec, encoder=encoder, heads=heads, **layers
            )
            self._own_critics(critic, critic_network_2, splitter, whole_spec, action_spec)

        self._log_alpha = tf.Variable(float(initial_log_alpha), name="log_alpha")
        self._minimum_alpha = min(config.minimum_alpha, math.exp(initial_log_alpha))
        self._entropy_in_targets = config.entropy_in_targets
        self._target_entropy = (
            soft_values.default_entropy(action_spec) if target_entropy is None else target_entropy
        )
        self._target_update = config.target_tau, config.target_period
        self._seed = tf.Variable(_graph.pick_seed(seed), dtype=tf.int64, trainable=False)

        updates = schedules.counter() if train_step_counter is None else train_step_counter
        rate = schedules.halving(_OWN.learning_rate, _OWN.half_life, updates)
        self._actor_optimizer = actor_optimizer or schedules.adam(rate)
        self._critic_optimizer = critic_optimizer or schedules.adam(rate)
        self._alpha_optimizer = alpha_optimizer or schedules.adam(rate)
        if self._trunk:
            slower = schedules.adam(lambda: _OWN.memory_rate_share * rate())
            self._memory_optimizer = memory_optimizer or slower
        elif memory_optimizer:
            raise ValueError("memory_optimizer has no effect without shared_memory. Leave it out.")

        policy = SamplingActorPolicy(time_step_spec, action_spec, self._target_actor or self._actor)
        holds = config.longest_hold > 1 and action_spec.dtype.is_floating
        super().__init__(
            GreedyPolicy(policy),
            HoldingActorPolicy(policy, config.longest_hold) if holds else policy,
            base.normalizer(normalize_observations, whole_spec, splitter, actor, *self._critics),
            stored_state=stored_state,
            gradient_clipping=config.gradient_clipping,
            train_step_counter=updates,
            diagnostics=diagnostics,
            debug_summaries=debug_summaries,
            summarize_grads_and_vars=summarize_grads_and_vars,
        )
        if self._trunk:
            mask = tf.TensorSpec([_actions.count(action_spec)]) if splitter else ()
            self._rehearse(config.head_updates, _OWN.head_batch, actor._feature_count(), mask)
        self._initialize()

    def _own_critics(
        self, first: Network, second: Network | None, splitter: Any, spec: Nest, action_spec: Nest
    ) -> None:
        """Takes two critics that read the observation themselves, and makes their targets."""
        self._splitter = splitter and fitted(splitter, spec, (first.input_tensor_spec or [None])[0])
        pair = self._splitter(spec)[0] if splitter else spec, action_spec
        self._critics = [first, second or first.copy(name="SecondCritic")]
        for critic in self._critics:
            unrolled_critics.check_critic(critic, action_spec)
            self._horizons.check_heads("critic_network", critic.create_variables(pair))
        self._target_critics = [
            common.maybe_copy_target_network_with_checks(critic, input_spec=pair, name="Target")
            for critic in self._critics
        ]

    def _initialize(self) -> None:
        common.soft_variables_update(*self._critic_variables())
        if self._target_actor:
            # Weights that were loaded into the policy must outlast this.
            common.soft_variables_update(self._target_actor.variables, self._actor.variables)

    def _critic_variables(self) -> tuple[list[tf.Variable], list[tf.Variable]]:
        online, target = (
            [variable for critic in critics for variable in critic.variables]
            for critics in (self._critics, self._target_critics)
        )
        return online, target

    def _train(self, experience: Trajectory, weights: types.Tensor | None) -> LossInfo:
        with tf.GradientTape() as tape:
            info = self._loss(experience, weights, training=True)
        self._minimize(tape, info.loss, whole=True)
        self._finish_step(dict(zip(SacLossInfo._fields[:3], info.extra)))
        if self._rehearsal:
            optimizers = self._critic_optimizer, self._actor_optimizer, self._alpha_optimizer
            self._rehearsal.repeat(self._train_heads, self.train_step_counter, optimizers)
        self._follow(*self._critic_variables(), *self._target_update)
        if self._target_actor:
            self._follow(self._actor.variables, self._target_actor.variables, _OWN.actor_tau, None)
        return info

    def _train_heads(self, lessons: Lessons, turn: Any) -> None:
        with tf.GradientTape() as tape:
            distribution = self._distribution(lessons.features, lessons.mask)
            expected = soft_values.expectation(distribution, self.action_spec, self._key(turn + 1))
            critics = self._scorers(self._critics, lessons.features)
            weights = self._weights.for_heads()
            loss = tf.add_n(self._fit(distribution, expected, critics, lessons, weights)[0])
        self._minimize(tape, loss, whole=False)

    def _minimize(self, tape: tf.GradientTape, loss: tf.Tensor, whole: bool) -> None:
        """A step for the heads and the temperature and, if `whole`, for all else."""
        critics = [v for critic in self._critics for v in critic.trainable_variables]
        if whole:
            actors = self._actor, self._target_actor or self._actor
            own = *actors, *self._critics, *self._target_critics, self._log_alpha
            critics += self._added_variables(*own)
        actor = self._trunk._head_variables() if self._trunk else self._actor.trainable_variables
        groups = [
            (self._critic_optimizer, critics, "critic_gradient_norm"),
            (self._actor_optimizer, actor, "actor_gradient_norm"),
            (self._alpha_optimizer, [self._log_alpha], None),
        ]
        memory = self._trunk._memory.trainable_variables if self._trunk and whole else []
        if memory:
            groups.append((self._memory_optimizer, memory, None))
        gradients = tape.gradient(loss, [variables for _, variables, _ in groups])
        for (optimizer, variables, name), slopes in zip(groups, gradients):
            self._descend(optimizer, slopes, variables, name if whole else None)
        if self._minimum_alpha:
            lowest, log_alpha = math.log(self._minimum_alpha), self._log_alpha
            _replicas.once(lambda: log_alpha.assign(tf.maximum(log_alpha, lowest)))

    def _loss(
        self, experience: Trajectory, weights: types.Tensor | None, training: bool = False
    ) -> LossInfo:
        """The sum of three losses, each of which has a gradient for its own variables alone."""
        window, horizons = self._window(experience, weights), self._horizons
        mask = self._splitter(window.rows.observation)[1] if self._splitter else None
        features, distribution = self._act(window, self._first_state(experience), mask, training)
        expected = soft_values.expectation(distribution, self.action_spec, self._key())

        # The returns bootstrap from the lower of the slow critics, under the policy.
        slow = self._scorers(self._target_critics, features, window)
        values = horizons.to_rewards(expected.values(slow))
        if self._entropy_in_targets:
            values += tf.exp(self._log_alpha) * horizons.unit() * expected.entropy
        regrets = None
        if self._corrects:
            taken = tf.minimum(*[critic.score(window.rows.action) for critic in slow])
            regrets = values - horizons.to_rewards(taken)
        lessons = self._lessons(window, values, features, mask, regrets)
        critics = self._scorers(self._critics, features, window, training)
        (critic_loss, actor_loss, alpha_loss), by_head, misses = self._fit(
            distribution, expected, critics, lessons, self._sequence_weights()
        )

        if training:
            self._weights.observe(by_head)
            if self._rehearsal:
                self._rehearsal.add(lessons)
            self._report(lessons, horizons.sized(misses)[-1], expected.entropy)
        critic_loss += base.regularization(*self._critics)
        actor_loss += base.regularization(self._actor)
        priorities = window.priorities(0.5 * tf.reduce_sum(tf.abs(misses), [0, 1]))
        return LossInfo(
            critic_loss + actor_loss + alpha_loss,
            SacLossInfo(critic_loss, actor_loss, alpha_loss, priorities),
        )

    def _fit(
        self,
        distribution: Any,
        expected: soft_values.Expectation,
        critics: Sequence[Scorer],
        lessons: Lessons,
        head_weights: Any,
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """The three losses, the critics' `[K]` by head, and their `[K, 2, B, T]` errors."""
        horizons, spec, entropy = self._horizons, self.action_spec, expected.entropy
        taken = tf.stack([critic.score(lessons.action) for critic in critics], axis=1)
        misses = self._wanted(lessons)[:, None] - taken
        squares = tf.unstack(0.5 * tf.reduce_sum(misses * misses, 1), len(horizons.gammas))
        by_head = tf.stack([lessons.mean(each) for each in squares])

        value = expected.for_actor(critics) * horizons.longest_unit() / horizons.unit()
        actor_loss = -lessons.mean(value + tf.stop_gradient(tf.exp(self._log_alpha)) * entropy)
        if self._cloning:
            # The floor holds where the data has no rewards.
            size = tf.maximum(tf.stop_gradient(lessons.average(tf.abs(value))), 1.0)
            losses = imitation.of_actor(distribution, lessons.action, spec)
            actor_loss += size * lessons.mean(lessons.cloning_weight * losses)

        share = soft_values.share_left(distribution, spec) if self._splitter else 1.0
        surplus = lessons.mean(entropy - self._target_entropy * share)
        alpha_loss = self._log_alpha * tf.stop_gradient(surplus)
        return [tf.reduce_sum(head_weights * by_head), actor_loss, alpha_loss], by_head, misses

    def _act(self, window: LossWindow, state: Nest, mask: Any, training: bool) -> tuple[Any, Any]:
        """The shared memory's features on the window's rows, or `()`, and the policy there."""

        def unroll(rows: Trajectory, state: Nest, training: bool = False) -> tuple[Any, Nest]:
            network, seen = self._actor, rows.observation
            if self._trunk:
                network = self._trunk.features
                seen = self._splitter(seen)[0] if self._splitter else seen
            return network(seen, step_type=rows.step_type, network_state=state, training=training)

        state = window.warm_up(lambda rows, cold: unroll(rows, cold)[1], state)
        output, _ = unroll(window.rows, state, training)
        return (output, self._distribution(output, mask)) if self._trunk else ((), output)

    def _distribution(self, features: tf.Tensor, mask: Any) -> Any:
        assert self._trunk
        distribution = self._trunk.distribution(tf.stop_gradient(features))
        if not self._splitter:
            return distribution
        return restricted(distribution, mask, _actions.sizes(self.action_spec))

    def _scorers(
        self, critics: Sequence[Any], features: Any, window: Any = None, training: bool = False
    ) -> list[Scorer]:
        spec = self.action_spec
        outputs = [
            functools.partial(critic.score, features)
            if self._trunk
            else unrolled_critics.unrolled(critic, window, self._splitter, spec, training)
            for critic in critics
        ]
        return [Scorer(each, spec, self._horizons) for each in outputs]

    def _report(self, lessons: Lessons, errors: tf.Tensor, entropy: tf.Tensor) -> None:
        """`errors` are the two critics' under the longest discount."""
        values = lessons.returns[..., -1] - tf.reduce_mean(errors, axis=0)
        error = tf.reduce_mean(tf.abs(errors), axis=0)
        if self._diagnostics:
            self._diagnostics.record(
                q_mean=lessons.average(values),
                td_error=lessons.average(error),
                entropy=lessons.average(entropy),
                temperature=tf.exp(self._log_alpha),
            )
        self._summarize(lessons.valid, q_values=values, td_error=error, entropy=entropy)

    def _key(self, turn: Any = 0) -> tf.Tensor:
        """It depends on the count of updates alone, so `loss` and `train` draw the same actions."""
        seed = self._seed + tf.cast(turn, tf.int64)
        return tf.cast(
            tf.stack([seed, tf.cast(self.train_step_counter, tf.int64)]) % 2**31, tf.int32
        )


def _sharable(actor: Network, critics: Sequence[Network]) -> RecurrentActorNetwork:
    if critics or not (isinstance(actor, RecurrentActorNetwork) and actor._splits()):
        raise ValueError(
            "shared_memory builds the critics on a RecurrentActorNetwork. Give such an actor and "
            "no critic, or leave shared_memory out."
        )
    return actor
