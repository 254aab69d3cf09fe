"""The linear recurrent unit of Orvieto et al. (2023)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.networks._cells._base import normalised
from tfa_ext.networks._cells._linear import LinearCell

_SHORTEST, _LONGEST = 10.0, 1000.0
# After k steps, an error in a phase has grown k times, so phases learn more slowly.
_PHASE_RATE = 0.1


class Lru(LinearCell):
    """Modes that turn at fixed rates, so that their phases tell how long ago an input came.

    h = λ * h + sqrt(1 - |λ|²) * Bx,  with λ = exp(-exp(log_rate) + i * phase)
    """

    def __init__(self, size: int) -> None:
        super().__init__(size, rotates=True)
        self.real = tf.keras.layers.Dense(self.modes)
        self.imaginary = tf.keras.layers.Dense(self.modes)
        rates = tf.random_uniform_initializer(1 / _LONGEST, 1 / _SHORTEST)
        self.log_rate = self.add_weight(
            "log_rate", [self.modes], initializer=lambda *a, **k: tf.math.log(rates(*a, **k))
        )
        phases = (np.arange(self.modes) + 0.5) * np.pi / self.modes
        self.phase = self.add_weight(
            "phase", [self.modes], initializer=tf.constant_initializer(phases / _PHASE_RATE)
        )

    def build(self, shape: tf.TensorShape) -> None:
        self.real.build(shape)
        self.imaginary.build(shape)

    def coefficients(self, inputs: tf.Tensor) -> tuple[Any, Any]:
        radius, phase = tf.exp(-tf.exp(self.log_rate)), self.phase * _PHASE_RATE
        gain = tf.sqrt(1 + 1e-6 - radius * radius)
        # Scaling the weights, and not their product, saves four passes over a sequence.
        drive = [
            tf.nn.bias_add(tf.matmul(inputs, gain * part.kernel), gain * part.bias)
            for part in (self.real, self.imaginary)
        ]
        return (radius * tf.cos(phase), radius * tf.sin(phase)), drive

    def read(self, states: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        return normalised(states)
