"""The recurrent actor."""

import math
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions import utils as distribution_utils
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _dense, _heads
from tfa_ext.networks._memory import Memory, MemoryNetwork, chosen_encoder
from tfa_ext.networks._parts import LayerSource

_LOG_STD_RANGE = -10.0, 2.0


@gin.configurable(module="tfa_ext.networks")
class RecurrentActorNetwork(MemoryNetwork):
    """Maps `[B]` or `[B, T]` observations to a distribution over actions.

    Each integer of an action gets a categorical distribution, and each float a normal that is
    squashed into its bounds.

    Args:
      input_tensor_spec: Any nest of vectors, images and integers.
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
      action_record: Whether each discrete action has a record of what followed it, which its output
        reads. It needs memory, the observations of a `PreviousActionRewardWrapper`, at most 256
        actions and no head from the encoder.
      layer_norm: Whether the dense layers after the memory normalise their sums.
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
        action_spec: Nest,
        conv_layer_params: Sequence[tuple[int, ...]] | None = None,
        input_fc_layer_params: Sequence[int] | None = _defaults.Memory.input_sizes,
        rnn_size: int | Sequence[int] | None = None,
        cell: LayerSource = _defaults.Memory.cell,
        output_fc_layer_params: Sequence[int] | None = _defaults.Memory.hidden_sizes,
        *,
        name: str = "RecurrentActorNetwork",
        encoder: LayerSource | None = None,
        action_record: bool = True,
        layer_norm: bool = False,
        changes: bool = True,
        shortcut: bool = True,
        memory_gain: float = 1.0,
        exact_gain: float = 1.0,
        reach: int | None = None,
    ) -> None:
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
        super().__init__(input_tensor_spec, memory.state_spec(), name)
        spec = self._action_spec = _actions.for_actor(action_spec)
        self._width = _actions.count(spec) if spec.dtype.is_integer else 2 * math.prod(spec.shape)
        self._memory = memory
        # Small last weights start the policy wide and centred.
        small = tf.keras.initializers.VarianceScaling(0.01)
        last = tf.keras.layers.Dense(self._width, kernel_initializer=small)
        self._head = memory.encoders_head(spec, output_fc_layer_params) or _heads.with_record(
            [*_heads.hidden_layers(output_fc_layer_params, layer_norm), last], memory
        )
        self._head_layout = lambda: (output_fc_layer_params, layer_norm)
        self._guard_restores()

    def call(
        self,
        observation: Nest,
        step_type: types.NestedTensor | None = None,
        network_state: types.NestedTensor = (),
        training: bool = False,
    ) -> tuple[Any, Any]:
        """Runs one step, or a sequence.

        Args:
          observation: A nest like the spec, each leaf `[B, ...]` or `[B, T, ...]`.
          step_type: `[B]` or `[B, T]`. FIRST resets the state before its row. `None` never resets.
          network_state: The state before the first row, each part `[B, ...]`, or `()` for zeros.
          training: Whether layers such as dropout act as they do in training.

        Returns:
          A distribution over `[B]` or `[B, T]` actions, and the state after the last row.

        Raises:
          ValueError: If there are not one or two outer dimensions, or a user's encoder or cell
            gives a wrong shape.
        """
        features, state = self.features(observation, step_type, network_state, training)
        return self.distribution(features), state

    def distribution(self, features: tf.Tensor) -> Any:
        """Runs the layers after the memory.

        Args:
          features: `[..., F]`, from `features`.

        Returns:
          A distribution over `[...]` actions.
        """
        outputs = _dense.apply(self._head, tf.reshape(features, [-1, features.shape[-1]]))
        spec, outer = self._action_spec, _graph.dimensions(features)[:-1]
        shape = [*outer, *spec.shape]
        if spec.dtype.is_integer:
            logits = _actions.logits(outputs, spec, outer)
            each = tfp.distributions.Categorical(logits, dtype=spec.dtype)
            if spec.shape.num_elements() > 1:
                return tfp.distributions.Independent(each, spec.shape.rank)
            return each
        mean, log_std = (
            tf.reshape(tf.cast(half, spec.dtype), shape) for half in tf.split(outputs, 2, axis=1)
        )
        normal = tfp.distributions.Normal(mean, tf.exp(tf.clip_by_value(log_std, *_LOG_STD_RANGE)))
        return distribution_utils.scale_distribution_to_spec(normal, spec)

    def _new_critic(self, heads: int | None) -> _heads.CriticHead:
        """A critic on this network's features, with layers like its own and new variables."""
        (sizes, layer_norm), spec = self._head_layout(), self._action_spec
        width = self._width if spec.dtype.is_integer else 1
        layers = _heads.value_layers(
            self._memory, spec, sizes, width, heads or 1, False, layer_norm
        )
        critic = _heads.CriticHead(layers, spec, heads)
        critic.score(tf.zeros([1, self._memory.width]), tf.zeros([1, *spec.shape], spec.dtype))
        return critic
