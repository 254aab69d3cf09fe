"""The layers that turn a memory's features into values."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.typing import types

from tfa_ext.networks import _dense
from tfa_ext.networks._action_head import ActionHead
from tfa_ext.networks._dense import NormalizedDense
from tfa_ext.networks._memory import Memory


class _SideBySide(tf.keras.layers.Layer):
    def __init__(self, heads: Sequence[Any]) -> None:
        super().__init__()
        self._heads = list(heads)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return tf.concat([head(features) for head in self._heads], axis=1)


def value_layers(
    memory: Memory,
    action_spec: types.NestedTensorSpec,
    sizes: Sequence[int] | None,
    width: int,
    heads: int | None,
    dueling: bool = False,
    layer_norm: bool = False,
) -> list[Any]:
    """Layers that give `width + dueling` outputs for each of `heads`, one head after another."""
    if heads is not None and heads < 1:
        raise ValueError(f"heads must be None or at least 1, not {heads}.")
    own = [
        layer
        for _ in range(heads or 1)
        for layer in memory.encoders_head(action_spec, sizes, dueling)
    ]
    if own:
        return [_SideBySide(own)] if heads else own
    # A head is multiplied by the size of its returns, and so is any noise that it starts with.
    start = "zeros" if heads else "glorot_uniform"
    last = _dense.Dense((heads or 1) * (width + dueling), kernel_initializer=start)
    hidden = map(NormalizedDense, sizes or ()) if layer_norm else _dense.dense_layers(sizes)
    return with_record([*hidden, last], memory, heads, dueling)


def with_record(
    layers: list[Any], memory: Memory, heads: int | None = None, dueling: bool = False
) -> list[Any]:
    """Dense `layers` that give an output for each action, and the reader of any record."""
    return [ActionHead(layers, memory.record, heads or 1, dueling)] if memory.record else layers
