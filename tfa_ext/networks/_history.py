"""Lets an encoder of a task's observation work where the previous action and reward are added."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _plans
from tfa_ext.networks._encoder import HISTORY, Encoder, shows_history
from tfa_ext.networks._encoding import Encoding
from tfa_ext.networks._fields import Field
from tfa_ext.networks._parts import LayerSource, new_layer


def beside_history(encoder: LayerSource) -> Callable[[Nest], tf.keras.layers.Layer]:
    """A factory that shows `encoder` only the task's own part of the observation."""

    def make(spec: Nest) -> tf.keras.layers.Layer:
        if shows_history(spec):
            return _BesideHistory(spec, encoder)
        return new_layer(encoder, spec, "encoder")

    return make


def _history_of(observation: Nest) -> list[Any]:
    return tf.nest.flatten([observation[name] for name in HISTORY])


def _beside_an_encoder(spec: tf.TensorSpec) -> _plans.Plan:
    """One of thousands of actions becomes a number of at most 1, and costs no table."""
    plan = _plans.plan(spec, embed=False)
    is_code = spec.dtype.is_integer and plan.values != "one-hot"
    return plan._replace(scale=1 / _plans.value_range(spec)[1]) if is_code else plan


class _BesideHistory(Encoder):
    def __init__(self, spec: Nest, encoder: LayerSource) -> None:
        super().__init__(spec)
        self.task = Encoding(spec["observation"], encoder=encoder)
        self.history = [Field(leaf, _beside_an_encoder(leaf)) for leaf in _history_of(spec)]

    def call(self, observation: Nest) -> tf.Tensor:
        own = self.task(observation["observation"])
        self._own_width = own.shape[1]
        history = [field(leaf) for field, leaf in zip(self.history, _history_of(observation))]
        self._history_width = sum(part.shape[1] for part in history)
        return tf.concat([own, *history], axis=1)

    def action_head(self, num_actions: int, sizes: Sequence[int]) -> tf.keras.layers.Layer | None:
        inner = self.task.encoder
        head = inner.action_head(num_actions, sizes) if isinstance(inner, Encoder) else None
        return None if head is None else _HistoryAsContext(head, lambda: self._own_width)


class _HistoryAsContext(tf.keras.layers.Layer):
    def __init__(self, head: tf.keras.layers.Layer, own_width: Callable[[], int]) -> None:
        super().__init__()
        self.head = head
        self._own_width = own_width

    def call(self, encoding: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        own, history = tf.split(encoding, [self._own_width(), -1], axis=1)
        return self.head(own, history if context is None else tf.concat([context, history], 1))
