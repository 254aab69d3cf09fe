"""Feed-forward networks for DDPG and TD3, on any nest of observations."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.networks import network
from tf_agents.typing import types

from tfa_ext._tf import _actions
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _dense, _encoding
from tfa_ext.networks._parts import LayerSource


class DeterministicActor(network.Network):
    """Maps `[B]` observations to actions within their bounds."""

    def __init__(
        self,
        spec: Nest,
        action_spec: Nest,
        hidden_sizes: Sequence[int],
        name: str = "Actor",
        encoder: LayerSource | None = None,
    ) -> None:
        super().__init__(spec, (), name)
        self._action_spec = action_spec
        self._encoder = _encoding.Encoding(spec, encoder, hidden_sizes)
        small = tf.keras.initializers.VarianceScaling(0.01)
        self._head = tf.keras.layers.Dense(math.prod(action_spec.shape), "tanh", True, small)

    def call(
        self,
        observation: Nest,
        step_type: types.NestedTensor | None = (),
        network_state: types.NestedTensor = (),
        training: bool | None = None,
    ) -> tuple[tf.Tensor, Any]:
        spec = self._action_spec
        unit = tf.reshape(self._head(self._encoder(observation)), [-1, *spec.shape])
        centre, half_range = _actions.centre_and_half_range(spec)
        return tf.cast(unit, spec.dtype) * half_range + centre, network_state


class Critic(network.Network):
    """Maps `[B]` pairs `(observation, action)` to values."""

    def __init__(
        self,
        spec: Nest,
        action_spec: Nest,
        hidden_sizes: Sequence[int],
        name: str = "Critic",
        encoder: LayerSource | None = None,
        layer_norm: bool = False,
    ) -> None:
        super().__init__((spec, action_spec), (), name)
        self._action_spec = action_spec
        self._encoder = _encoding.Encoding(spec, encoder)
        hidden = _dense.dense_layers(hidden_sizes)
        if layer_norm:
            hidden = [_dense.NormalizedDense(size) for size in hidden_sizes]
        self._head = [*hidden, tf.keras.layers.Dense(1)]

    def call(
        self,
        inputs: Nest,
        step_type: types.NestedTensor | None = (),
        network_state: types.NestedTensor = (),
        training: bool | None = None,
    ) -> tuple[tf.Tensor, Any]:
        observation, action = inputs
        centre, half_range = _actions.centre_and_half_range(self._action_spec)
        # Stock TD3 lets its noisy target actions leave their bounds, where no value was learned.
        unit = tf.clip_by_value(tf.cast((action - centre) / half_range, tf.float32), -1.0, 1.0)
        unit = tf.reshape(unit, [-1, math.prod(self._action_spec.shape)])
        values = _dense.apply(self._head, tf.concat([self._encoder(observation), unit], axis=1))
        return tf.reshape(values, [-1]), network_state
