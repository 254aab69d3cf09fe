"""The recurrent critic."""

from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._tf import _actions
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _heads
from tfa_ext.networks._memory import Memory, MemoryNetwork, chosen_encoder
from tfa_ext.networks._parts import LayerSource


@gin.configurable(module="tfa_ext.networks")
class RecurrentCriticNetwork(MemoryNetwork):
    """Maps `(observation, action)`, as `[B]` or `[B, T]`, to the action's value.

    The action being scored enters after the recurrent layers, so the memory never holds an
    action that was not taken. `PreviousActionRewardWrapper` shows it those that were.

    Args:
      input_tensor_spec: Any nest of vectors, images and integers.
        Without `action_spec`, it is the stock pair `(observation_spec, action_spec)`.
      action_spec: Bounded integers that count from 0, or floats within finite bounds.
      conv_layer_params: `(filters, kernel, stride)` of each convolution on a field of
        `[height, width, channels]`, in the default encoder. The default depends on its size.
      input_fc_layer_params: The dense layers between the encoder and the memory.
      rnn_size: The size of each layer of memory, or `()` for none. It is the floats of state of
        a linear cell, the units of an LSTM or a GRU, and the width of attention. By default
        192, or less for the cells whose units cost more.
      cell: `'taped'`, `'combined'`, `'hybrid'`, `'lstm'`, `'gru'`, `'lru'`, `'min_gru'`, `'ffm'`,
        `'delta'`, `'tally'`, `'tape'`, `'clock'` or `'attention'`. Or a `MemoryCell` or a Keras RNN
        cell: its class, `'module:Class'`, a function of the size, or an instance, which is copied.
      output_fc_layer_params: The dense layers after the memory, which see the encoding too.
      name: The network's name.
      encoder: Replaces the default encoder: an `Encoder` class, `'module:Class'`, a function of
        the observation's spec, or a Keras layer, which is copied with any weights that it has.
      heads: With a number, the values are `[..., heads]` and start at 0. An agent with
        `shorter_gammas` needs one head for each of its discounts.
      action_record: Whether each discrete action has a record of what followed it, which its output
        reads. It needs memory, the observations of a `PreviousActionRewardWrapper`, at most 256
        actions and no head from the encoder.
      layer_norm: Whether the dense layers after the memory normalise their sums. That bounds the
        values of unseen states.
      changes: Whether the change of each float since the step before is an input too. It needs
        memory and the default encoder.
      shortcut: Whether the head, and the cells that count and look up, read the encoder's own
        features however many there are. It needs memory.
      memory_gain: Multiplies the memory's output, or the hybrid part's of `'taped'` and
        `'combined'`. Below 1, the head is slower to learn episodes by heart.
      exact_gain: The same for the other parts of those cells.
      reach: The steps that the tape of `'taped'` or `'tape'` holds, by default 512. To replay
        longer episodes, give their length. Each step adds 4 floats to the state.

    Raises:
      ValueError: If the action is of another kind, or a size, `cell` or `encoder` is not valid.
      TypeError: If `cell` or `encoder` gives no layer of the right kind.
    """

    def __init__(
        self,
        input_tensor_spec: Nest,
        action_spec: Nest = None,
        conv_layer_params: Sequence[tuple[int, ...]] | None = None,
        input_fc_layer_params: Sequence[int] | None = _defaults.Memory.input_sizes,
        rnn_size: int | Sequence[int] | None = None,
        cell: LayerSource = _defaults.Memory.cell,
        output_fc_layer_params: Sequence[int] | None = _defaults.Memory.hidden_sizes,
        *,
        name: str = "RecurrentCriticNetwork",
        encoder: LayerSource | None = None,
        heads: int | None = None,
        action_record: bool = True,
        layer_norm: bool = False,
        changes: bool = True,
        shortcut: bool = True,
        memory_gain: float = 1.0,
        exact_gain: float = 1.0,
        reach: int | None = None,
    ) -> None:
        if action_spec is None:
            if not isinstance(input_tensor_spec, tuple | list) or len(input_tensor_spec) != 2:
                raise ValueError("Pass action_spec, or a pair (observation_spec, action_spec).")
            input_tensor_spec, action_spec = input_tensor_spec
        memory = Memory(
            input_tensor_spec,
            input_fc_layer_params=input_fc_layer_params,
            rnn_size=rnn_size,
            cell=cell,
            encoder=chosen_encoder(encoder, conv_layer_params),
            recorded_actions=action_spec if action_record else None,
            changes=changes,
            shortcut=shortcut,
            gains=(memory_gain, exact_gain),
            reach=reach,
        )
        super().__init__((input_tensor_spec, action_spec), memory.state_spec(), name)
        spec = self._action_spec = _actions.for_actor(action_spec)
        self._memory = memory
        self.heads = heads
        width = _actions.count(spec) if spec.dtype.is_integer else 1
        self._head = _heads.value_layers(
            memory, spec, output_fc_layer_params, width, heads, layer_norm=layer_norm
        )
        self._guard_restores()

    def score(self, features: tf.Tensor, action: tf.Tensor | None = None) -> tf.Tensor:
        """Gives actions their values.

        Args:
          features: `[..., F]`, from `features`.
          action: The actions `[..., *shape]`, or `None` for all of the discrete actions.

        Returns:
          The values `[...]`, or `[..., actions]` for `None`. Any `heads` axis follows `...`.
        """
        return _heads.critic_values(self._head, self._action_spec, self.heads, features, action)

    def call(
        self,
        inputs: Nest,
        step_type: types.NestedTensor | None = None,
        network_state: types.NestedTensor = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        """Runs one step, or a sequence.

        Args:
          inputs: The pair `(observation, action)`, each leaf `[B, ...]` or `[B, T, ...]`.
          step_type: `[B]` or `[B, T]`. FIRST resets the state before its row. `None` never resets.
          network_state: The state before the first row, each part `[B, ...]`, or `()` for zeros.
          training: Whether layers such as dropout act as they do in training.

        Returns:
          The values `[B]` or `[B, T]`, and the state after the last row.

        Raises:
          ValueError: If there are not one or two outer dimensions, or a user's encoder or cell
            gives a wrong shape.
        """
        observation, action = inputs
        features, state = self.features(observation, step_type, network_state, training)
        return self.score(features, action), state
