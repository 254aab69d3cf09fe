"""gym's cart and pendulum, with their physics in float64 as there."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfa_ext._tf._draws import Draws
from tfa_ext.environments._backends.tensor_task import TensorTask

_UNBOUNDED = float(np.finfo(np.float32).max)


class _Control(TensorTask):
    """Its state is a tuple of `[B]` tensors, which vectorise better than one of `[B, n]`."""

    _bounds: tuple[float, ...]

    def __init__(self, shown: Sequence[int] | None = None) -> None:
        self._shown = list(range(len(self._bounds)) if shown is None else shown)
        high = np.array(self._bounds, np.float32)[self._shown]
        self.observation_spec = BoundedTensorSpec(high.shape, tf.float32, -high, high)

    def _show(self, features: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.stack([features[index] for index in self._shown], axis=1)


class CartPole(_Control):
    """Barto, Sutton and Anderson's (1983), in Euler steps."""

    _TRACK, _TILT = 2.4, math.radians(12)
    _FORCE, _GRAVITY, _SECONDS = 10.0, 9.8, 0.02
    _POLE_MASS, _WHOLE_MASS, _HALF_LENGTH = 0.1, 1.1, 0.5

    _bounds = 2 * _TRACK, _UNBOUNDED, 2 * _TILT, _UNBOUNDED
    action_spec = BoundedTensorSpec((), tf.int64, 0, 1)
    max_episode_steps = 500

    def start(self, random: Draws) -> Any:
        return tuple(tf.unstack(random.uniform([4], -0.05, 0.05, tf.float64), axis=1))

    def advance(self, state: Any, action: tf.Tensor, random: Draws) -> tuple[Any, Any, Any]:
        _, speed, angle, spin = state
        sine, cosine = tf.sin(angle), tf.cos(angle)
        lever = self._POLE_MASS * self._HALF_LENGTH / self._WHOLE_MASS
        push = tf.cast(2 * action - 1, tf.float64) * self._FORCE / self._WHOLE_MASS
        push += lever * spin * spin * sine
        inertia = 4 / 3 * self._HALF_LENGTH - lever * cosine * cosine
        turn = (self._GRAVITY * sine - cosine * push) / inertia
        rates = speed, push - lever * turn * cosine, spin, turn
        state = tuple(part + self._SECONDS * rate for part, rate in zip(state, rates))
        return state, 1.0, (tf.abs(state[0]) > self._TRACK) | (tf.abs(state[2]) > self._TILT)

    def observe(self, state: Any) -> tf.Tensor:
        return self._show(state)


class Pendulum(_Control):
    """A rod of unit mass and length, to be swung up."""

    _TOP_SPEED, _TOP_TORQUE, _SECONDS = 8.0, 2.0, 0.05

    _bounds = 1.0, 1.0, _TOP_SPEED
    action_spec = BoundedTensorSpec((1,), tf.float32, -_TOP_TORQUE, _TOP_TORQUE)
    max_episode_steps = 200

    def __init__(self, shown: Sequence[int] | None = None, g: float = 10.0) -> None:
        super().__init__(shown)
        self._gravity = g

    def start(self, random: Draws) -> Any:
        high = np.array([np.pi, 1.0])
        return tuple(tf.unstack(random.uniform([2], -high, high, tf.float64), axis=1))

    def advance(self, state: Any, action: tf.Tensor, random: Draws) -> tuple[Any, Any, Any]:
        angle, spin = state
        torque = _within(tf.cast(action[:, 0], tf.float64), self._TOP_TORQUE)
        from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
        cost = tf.square(from_upright) + 0.1 * tf.square(spin) + 0.001 * tf.square(torque)
        turn = 1.5 * self._gravity * tf.sin(angle) + 3 * torque
        spin = _within(spin + turn * self._SECONDS, self._TOP_SPEED)
        return (angle + spin * self._SECONDS, spin), -cost, False

    def observe(self, state: Any) -> tf.Tensor:
        angle, spin = state
        return self._show((tf.cos(angle), tf.sin(angle), spin))


def _within(values: tf.Tensor, bound: float) -> tf.Tensor:
    return tf.clip_by_value(values, np.float64(-bound), np.float64(bound))


cartpole_positions = functools.partial(CartPole, [0, 2])
cartpole_velocities = functools.partial(CartPole, [1, 3])
pendulum_positions = functools.partial(Pendulum, [0, 1])
pendulum_velocities = functools.partial(Pendulum, [2])
