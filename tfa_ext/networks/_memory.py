"""The trunk that all our networks share: an encoder, then recurrent layers."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext import _actions, _batching, _graph, _padding
from tfa_ext._graph import Nest
from tfa_ext.networks._cells import Gru, Lstm, State
from tfa_ext.networks._encoder import Encoder
from tfa_ext.networks._encoding import Encoding, checked_rows


class _EncodersHead(tf.keras.layers.Layer):
    """Calls a head from `Encoder.action_head` on features that end in the encoder's output."""

    def __init__(
        self, head: Any, num_actions: int, dueling: bool, encoding_width: Callable[[], int]
    ) -> None:
        super().__init__()
        self.head = head
        self._state_value = tf.keras.layers.Dense(1) if dueling else None
        self._num_actions = num_actions
        self._encoding_width = encoding_width

    def call(self, features: tf.Tensor) -> tf.Tensor:
        start = features.shape[1] - self._encoding_width()
        inputs = (features[:, start:], features[:, :start]) if start else (features, None)
        values = checked_rows(self.head(*inputs), features, self._num_actions, "An action head")
        if self._state_value is None:
            return values
        return tf.concat([self._state_value(features), values], axis=1)


class Memory(tf.keras.layers.Layer):
    """Gives each row the top layer's output, joined with the row's own encoding."""

    def __init__(
        self,
        spec: Nest,
        *,
        conv_layer_params: Any,
        input_fc_layer_params: Sequence[int] | None,
        rnn_size: int | Sequence[int],
        cell: str,
        fused_kernel: bool,
        encoder: Any,
    ) -> None:
        super().__init__(autocast=False)
        if cell not in ("lstm", "gru"):
            raise ValueError(f"cell must be 'lstm' or 'gru', not {cell!r}.")
        sizes = [rnn_size] if isinstance(rnn_size, int) else list(rnn_size)
        if any(size < 1 for size in sizes):
            raise ValueError(f"rnn_size must hold positive sizes, or be () for none: {rnn_size}.")
        spec = _graph.plain(tensor_spec.from_spec(spec))
        rank = tf.nest.flatten(spec)[0].shape.rank

        def outer_shape(observation: Nest) -> list[Any]:
            leaf = tf.convert_to_tensor(_batching.leaves_for(observation, spec, exact=False)[0])
            return [_graph.dimension(leaf, axis) for axis in range(leaf.shape.rank - rank)]

        self.outer_shape = outer_shape
        self._encoder = Encoding(spec, conv_layer_params, input_fc_layer_params, encoder)
        self._shows_encoding = False
        self._projects = bool(input_fc_layer_params)
        self._cells = [Lstm(size, fused_kernel) if cell == "lstm" else Gru(size) for size in sizes]

    def encoders_head(
        self, action_spec: Any, sizes: Sequence[int] | None, dueling: bool = False
    ) -> list[Any]:
        """The encoder's own head for discrete actions, if it has one, as layers over `call`."""
        encoder = self._encoder.encoder
        if not (isinstance(encoder, Encoder) and action_spec is not None):
            return []
        (spec,) = tf.nest.flatten(action_spec)
        if not spec.dtype.is_integer:
            return []
        count = _actions.count(spec)
        head = encoder.action_head(count, tuple(sizes or ()))
        if head is None:
            return []
        self._shows_encoding = True
        return [_EncodersHead(head, count, dueling, lambda: self._encoding_width)]

    def state_spec(self) -> tuple[tf.TensorSpec, ...]:
        sizes = [cell.units for cell in self._cells for _ in range(cell.state_parts)]
        return tuple(tf.TensorSpec([size], name=f"state_{i}") for i, size in enumerate(sizes))

    def call(self, observation: Nest, step_type: Any, state: State) -> tuple[tf.Tensor, State]:
        """Maps `[B]` or `[B, T]` rows to `[rows, features]`, and gives the state after them."""
        outer = self.outer_shape(observation)
        if len(outer) not in (1, 2):
            raise ValueError(
                f"The observation has {len(outer)} outer dimensions, but must be [B] or [B, T]."
            )
        if self._shows_encoding:
            encoding = self._encoder.encode(observation)
            self._encoding_width = encoding.shape[1]
            encoded = self._encoder.project(encoding)
            shown = [encoded, encoding] if self._projects else [encoding]
        else:
            encoded = self._encoder(observation)
            shown = [encoded]
        if not self._cells:
            return tf.concat(shown, axis=1), ()
        batch_size, length = outer if len(outer) == 2 else (outer[0], 1)
        if step_type is None or isinstance(step_type, tuple):
            keep = tf.ones([batch_size, length, 1])
        else:
            keep = tf.cast(tf.not_equal(step_type, _padding.FIRST), tf.float32)
            keep = tf.reshape(keep, [batch_size, length, 1])
        parts = tf.nest.flatten(() if state is None else state) or [
            tf.zeros([batch_size, spec.shape[0]]) for spec in self.state_spec()
        ]

        values = tf.reshape(encoded, [batch_size, length, encoded.shape[1]])
        values, keep = tf.transpose(values, [1, 0, 2]), tf.transpose(keep, [1, 0, 2])
        after: list[tf.Tensor] = []
        for cell in self._cells:
            before = tuple(parts[len(after) : len(after) + cell.state_parts])
            values, cell_state = cell(values, keep, before)
            after += cell_state
        remembered = tf.reshape(tf.transpose(values, [1, 0, 2]), [-1, self._cells[-1].units])
        return tf.concat([remembered, *shown], axis=1), tuple(after)
