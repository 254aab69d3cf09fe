"""Fast and Forgetful Memory, of Morad et al. (2023)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.networks._cells._base import normalised
from tfa_ext.networks._cells._linear import LinearCell

_FREQUENCIES = 8
_SHORTEST, _LONGEST = 4.0, 1024.0
_PHASE_RATE = 0.1


class Ffm(LinearCell):
    """Gated inputs, each summed under its own decay at several frequencies, and a gated read-out.

    h[trace, f] = exp(-rate[trace] + i * phase[f]) * h[trace, f] + (Ux * sigmoid(Wx))[trace]
    y = g * norm(Rh) + (1 - g) * Sx,  with g = sigmoid(Gx)
    """

    def __init__(self, size: int) -> None:
        frequencies = min(_FREQUENCIES, -(-size // 2))
        traces = -(-size // (2 * frequencies))
        super().__init__(2 * traces * frequencies, rotates=True)
        self._frequencies = frequencies
        self.enter = tf.keras.layers.Dense(traces)
        self.enter_gate = tf.keras.layers.Dense(traces, "sigmoid")
        self.leave = tf.keras.layers.Dense(size)
        self.leave_gate = tf.keras.layers.Dense(size, "sigmoid")
        self.skip = tf.keras.layers.Dense(size)
        log_rates = -np.log(np.geomspace(_LONGEST, _SHORTEST, traces))
        phases = 2 * np.pi / np.geomspace(_LONGEST, _SHORTEST, frequencies)
        self.log_rate = self.add_weight(
            "log_rate", [traces], initializer=tf.constant_initializer(log_rates)
        )
        self.phase = self.add_weight(
            "phase", [frequencies], initializer=tf.constant_initializer(phases / _PHASE_RATE)
        )

    def coefficients(self, inputs: tf.Tensor) -> tuple[Any, Any]:
        radius = tf.exp(-tf.exp(self.log_rate))
        phase = self.phase[:, None] * _PHASE_RATE
        decay = [tf.reshape(radius * turn(phase), [-1]) for turn in (tf.cos, tf.sin)]
        drive = tf.tile(self.enter(inputs) * self.enter_gate(inputs), [1, self._frequencies])
        return decay, (drive, tf.zeros_like(drive))

    def read(self, states: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        skip = self.skip(inputs)
        return skip + self.leave_gate(inputs) * (normalised(self.leave(states)) - skip)
