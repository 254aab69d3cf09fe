"""The agents that follow the plain policy gradient: REINFORCE, A2C and PPO."""

from typing import Any

import gin
import tensorflow as tf

from tfa_ext._system._on_policy_configs import A2cConfig, PpoConfig, ReinforceConfig
from tfa_ext._tf import _graph, _xla
from tfa_ext.agents._common import arguments, minibatches
from tfa_ext.agents._on_policy.base import OnPolicyAgent
from tfa_ext.agents._on_policy.rollout import Rollout


class _OneStepAgent(OnPolicyAgent):
    def _update(self, rollout: Rollout) -> None:
        def step(rows: Rollout) -> None:
            self.gradient_step(rows, lambda ratios: ratios * rows.advantages)

        _graph.compiled(step, self._jit_compile)(rollout)


@gin.configurable("ExtReinforceAgent", module="tfa_ext.agents")
@arguments.listed
class ReinforceAgent(_OneStepAgent):
    """One gradient step on full returns (Williams, 1992).

    The critic is a baseline, and stands in for the rest of a return only at a time limit or a
    sequence's end. Its name in gin is `ExtReinforceAgent`, since `ReinforceAgent` is stock's.
    """

    _CONFIG = ReinforceConfig


@gin.configurable(module="tfa_ext.agents")
@arguments.listed
class A2cAgent(_OneStepAgent):
    """One RMSprop step on each rollout (Mnih et al., 2016)."""

    _CONFIG = A2cConfig
    # On so few rows, one more pass of the actor would be a large part of the update.
    _REPORTS_KL = False

    def _default_optimizer(self, learning_rate: Any) -> Any:
        return tf.keras.optimizers.legacy.RMSprop(learning_rate, rho=0.99, epsilon=1e-5)


@gin.configurable(module="tfa_ext.agents")
@arguments.listed
class PpoAgent(OnPolicyAgent):
    """Epochs of minibatch steps on the clipped objective (Schulman et al., 2017)."""

    _CONFIG = PpoConfig
    _config: PpoConfig

    def _update(self, rollout: Rollout) -> None:
        order, count = minibatches.usable_first(rollout.units().valid > 0)
        epoch = _graph.compiled(self._epoch, self._jit_compile)
        minibatches.repeat(
            self._config.num_epochs,
            lambda index: epoch(rollout, order, count, self._key(1 + index)),
        )

    def _batch_size(self, units: Rollout, count: tf.Tensor) -> Any:
        """The units that hold `minibatch_size` transitions."""
        if units.valid.shape[1] == 1:
            return self._config.minibatch_size
        transitions = tf.cast(tf.reduce_sum(units.valid), tf.int32)
        if _xla.is_compiling():
            # The size must not depend on the data, so the sequences count as full.
            count, length = tf.unstack(tf.shape(units.valid), 2)
            transitions = count * tf.maximum(length - 1, 1)
        return tf.clip_by_value(self._config.minibatch_size * count // transitions, 1, count)

    def _epoch(self, rollout: Rollout, order: tf.Tensor, count: tf.Tensor, key: tf.Tensor) -> None:
        if self._config.recompute_advantages:
            rollout = self._with_advantages(rollout, self._values(rollout))
        units, clip = rollout.units(), self._config.importance_ratio_clipping

        def step(indices: tf.Tensor, wanted: tf.Tensor) -> None:
            rows = units.take(indices, wanted)

            def gains(ratios: tf.Tensor) -> tf.Tensor:
                clipped = tf.clip_by_value(ratios, 1 - clip, 1 + clip)
                return tf.minimum(ratios * rows.advantages, clipped * rows.advantages)

            self.gradient_step(rows, gains)

        size = self._batch_size(units, count)
        minibatches.deal(order, count, key, (count + size - 1) // size, size, step)
