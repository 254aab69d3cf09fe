"""The agents that follow the natural gradient: NPG and TRPO."""

import abc
from collections.abc import Callable
from typing import Any

import gin
import tensorflow as tf

from tfa_ext._system._on_policy_configs import NaturalGradientConfig, NpgConfig, TrpoConfig
from tfa_ext._tf import _actions, _draws, _graph, _replicas, _xla
from tfa_ext.agents._common import arguments, minibatches
from tfa_ext.agents._on_policy.base import OnPolicyAgent
from tfa_ext.agents._on_policy.rollout import Rollout, over_action, unsquashed
from tfa_ext.agents._on_policy.saturation import Saturation
from tfa_ext.agents._on_policy.value_memory import ValueMemory
from tfa_ext.networks import _cells

_SMALLEST_RESIDUAL = 1e-10


def conjugate_gradients(
    product: Callable[[tf.Tensor], tf.Tensor], target: tf.Tensor, iterations: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Approaches the `x` with `product(x) = target`, and returns `x` and `x · product(x)`."""

    def improve(solution: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor) -> Any:
        image, error = tf.ensure_shape(product(direction), target.shape), _dot(residual, residual)
        length = tf.math.divide_no_nan(error, _dot(direction, image))
        residual -= length * image
        turned = residual + _dot(residual, residual) / error * direction
        return solution + length * direction, residual, turned

    solution, residual, _ = tf.while_loop(
        lambda _, residual, __: _dot(residual, residual) > _SMALLEST_RESIDUAL,
        improve,
        (tf.zeros_like(target), target, target),
        maximum_iterations=iterations,
    )
    return solution, _dot(solution, target - residual)


class _NaturalGradientAgent(OnPolicyAgent):
    _config: NaturalGradientConfig

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        in_critic = {variable.ref() for variable in self._critic.trainable_variables}
        if any(variable.ref() in in_critic for variable in self._actor.trainable_variables):
            raise ValueError(
                "Fitting the critic would move the actor past its step: give them separate layers."
            )
        config, spec = self._config, _graph.plain(self.time_step_spec.observation)
        self._saturation = Saturation(config.saturation) if config.saturation else None
        self._memory = None
        if config.value_memory > 1:
            self._memory = ValueMemory(config.value_memory, spec, self._critic.state_spec)

    @abc.abstractmethod
    def _step(self, rows: Rollout, direction: tf.Tensor, curvature: tf.Tensor) -> None:
        """Moves the actor along the natural gradient `x`, whose `x · Fx` is `curvature`."""

    def _update(self, rollout: Rollout) -> None:
        units = rollout.units()
        if self._saturation:
            self._saturation.observe(rollout.unweighted())
        self._step(units, *self._natural_gradient(units, self._fisher_sample(units)))
        # Padding has no loss. It is dropped to save work, which XLA's fixed shapes do not allow.
        keeps_padding = _xla.is_compiling() and self._memory is None
        self._fit_critic(units if keeps_padding else units.take(units.usable()))

    def _fisher_sample(self, units: Rollout) -> Rollout:
        ratio = self._config.fisher_ratio
        if ratio == 1:
            return units
        order, count = _shuffled(units, self._key(0))

        def share_of(whole: tf.Tensor) -> tf.Tensor:
            return tf.cast(tf.math.ceil(ratio * tf.cast(whole, tf.float32)), tf.int32)

        size = share_of(tf.size(order) if _xla.is_compiling() else count)
        return units.take(order[:size], tf.range(size) < share_of(count))

    def _natural_gradient(self, rows: Rollout, sample: Rollout) -> tuple[tf.Tensor, tf.Tensor]:
        variables = self._actor.trainable_variables

        def flat_gradient(tape: tf.GradientTape, value: tf.Tensor) -> tf.Tensor:
            parts = _replicas.gradient(tape, value, variables, unconnected_gradients="zero")
            return _flat(parts)

        with tf.GradientTape() as tape:
            gain = self._gain(rows, self._actions(rows))
        before = self._actions(sample)

        def fisher_times(vector: tf.Tensor) -> tf.Tensor:
            # The Fisher matrix is the Hessian of the divergence, where that is 0.
            with _cells.twice_differentiable(), tf.GradientTape() as outer:
                with tf.GradientTape() as inner:
                    divergence = _divergence(sample, before, self._actions(sample))
                slope = _dot(flat_gradient(inner, divergence), vector)
            return flat_gradient(outer, slope) + self._config.damping * vector

        gradients = _replicas.gradient(tape, gain, variables, unconnected_gradients="zero")
        self._summarize_gradients(gradients, variables)
        if self._diagnostics:
            self._diagnostics.record(actor_gradient_norm=tf.linalg.global_norm(gradients))
        return conjugate_gradients(fisher_times, _flat(gradients), self._config.cg_iterations)

    def _gain(self, rows: Rollout, actions: Any) -> tf.Tensor:
        gain = rows.mean(self._ratios(rows, actions) * rows.advantages) + self._bonus(rows, actions)
        if not self._saturation:
            return gain
        # A normal's entropy has no bound of its own.
        most = sum(map(_actions.most_entropy, tf.nest.flatten(self.action_spec)))
        entropy = tf.minimum(self._entropy(rows.unweighted(), actions), most)
        return tf.where(self._saturation.holds(), entropy, gain)

    def _set_actor(self, weights: tf.Tensor) -> None:
        variables = self._actor.trainable_variables
        parts = tf.split(weights, [variable.shape.num_elements() for variable in variables])
        for variable, part in zip(variables, parts):
            variable.assign(tf.reshape(part, variable.shape), read_value=False)

    def _fit_critic(self, units: Rollout) -> None:
        """Each step takes as many sequences as the newest batch has."""
        variables, size = self._critic.trainable_variables, tf.shape(units.valid)[0]
        if self._memory is not None:
            units = self._memory.extended_by(units)
            order = tf.range(tf.shape(units.valid)[0])
            if self._config.shuffle_value_memory:
                order, _ = _shuffled(units, self._key(1))

        def step(index: tf.Tensor) -> None:
            rows = units
            if self._memory is not None:
                # Counting down puts the newest batch last.
                places = (self._config.critic_iterations - 1 - index) * size + tf.range(size)
                rows = units.take(tf.gather(order, places % tf.size(order)))
            with tf.GradientTape() as tape:
                loss = self._value_loss(rows, self._values(rows))
            gradients = _replicas.gradient(tape, loss, variables)
            self._descend(self._optimizer, gradients, variables, "critic_gradient_norm")

        minibatches.repeat(self._config.critic_iterations, step)


@gin.configurable(module="tfa_ext.agents")
@arguments.listed
class NpgAgent(_NaturalGradientAgent):
    """A step of fixed size along the natural gradient (Kakade, 2001).

    The optimiser serves the critic alone, which must share no layer with the actor.
    """

    _CONFIG = NpgConfig
    _config: NpgConfig

    def _step(self, rows: Rollout, direction: tf.Tensor, curvature: tf.Tensor) -> None:
        self._set_actor(_flat(self._actor.trainable_variables) + self._config.step_size * direction)


@gin.configurable(module="tfa_ext.agents")
@arguments.listed
class TrpoAgent(_NaturalGradientAgent):
    """The longest natural-gradient step that gains within a KL limit (Schulman et al., 2015).

    The optimiser serves the critic alone, which must share no layer with the actor.
    """

    _CONFIG = TrpoConfig
    _config: TrpoConfig

    def _step(self, rows: Rollout, direction: tf.Tensor, curvature: tf.Tensor) -> None:
        start, before = _flat(self._actor.trainable_variables), self._actions(rows)
        config, first_gain = self._config, self._gain(rows, before)

        def attempt(length: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            self._set_actor(start + length * direction)
            actions = self._actions(rows)
            within = _divergence(rows, before, actions) <= config.max_kl
            gains = self._gain(rows, actions) > first_gain
            return length * config.backtrack_ratio, within & gains

        _, accepted = tf.while_loop(
            lambda _, accepted: ~accepted,
            attempt,
            (tf.sqrt(tf.math.divide_no_nan(2 * config.max_kl, curvature)), tf.constant(False)),
            parallel_iterations=1,
            maximum_iterations=config.max_backtracks,
        )
        self._set_actor(tf.where(accepted, _flat(self._actor.trainable_variables), start))


def _divergence(rows: Rollout, before: Any, after: Any) -> tf.Tensor:
    def divergence(old: Any, new: Any) -> tf.Tensor:
        return unsquashed(old).kl_divergence(unsquashed(new))

    return rows.mean(over_action(divergence, before, after))


def _flat(tensors: Any) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)


def _dot(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(left * right)


def _shuffled(units: Rollout, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    order, count = minibatches.usable_first(units.valid > 0)
    return _draws.shuffled(order, count, key), count
