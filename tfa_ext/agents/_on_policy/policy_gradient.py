"""The agents that follow the plain policy gradient: REINFORCE, A2C and PPO."""

from typing import Any

import gin
import tensorflow as tf

from tfa_ext._system import _defaults as defaults
from tfa_ext._tf import _draws, _graph, _xla
from tfa_ext.agents._common import base
from tfa_ext.agents._on_policy.base import OnPolicyAgent
from tfa_ext.agents._on_policy.rollout import Rollout, repeat, usable_first


class _OneStepAgent(OnPolicyAgent):
    def _update(self, rollout: Rollout) -> None:
        def step(rows: Rollout) -> None:
            self.gradient_step(rows, lambda ratios: ratios * rows.advantages)

        _graph.compiled(step, self._jit_compile)(rollout)


@gin.configurable("ExtReinforceAgent", module="tfa_ext.agents")
class ReinforceAgent(_OneStepAgent):
    """One gradient step on full returns (Williams, 1992).

    The critic is a baseline, and stands in for the rest of a return only at a time limit or a
    sequence's end. Its name in gin is `ExtReinforceAgent`, since `ReinforceAgent` is stock's.

    Args:
      *args: As for `OnPolicyAgent`: the two specs, and perhaps the networks and the optimiser.
      gae_lambda: The λ of advantages and of the critic's targets.
      **shared: The other arguments of `OnPolicyAgent`.
    """

    def __init__(
        self,
        *args: Any,
        gae_lambda: float = defaults.Reinforce.gae_lambda,
        **shared: Any,
    ) -> None:
        super().__init__(*args, gae_lambda=gae_lambda, **shared)


@gin.configurable(module="tfa_ext.agents")
class A2cAgent(_OneStepAgent):
    """One RMSprop step on each rollout (Mnih et al., 2016).

    Args:
      *args: As for `OnPolicyAgent`: the two specs, and perhaps the networks and the optimiser.
      learning_rate: The default optimiser's first rate.
      learning_rate_steps: The transitions over which that falls.
      value_loss_weight: The weight of the critic's squared error.
      gradient_clipping: The highest global norm of a gradient, or `None` for no limit.
      **shared: The other arguments of `OnPolicyAgent`.
    """

    # On so few rows, one more pass of the actor would be a large part of the update.
    _REPORTS_KL = False

    def __init__(
        self,
        *args: Any,
        learning_rate: float = defaults.A2c.learning_rate,
        learning_rate_steps: int = defaults.A2c.learning_rate_steps,
        value_loss_weight: float = defaults.A2c.value_loss_weight,
        gradient_clipping: float | None = defaults.A2c.gradient_clipping,
        **shared: Any,
    ) -> None:
        super().__init__(
            *args,
            learning_rate=learning_rate,
            learning_rate_steps=learning_rate_steps,
            value_loss_weight=value_loss_weight,
            gradient_clipping=gradient_clipping,
            **shared,
        )

    def _default_optimizer(self, learning_rate: Any) -> Any:
        return tf.keras.optimizers.legacy.RMSprop(learning_rate, rho=0.99, epsilon=1e-5)


@gin.configurable(module="tfa_ext.agents")
class PpoAgent(OnPolicyAgent):
    """Epochs of minibatch steps on the clipped objective (Schulman et al., 2017).

    Args:
      *args: As for `OnPolicyAgent`: the two specs, and perhaps the networks and the optimiser.
      num_epochs: The passes over the experience.
      recompute_advantages: Whether each pass computes them anew, with the critic as it is by then.
      minibatch_size: The transitions in a step. With memory, a step takes whole sequences.
      importance_ratio_clipping: How far from 1 a ratio may go and still gain.
      learning_rate: The default optimiser's first rate.
      value_loss_weight: The weight of the critic's squared error.
      normalize_advantages: Gives each batch's advantages mean 0 and deviation 1.
      gradient_clipping: The highest global norm of a gradient, or `None` for no limit.
      **shared: The other arguments of `OnPolicyAgent`.
    """

    def __init__(
        self,
        *args: Any,
        num_epochs: int = defaults.Ppo.num_epochs,
        minibatch_size: int = defaults.Ppo.minibatch_size,
        importance_ratio_clipping: float = defaults.Ppo.importance_ratio_clipping,
        learning_rate: float = defaults.Ppo.learning_rate,
        value_loss_weight: float = defaults.Ppo.value_loss_weight,
        normalize_advantages: bool = defaults.Ppo.normalize_advantages,
        gradient_clipping: float | None = defaults.Ppo.gradient_clipping,
        recompute_advantages: bool = defaults.Ppo.recompute_advantages,
        **shared: Any,
    ) -> None:
        base.check_range("num_epochs", num_epochs, 1)
        base.check_range("minibatch_size", minibatch_size, 1)
        base.check_range("importance_ratio_clipping", importance_ratio_clipping, 0)
        super().__init__(
            *args,
            learning_rate=learning_rate,
            value_loss_weight=value_loss_weight,
            normalize_advantages=normalize_advantages,
            gradient_clipping=gradient_clipping,
            **shared,
        )
        self._num_epochs = num_epochs
        self._minibatch_size = minibatch_size
        self._clip = importance_ratio_clipping
        self._recomputes = recompute_advantages

    def _update(self, rollout: Rollout) -> None:
        order, count = usable_first(rollout.units())
        epoch = _graph.compiled(self._epoch, self._jit_compile)
        repeat(self._num_epochs, lambda index: epoch(rollout, order, count, self._key(1 + index)))

    def _batch_size(self, units: Rollout, count: tf.Tensor) -> Any:
        """The units that hold `minibatch_size` transitions."""
        if units.valid.shape[1] == 1:
            return self._minibatch_size
        transitions = tf.cast(tf.reduce_sum(units.valid), tf.int32)
        if _xla.is_compiling():
            # The size must not depend on the data, so the sequences count as full.
            count, length = tf.unstack(tf.shape(units.valid), 2)
            transitions = count * tf.maximum(length - 1, 1)
        return tf.clip_by_value(self._minibatch_size * count // transitions, 1, count)

    def _epoch(self, rollout: Rollout, order: tf.Tensor, count: tf.Tensor, key: tf.Tensor) -> None:
        if self._recomputes:
            rollout = self._with_advantages(rollout, self._values(rollout))
        units, order = rollout.units(), _draws.shuffled(order, count, key)
        size = self._batch_size(units, count)
        batches = (count + size - 1) // size

        def step(index: tf.Tensor) -> None:
            # Shared out evenly, so that no batch is left with a few noisy rows.
            each, spare = count // batches, count % batches
            places = index * each + tf.minimum(index, spare) + tf.range(size)
            wanted = tf.range(size) < each + tf.cast(index < spare, tf.int32)
            rows = units.take(tf.gather(order, tf.minimum(places, count - 1)), wanted)

            def gains(ratios: tf.Tensor) -> tf.Tensor:
                clipped = tf.clip_by_value(ratios, 1 - self._clip, 1 + self._clip)
                return tf.minimum(ratios * rows.advantages, clipped * rows.advantages)

            self.gradient_step(rows, gains)

        repeat(batches, step)
