"""The recurrent critic."""

import math
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf

from tfa_ext import _actions, _graph
from tfa_ext._graph import Nest
from tfa_ext.networks import _encoding, _heads
from tfa_ext.networks._memory import Memory, MemoryNetwork


@gin.configurable(module="tfa_ext.networks")
class RecurrentCriticNetwork(MemoryNetwork):
    """Maps `(observation, action)`, as `[B]` or `[B, T]`, to the action's value.

    The action being scored enters after the recurrent layers, so the memory never holds an
    action that was not taken. `PreviousActionRewardWrapper` shows it those that were.

    `input_tensor_spec` is the observation's spec or, without `action_spec`, the stock pair
    `(observation_spec, action_spec)`. The other arguments are those of `RecurrentQNetwork`.
    """

    def __init__(
        self,
        input_tensor_spec: Nest,
        action_spec: Nest = None,
        conv_layer_params: Any = None,
        input_fc_layer_params: Sequence[int] | None = (64,),
        rnn_size: int | Sequence[int] = (64,),
        cell: Any = "lstm",
        output_fc_layer_params: Sequence[int] | None = (64, 64),
        fused_kernel: bool = True,
        name: str = "RecurrentCriticNetwork",
        encoder: Any = None,
        heads: int | None = None,
    ) -> None:
        if action_spec is None:
            if not isinstance(input_tensor_spec, tuple | list) or len(input_tensor_spec) != 2:
                raise ValueError("Pass action_spec, or a pair (observation_spec, action_spec).")
            input_tensor_spec, action_spec = input_tensor_spec
        memory = Memory(
            input_tensor_spec,
            conv_layer_params=conv_layer_params,
            input_fc_layer_params=input_fc_layer_params,
            rnn_size=rnn_size,
            cell=cell,
            fused_kernel=fused_kernel,
            encoder=encoder,
        )
        super().__init__((input_tensor_spec, action_spec), memory.state_spec(), name)
        spec = self._action_spec = _actions.for_actor(action_spec)
        self._memory = memory
        self._heads = () if heads is None else (heads,)
        self._width = _actions.count(spec) if spec.dtype.is_integer else 1
        self._head = _heads.value_layers(memory, spec, output_fc_layer_params, self._width, heads)

    def remember(
        self, observation: Nest, step_type: Any, state: Any = (), training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        """Runs the memory alone, and returns `[..., features]` for `score`, and the state."""
        features, state = self._memory(observation, step_type, state, training=training)
        outer = self._memory.outer_shape(observation)
        return tf.reshape(features, [*outer, features.shape[1]]), state

    def score(self, features: tf.Tensor, action: tf.Tensor | None = None) -> tf.Tensor:
        """The values `[...]` of `action`, or with `None` those of all discrete actions."""
        rows, spec = tf.reshape(features, [-1, features.shape[-1]]), self._action_spec
        inner = [*self._heads]
        if not spec.dtype.is_integer:
            centre, half_range = _actions.centre_and_half_range(spec)
            centred = tf.cast((action - centre) * (1 / half_range), tf.float32)
            centred = tf.reshape(centred, [-1, math.prod(spec.shape)])
            values = _encoding.apply(self._head, tf.concat([rows, centred], axis=1))
        else:
            values = _encoding.apply(self._head, rows)
            if action is None:
                inner.append(self._width)
            else:
                chosen = tf.repeat(tf.reshape(action, [-1]), math.prod(self._heads))
                values = _actions.select(tf.reshape(values, [-1, self._width]), chosen)
        outer = [_graph.dimension(features, axis) for axis in range(features.shape.rank - 1)]
        return tf.reshape(values, [*outer, *inner])

    def call(
        self, inputs: Nest, step_type: Any = None, network_state: Any = (), training: bool = False
    ) -> tuple[tf.Tensor, Any]:
        observation, action = inputs
        features, state = self.remember(observation, step_type, network_state, training)
        return self.score(features, action), state
