"""The recurrent Q network."""

from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._tf import _actions
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _dense, _heads
from tfa_ext.networks._memory import Memory, MemoryNetwork, chosen_encoder
from tfa_ext.networks._parts import LayerSource


@gin.configurable(module="tfa_ext.networks")
class RecurrentQNetwork(MemoryNetwork):
    """Maps `[B]` or `[B, T]` observations to `[..., actions]` values. FIRST resets the state.

    Args:
      input_tensor_spec: Any nest of vectors, images and integers.
      action_spec: Bounded integers. For several, `actions` runs over each one's values in turn,
        and our agents take the mean of the chosen values as the action's.
      conv_layer_params: `(filters, kernel, stride)` of each convolution on a field of
        `[height, width, channels]`, in the default encoder. The default depends on its size.
      input_fc_layer_params: The dense layers between the encoder and the memory.
      rnn_size: The size of each layer of memory, or `()` for none. It is the floats of state of
        a linear cell, the units of an LSTM or a GRU, and the width of attention. By default
        192, or less for the cells whose units cost more.
      cell: `'combined'`, `'hybrid'`, `'lstm'`, `'gru'`, `'lru'`, `'min_gru'`, `'ffm'`, `'delta'`,
        `'tally'`, `'clock'` or `'attention'`. Or a `MemoryCell` or a Keras RNN cell: its class,
        `'module:Class'`, a function of the size, or an instance, which is copied.
      output_fc_layer_params: The dense layers after the memory, which see the encoding too.
      dueling: Whether values are a state value plus centred advantages. By default they are with
        `heads` and over ten actions, where targets could otherwise run away on untried ones.
      name: The network's name.
      encoder: Replaces the default encoder: an `Encoder` class, `'module:Class'`, a function of
        the observation's spec, or a Keras layer, which is copied with any weights that it has.
      heads: With a number, the values are `[..., heads, actions]` and start at 0. Our agents learn
        one band of the value in each: one more than they have `shorter_gammas`.
      layer_norm: Whether the dense layers after the memory normalise their sums. That bounds the
        values of unseen states, which steadies learning without a target network.
      action_record: Whether each discrete action has a record of what followed it, which its output
        reads. It needs memory, the observations of a `PreviousActionRewardWrapper`, at most 256
        actions and no head from the encoder.

    Raises:
      ValueError: If the action is of another kind, or a size, `cell` or `encoder` is not valid.
      TypeError: If `cell` or `encoder` gives no layer of the right kind.
    """

    def __init__(
        self,
        input_tensor_spec: Nest,
        action_spec: Nest,
        conv_layer_params: Sequence[tuple[int, ...]] | None = None,
        input_fc_layer_params: Sequence[int] | None = _defaults.Memory.input_sizes,
        rnn_size: int | Sequence[int] | None = None,
        cell: LayerSource = _defaults.Memory.cell,
        output_fc_layer_params: Sequence[int] | None = _defaults.Memory.hidden_sizes,
        dueling: bool | None = None,
        *,
        name: str = "RecurrentQNetwork",
        encoder: LayerSource | None = None,
        heads: int | None = None,
        layer_norm: bool = False,
        action_record: bool = True,
    ) -> None:
        memory = Memory(
            input_tensor_spec,
            input_fc_layer_params=input_fc_layer_params,
            rnn_size=rnn_size,
            cell=cell,
            encoder=chosen_encoder(encoder, conv_layer_params),
            recorded_actions=action_spec if action_record else None,
        )
        super().__init__(input_tensor_spec, memory.state_spec(), name)
        self._num_actions = _actions.count(action_spec)
        if dueling is None:
            dueling = _defaults.RecurrentDqn.duels(heads, self._num_actions)
        self._dueling = dueling
        self._memory = memory
        self.heads = heads
        self._heads = () if heads is None else (heads,)
        self._head = _heads.value_layers(
            memory,
            action_spec,
            output_fc_layer_params,
            self._num_actions,
            heads,
            dueling,
            layer_norm,
        )
        self._guard_restores()

    def call(
        self,
        observation: Nest,
        step_type: types.NestedTensor | None = None,
        network_state: types.NestedTensor = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        """Runs one step, or a sequence.

        Args:
          observation: A nest like the spec, each leaf `[B, ...]` or `[B, T, ...]`.
          step_type: `[B]` or `[B, T]`. FIRST resets the state before its row. `None` never resets.
          network_state: The state before the first row, each part `[B, ...]`, or `()` for zeros.
          training: Whether layers such as dropout act as they do in training.

        Returns:
          The values `[B, actions]` or `[B, T, actions]`, and the state after the last row.

        Raises:
          ValueError: If there are not one or two outer dimensions, or a user's encoder or cell
            gives a wrong shape.
        """
        features, state = self._memory(observation, step_type, network_state)
        values = _dense.apply(self._head, features)
        if self._heads:
            values = tf.reshape(values, [-1, self._num_actions + self._dueling])
        if self._dueling:
            value, advantages = values[:, :1], values[:, 1:]
            values = value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)
        return tf.reshape(
            values, [*self._memory.outer_shape(observation), *self._heads, self._num_actions]
        ), state
