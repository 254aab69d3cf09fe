"""The recurrent Q network."""

from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._system._docstrings import described_like
from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _dense, _heads
from tfa_ext.networks._action_head import ActionHead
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
      cell: `'taped'`, `'combined'`, `'hybrid'`, `'lstm'`, `'gru'`, `'lru'`, `'min_gru'`, `'ffm'`,
        `'delta'`, `'tally'`, `'tape'`, `'clock'` or `'attention'`. Or a `MemoryCell` or a Keras RNN
        cell: its class, `'module:Class'`, a function of the size, or an instance, which is copied.
      output_fc_layer_params: The dense layers after the memory, which see the encoding too.
      dueling: Whether values are a state value plus centred advantages. By default they are with
        `heads`, where an untried action would otherwise win by its noise and raise the targets.
      name: The network's name.
      encoder: Replaces the default encoder: an `Encoder` class, `'module:Class'`, a function of
        the observation's spec, or a Keras layer, which is copied with any weights that it has.
      heads: With a number, the values are `[..., heads, actions]` and start at 0. Our agents learn
        the return under one discount in each: one more than they have `shorter_gammas`.
      layer_norm: Whether the dense layers after the memory normalise their sums. That bounds the
        values of unseen states, which steadies learning without a target network.
      action_record: Whether each discrete action has a record of what followed it, which its output
        reads. It needs memory, the observations of a `PreviousActionRewardWrapper`, at most 256
        actions and no head from the encoder.
      changes: Whether the change of each float since the step before is an input too. It needs
        memory and the default encoder.
      shortcut: Whether the head, and the cells that count and look up, read the encoder's own
        features however many there are. It needs memory.
      shortcut_width: Where the encoder gives more features than this, the shortcut multiplies them
        by this over their number, so that they are slower to fit noise. 0 leaves them as they are.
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
        dueling: bool | None = None,
        *,
        name: str = "RecurrentQNetwork",
        encoder: LayerSource | None = None,
        heads: int | None = None,
        layer_norm: bool = False,
        action_record: bool = True,
        changes: bool = True,
        shortcut: bool = True,
        shortcut_width: int = _defaults.Memory.shortcut_width,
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
            shortcut_width=shortcut_width,
            gains=(memory_gain, exact_gain),
            reach=reach,
        )
        super().__init__(input_tensor_spec, memory.state_spec(), name)
        self._num_actions = _actions.count(action_spec)
        self._dueling = dueling = heads is not None if dueling is None else dueling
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

    def _feature_kernels(self) -> list[tf.Variable]:
        """The kernels with a row for each of the encoder's features, or of the memory's."""
        first = self._head[0]._dense[0] if isinstance(self._head[0], ActionHead) else self._head[0]
        layers = [*self._memory.feature_readers(), *[first] * isinstance(first, _dense.Dense)]
        return [v for layer in layers for v in layer.trainable_variables if "kernel" in v.name]

    def _pool(self, step: tf.Tensor) -> None:
        """Only a record gives the actions weights in common."""
        if isinstance(self._head[0], ActionHead):
            self._head[0].pool(step)

    def score(self, features: tf.Tensor) -> tf.Tensor:
        """Runs the layers after the memory.

        Args:
          features: `[..., F]`, from `features`.

        Returns:
          The values `[..., actions]`. Any `heads` axis follows `...`.
        """
        values = _dense.apply(self._head, tf.reshape(features, [-1, features.shape[-1]]))
        if self._dueling:
            values = tf.reshape(values, [-1, 1 + self._num_actions])
            value, advantages = values[:, :1], values[:, 1:]
            values = value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)
        outer = _graph.dimensions(features)[:-1]
        return tf.reshape(values, [*outer, *self._heads, self._num_actions])

    @described_like(MemoryNetwork.features)
    def call(
        self,
        observation: Nest,
        step_type: types.NestedTensor | None = None,
        network_state: types.NestedTensor = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        """Runs one step, or a sequence.

        Returns:
          The values `[B, actions]` or `[B, T, actions]`, and the state after the last row.
        """
        features, state = self.features(observation, step_type, network_state, training)
        return self.score(features), state
