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
from tfa_ext._system._docstrings import described_like
from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _dense, _heads
from tfa_ext.networks._memory import Memory, MemoryNetwork, chosen_encoder
from tfa_ext.networks._parts import LayerSource
from tfa_ext.networks._q import RecurrentQNetwork

_LOG_STD_RANGE = -10.0, 2.0


@gin.configurable(module="tfa_ext.networks")
@described_like(RecurrentQNetwork)
class RecurrentActorNetwork(MemoryNetwork):
    """Maps `[B]` or `[B, T]` observations to a distribution over actions.

    Each integer of an action gets a categorical distribution, and each float a normal that is
    squashed into its bounds.

    Args:
      action_spec: Bounded integers that count from 0, or floats within finite bounds.
      layer_norm: Whether the dense layers after the memory normalise their sums.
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

    @described_like(MemoryNetwork.features)
    def call(
        self,
        observation: Nest,
        step_type: types.NestedTensor | None = None,
        network_state: types.NestedTensor = (),
        training: bool = False,
    ) -> tuple[Any, Any]:
        """Runs one step, or a sequence.

        Returns:
          A distribution over `[B]` or `[B, T]` actions, and the state after the last row.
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
