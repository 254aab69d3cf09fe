"""The steps on DQN's weights that follow no gradient: decay, pooling and pruning."""

from typing import Any

import tensorflow as tf

from tfa_ext import _targets
from tfa_ext._system._configs import DqnConfig
from tfa_ext._tf import _replicas
from tfa_ext._tf._moments import statistic
from tfa_ext.agents._common.rehearsal import Lessons
from tfa_ext.networks import RecurrentQNetwork

# In typical rewards. A rare crash or prize is not noise, yet its square would outweigh all others.
_LARGEST_NOISE = 2.0


class Regularizer:
    """Steps apart from the gradient, as AdamW does. No checkpoint holds any of it."""

    def __init__(self, config: DqnConfig, network: Any, optimizer: Any) -> None:
        if config.sparsity and not (config._heads() and isinstance(network, RecurrentQNetwork)):
            raise ValueError(
                "sparsity needs a RecurrentQNetwork with heads for shorter_gammas. Leave it out."
            )
        if config.pooling and not isinstance(network, RecurrentQNetwork):
            raise ValueError("pooling needs a RecurrentQNetwork. Leave it out.")
        self._config, self._network, self._optimizer = config, network, optimizer
        self._noise = statistic(tf.zeros([]))

    def observe(self, lessons: Lessons, errors: tf.Tensor) -> None:
        """The shortest discount's `[B, T]` errors are the part of the rewards that is noise.

        A running mean would long remember the first updates, when that is all of them.
        """
        noise = lessons.mean(tf.minimum(tf.abs(errors), _LARGEST_NOISE) ** 2)
        self._noise.assign(_replicas.total(tf.stop_gradient(noise)), read_value=False)

    def step(self) -> None:
        config, rate = self._config, self._optimizer.learning_rate
        rate = rate(self._optimizer.iterations) if callable(rate) else rate
        for variable in self._network.trainable_variables:
            if "kernel" in variable.name:
                variable.assign(variable * (1 - config.weight_decay * rate), read_value=False)
        if config.pooling:
            self._network._pool(config.pooling * rate)
        if config.sparsity:
            step = config.sparsity * rate * tf.clip_by_value(2 * self._noise - 1, 0, 1)
            for kernel in self._network._feature_kernels():
                kernel.assign(_targets.shrunk_rows(kernel, step), read_value=False)
