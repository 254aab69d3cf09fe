"""The default networks of the on-policy agents: tanh layers with orthogonal weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfa_ext import _actions
from tfa_ext._graph import Nest
from tfa_ext.networks import _encoding
from tfa_ext.networks._memory import Memory, MemoryNetwork

_INITIAL_LOG_STD = -0.5


class _TanhNetwork(MemoryNetwork):
    def __init__(
        self,
        spec: Nest,
        hidden_sizes: Sequence[int],
        rnn_size: int | Sequence[int],
        outputs: int,
        output_gain: float,
        cell: Any,
        encoder: Any,
        action_spec: Any = None,
    ) -> None:
        memory = Memory(
            spec,
            conv_layer_params=None,
            input_fc_layer_params=(),
            rnn_size=rnn_size,
            cell=cell,
            fused_kernel=True,
            encoder=encoder,
        )
        super().__init__(spec, memory.state_spec(), type(self).__name__)
        self._memory = memory
        self._head = memory.encoders_head(action_spec, hidden_sizes) or [
            tf.keras.layers.Dense(size, activation, True, tf.keras.initializers.Orthogonal(gain))
            for size, activation, gain in [
                *((size, "tanh", math.sqrt(2)) for size in hidden_sizes),
                (outputs, None, output_gain),
            ]
        ]

    def _outputs(
        self, observation: Nest, step_type: Any, state: Any, shape: Sequence[int]
    ) -> tuple[tf.Tensor, Any]:
        features, state = self._memory(observation, step_type, state)
        outputs = _encoding.apply(self._head, features)
        return tf.reshape(outputs, [*self._memory.outer_shape(observation), *shape]), state


class ValueNetwork(_TanhNetwork):
    """Starts at 0, so that its own noise does not set the scale of small returns."""

    def __init__(
        self,
        spec: Nest,
        hidden_sizes: Sequence[int],
        rnn_size: int | Sequence[int],
        cell: Any = "lstm",
        encoder: Any = None,
    ) -> None:
        super().__init__(spec, hidden_sizes, rnn_size, 1, 0.0, cell, encoder)

    def call(
        self,
        observation: Nest,
        step_type: Any = None,
        network_state: Any = (),
        training: Any = None,
    ) -> tuple[tf.Tensor, Any]:
        return self._outputs(observation, step_type, network_state, [])


class PolicyNetwork(_TanhNetwork):
    """A categorical, or a normal whose deviation is the same in every state."""

    def __init__(
        self,
        spec: Nest,
        action_spec: Nest,
        hidden_sizes: Sequence[int],
        rnn_size: int | Sequence[int],
        cell: Any = "lstm",
        encoder: Any = None,
    ) -> None:
        action = _actions.for_actor(action_spec)
        discrete = action.dtype.is_integer
        width = _actions.count(action) if discrete else math.prod(action.shape)
        super().__init__(
            spec, hidden_sizes, rnn_size, width, 0.01 * math.sqrt(2), cell, encoder, action
        )
        self._action_spec = action
        self._width = width
        if not discrete:
            start = tf.constant_initializer(_INITIAL_LOG_STD)
            self._log_std = self.add_weight("log_std", action.shape, initializer=start)

    def call(
        self,
        observation: Nest,
        step_type: Any = None,
        network_state: Any = (),
        training: Any = None,
    ) -> tuple[Any, Any]:
        spec = self._action_spec
        shape = [*spec.shape, self._width] if spec.dtype.is_integer else spec.shape
        outputs, state = self._outputs(observation, step_type, network_state, shape)
        if spec.dtype.is_integer:
            return tfp.distributions.Categorical(outputs, dtype=spec.dtype), state
        # The network works on [-1, 1].
        half = np.asarray((spec.maximum - spec.minimum) / 2)
        mean = tf.cast(outputs, spec.dtype) * half + (spec.minimum + half)
        std = tf.exp(tf.cast(self._log_std, spec.dtype)) * half
        return tfp.distributions.Normal(mean, std * tf.ones_like(mean)), state
