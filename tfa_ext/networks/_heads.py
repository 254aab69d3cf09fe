"""The layers that turn a memory's features into values."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.typing import types

from tfa_ext._tf import _actions, _graph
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
    return with_record([*hidden_layers(sizes, layer_norm), last], memory, heads, dueling)


def hidden_layers(sizes: Sequence[int] | None, layer_norm: bool) -> list[Any]:
    return [*map(NormalizedDense, sizes or ())] if layer_norm else _dense.dense_layers(sizes)


def critic_values(
    layers: Sequence[Any],
    spec: types.TensorSpec,
    heads: int | None,
    features: tf.Tensor,
    action: tf.Tensor | None,
) -> tf.Tensor:
    """What a critic's `value_layers` make of `[..., F]` features, for `action` or for all."""
    rows, inner = tf.reshape(features, [-1, features.shape[-1]]), [heads] if heads else []
    if not spec.dtype.is_integer:
        centre, half_range = _actions.centre_and_half_range(spec)
        centred = tf.cast((action - centre) * (1 / half_range), tf.float32)
        centred = tf.reshape(centred, [-1, math.prod(spec.shape)])
        values = _dense.apply(layers, tf.concat([rows, centred], axis=1))
    elif action is None:
        values, inner = _dense.apply(layers, rows), [*inner, _actions.count(spec)]
    else:
        chosen = tf.repeat(_actions.indices(action, spec, [-1]), heads or 1, 0)
        values = tf.reshape(_dense.apply(layers, rows), [-1, _actions.count(spec)])
        values = _actions.select(values, chosen, _actions.sizes(spec))
    return tf.reshape(values, [*_graph.dimensions(features)[:-1], *inner])


class CriticHead(tf.keras.layers.Layer):
    """A critic with no memory of its own, which scores the features of an actor's."""

    def __init__(self, layers: Sequence[Any], spec: types.TensorSpec, heads: int | None) -> None:
        super().__init__(autocast=False)
        self._head, self._action_spec, self._count = list(layers), spec, heads

    def score(self, features: tf.Tensor, action: tf.Tensor | None = None) -> tf.Tensor:
        return critic_values(self._head, self._action_spec, self._count, features, action)


def with_record(
    layers: list[Any], memory: Memory, heads: int | None = None, dueling: bool = False
) -> list[Any]:
    """Dense `layers` that give an output for each action, and the reader of any record."""
    return [ActionHead(layers, memory.record, heads or 1, dueling)] if memory.record else layers
