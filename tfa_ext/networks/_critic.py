"""The recurrent critic."""

from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._system._docstrings import described_like
from tfa_ext._tf import _actions
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _heads
from tfa_ext.networks._memory import Memory, MemoryNetwork, chosen_encoder
from tfa_ext.networks._parts import LayerSource
from tfa_ext.networks._q import RecurrentQNetwork


@gin.configurable(module="tfa_ext.networks")
@described_like(RecurrentQNetwork)
class RecurrentCriticNetwork(MemoryNetwork):
    """Maps `(observation, action)`, as `[B]` or `[B, T]`, to the action's value.

    The action being scored enters after the recurrent layers, so the memory never holds an
    action that was not taken. `PreviousActionRewardWrapper` shows it those that were.

    Args:
      input_tensor_spec: Any nest of vectors, images and integers.
        Without `action_spec`, it is the stock pair `(observation_spec, action_spec)`.
      action_spec: Bounded integers that count from 0, or floats within finite bounds.
      heads: With a number, the values are `[..., heads]` and start at 0. An agent with
        `shorter_gammas` needs one head for each of its discounts.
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
        shortcut_width: int = _defaults.Memory.shortcut_width,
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
            shortcut_width=shortcut_width,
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

    @described_like(MemoryNetwork.features)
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

        Returns:
          The values `[B]` or `[B, T]`, and the state after the last row.
        """
        observation, action = inputs
        features, state = self.features(observation, step_type, network_state, training)
        return self.score(features, action), state
