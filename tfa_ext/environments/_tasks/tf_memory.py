"""The tasks of `memory.py`, which has their rules in words."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfa_ext._tf._draws import Draws
from tfa_ext.environments._backends.tensor_task import TensorTask
from tfa_ext.environments._tasks.memory import checked_length

_ZERO = np.int64(0)


class Alternation(TensorTask):
    observation_spec = BoundedTensorSpec((1,), tf.int32, 0, 1)
    action_spec = BoundedTensorSpec((), tf.int64, 0, 1)
    max_episode_steps = 100

    def start(self, random: Draws) -> Any:
        return _ZERO

    def advance(self, state: tf.Tensor, action: tf.Tensor, random: Draws) -> tuple[Any, Any, Any]:
        steps = state + 1
        return steps, tf.where(tf.equal(action, steps // 2 % 2), 10.0, -10.0), False

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.cast(state // 2 % 2, tf.int32)[:, None]


class _Walk(NamedTuple):
    cue: Any
    steps: Any = _ZERO
    x: Any = _ZERO
    # The side that the agent has chosen, ±1, or 0.
    y: Any = _ZERO


class _HeldCue(TensorTask):
    observation_spec = BoundedTensorSpec((2,), tf.float32, -1, 1)

    def __init__(self, length: int) -> None:
        self._length = checked_length(length)

    def start(self, random: Draws) -> _Walk:
        return _Walk(2 * random.integers(2) - 1)

    def succeeded(self, state: _Walk) -> tf.Tensor:
        return (state.steps > self._length) & tf.equal(state.y, state.cue)


class MemoryChain(_HeldCue):
    action_spec = BoundedTensorSpec((), tf.int64, 0, 1)

    def __init__(self, length: int = 100) -> None:
        super().__init__(length)

    def advance(self, state: _Walk, action: tf.Tensor, random: Draws) -> tuple[Any, Any, Any]:
        state = state._replace(steps=state.steps + 1, y=2 * action - 1)
        ended = state.steps > self._length
        return state, tf.where(ended, state.y * state.cue, _ZERO), ended

    def observe(self, state: _Walk) -> tf.Tensor:
        left = tf.maximum(1 - state.steps / self._length, 0)
        cue = tf.where(state.steps > 0, _ZERO, state.cue)
        return tf.stack([left, tf.cast(cue, left.dtype)], axis=1)


class TMaze(_HeldCue):
    action_spec = BoundedTensorSpec((), tf.int64, 0, 3)

    def __init__(self, length: int = 250) -> None:
        super().__init__(length)

    def advance(self, state: _Walk, action: tf.Tensor, random: Draws) -> tuple[Any, Any, Any]:
        # The actions go right, up, left and down.
        x = state.x + (1 - action % 2) * (1 - action)
        y = state.y + action % 2 * (2 - action)
        is_open = (tf.equal(y, 0) & (x >= 0) & (x <= self._length)) | tf.equal(x, self._length)
        x, y = tf.where(is_open, x, state.x), tf.where(is_open, y, state.y)
        state = _Walk(state.cue, state.steps + 1, x, y)
        ended, toll = state.steps > self._length, tf.where(x < state.steps, -1 / self._length, 0.0)
        return state, tf.where(ended, tf.cast(self.succeeded(state), tf.float32), toll), ended

    def observe(self, state: _Walk) -> tf.Tensor:
        at_junction = tf.cast(tf.equal(state.x, self._length), tf.int64)
        side = tf.where(state.steps > 0, state.y, state.cue)
        return tf.cast(tf.stack([at_junction, side], axis=1), tf.float32)
