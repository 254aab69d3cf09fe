"""The trunk that all our networks share: an encoder, then recurrent layers."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext import _batching, _graph, _padding
from tfa_ext._graph import Nest
from tfa_ext.networks._cells import Gru, Lstm, State
from tfa_ext.networks._encoder import Encoder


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
        self._encoder = Encoder(spec, conv_layer_params, input_fc_layer_params)
        self._cells = [Lstm(size, fused_kernel) if cell == "lstm" else Gru(size) for size in sizes]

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
        encoded = self._encoder(observation)
        if not self._cells:
            return encoded, ()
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
        return tf.concat([remembered, encoded], axis=1), tuple(after)
