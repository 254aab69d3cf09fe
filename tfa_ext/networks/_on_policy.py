"""The default networks of the on-policy agents: tanh layers with orthogonal weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _dense
from tfa_ext.networks._dense import DenseAfterTanh
from tfa_ext.networks._memory import Memory, MemoryNetwork
from tfa_ext.networks._parts import LayerSource

_INITIAL_LOG_STD = -0.5


class _TanhNetwork(MemoryNetwork):
    def __init__(
        self,
        spec: Nest,
        hidden_sizes: Sequence[int],
        rnn_size: int | Sequence[int],
        outputs: int,
        output_gain: float,
        cell: LayerSource,
        encoder: LayerSource | None,
        action_spec: types.NestedTensorSpec | None = None,
    ) -> None:
        memory = Memory(
            spec,
            input_fc_layer_params=(),
            rnn_size=rnn_size,
            cell=cell,
            encoder=encoder,
        )
        super().__init__(spec, memory.state_spec(), type(self).__name__)
        self._memory = memory
        self._head = memory.encoders_head(action_spec, hidden_sizes) or [
            DenseAfterTanh(size, activation, True, tf.keras.initializers.Orthogonal(gain))
            for size, activation, gain in [
                *((size, "tanh", math.sqrt(2)) for size in hidden_sizes),
                (outputs, None, output_gain),
            ]
        ]


class ValueNetwork(_TanhNetwork):
    """Starts at 0, so that its own noise does not set the scale of small returns."""

    def __init__(
        self,
        spec: Nest,
        hidden_sizes: Sequence[int],
        rnn_size: int | Sequence[int],
        cell: LayerSource = _defaults.OnPolicy.cell,
        encoder: LayerSource | None = None,
    ) -> None:
        super().__init__(spec, hidden_sizes, rnn_size, 1, 0.0, cell, encoder)

    def call(
        self,
        observation: Nest,
        step_type: types.NestedTensor | None = None,
        network_state: types.NestedTensor = (),
        training: bool | None = None,
    ) -> tuple[tf.Tensor, Any]:
        features, state = self._memory(observation, step_type, network_state)
        values = _dense.apply(self._head, features)
        return tf.reshape(values, self._memory.outer_shape(observation)), state


class PolicyNetwork(_TanhNetwork):
    """A categorical for each integer, and for floats a normal whose deviation has no input."""

    def __init__(
        self,
        spec: Nest,
        action_spec: Nest,
        hidden_sizes: Sequence[int],
        rnn_size: int | Sequence[int],
        cell: LayerSource = _defaults.OnPolicy.cell,
        encoder: LayerSource | None = None,
    ) -> None:
        actions = tf.nest.map_structure(_actions.for_actor, _graph.plain(action_spec))
        leaves = tf.nest.flatten(actions)
        widths = [_actions.count(a) if a.dtype.is_integer else math.prod(a.shape) for a in leaves]
        super().__init__(
            spec, hidden_sizes, rnn_size, sum(widths), 0.01 * math.sqrt(2), cell, encoder, actions
        )
        self._layout = lambda: (actions, widths)
        floats = [leaf for leaf in leaves if not leaf.dtype.is_integer]
        if len(floats) > 1:
            raise ValueError(f"Join the float actions into one array. The spec is {actions}.")
        if floats:
            start = tf.constant_initializer(_INITIAL_LOG_STD)
            self._log_std = self.add_weight("log_std", floats[0].shape, initializer=start)

    def call(
        self,
        observation: Nest,
        step_type: types.NestedTensor | None = None,
        network_state: types.NestedTensor = (),
        training: bool | None = None,
    ) -> tuple[Any, Any]:
        features, state = self._memory(observation, step_type, network_state)
        outputs, (actions, widths) = _dense.apply(self._head, features), self._layout()
        outer = self._memory.outer_shape(observation)
        parts = tf.split(outputs, widths, axis=1) if len(widths) > 1 else [outputs]
        distributions = [
            self._distribution(part, spec, outer)
            for part, spec in zip(parts, tf.nest.flatten(actions))
        ]
        return tf.nest.pack_sequence_as(actions, distributions), state

    def _distribution(
        self, outputs: tf.Tensor, spec: types.TensorSpec, outer: Sequence[Any]
    ) -> Any:
        if spec.dtype.is_integer:
            logits = _actions.logits(outputs, spec, outer)
            return tfp.distributions.Categorical(logits, dtype=spec.dtype)
        # The network works on [-1, 1].
        half = np.asarray((spec.maximum - spec.minimum) / 2)
        unit = tf.cast(tf.reshape(outputs, [*outer, *spec.shape]), spec.dtype)
        mean = unit * half + (spec.minimum + half)
        std = tf.exp(tf.cast(self._log_std, spec.dtype)) * half
        return tfp.distributions.Normal(mean, std * tf.ones_like(mean))
