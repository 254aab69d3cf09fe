"""Turns any nest of observations into one vector."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _batching, _graph
from tfa_ext._graph import Nest

_MOST_CATEGORIES = 64
_SMALLEST_IMAGE = 5


def dense_layers(sizes: Sequence[int] | None, activation: Any = "relu") -> list[Any]:
    return [tf.keras.layers.Dense(size, activation) for size in sizes or ()]


def apply(layers: Sequence[Any], values: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        values = layer(values)
    return values


def _default_convolutions(shape: tf.TensorShape) -> list[tuple[int, int, int]]:
    if min(shape[0], shape[1]) >= 36:
        return [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
    return [(16, 3, 1)]


class _Field(tf.keras.layers.Layer):
    """Images are convolved, small bounded integers become one-hot, and the rest is flattened."""

    def __init__(self, spec: tf.TensorSpec, convolutions: Any) -> None:
        super().__init__(autocast=False)
        self._shape = tuple(spec.shape)
        self._scale = (
            1 / 255
            if spec.dtype == tf.uint8 and np.max(getattr(spec, "maximum", 255)) == 255
            else 1
        )
        self._categories = 0
        self._convolutions = []
        if spec.shape.rank == 3 and min(self._shape[:2]) >= _SMALLEST_IMAGE:
            self._convolutions = [
                tf.keras.layers.Conv2D(filters, kernel, stride, activation="relu")
                for filters, kernel, stride in (
                    _default_convolutions(spec.shape) if convolutions is None else convolutions
                )
            ]
        elif spec.dtype.is_integer and hasattr(spec, "minimum"):
            self._lowest = int(np.min(spec.minimum))
            categories = int(np.max(spec.maximum)) - self._lowest + 1
            self._categories = categories if categories <= _MOST_CATEGORIES else 0

    def call(self, values: tf.Tensor) -> tf.Tensor:
        values = tf.reshape(values, [-1, *self._shape])
        if self._categories:
            values = tf.one_hot(tf.cast(values, tf.int32) - self._lowest, self._categories)
        else:
            values = tf.cast(values, tf.float32)
            values = apply(self._convolutions, values if self._scale == 1 else values * self._scale)
        return tf.reshape(values, [-1, math.prod(values.shape[1:])])


class Encoder(tf.keras.layers.Layer):
    """Maps observations with any outer shape to `[rows, features]`."""

    def __init__(self, spec: Nest, convolutions: Any, sizes: Sequence[int] | None) -> None:
        super().__init__(autocast=False)
        structure = _graph.plain(spec)
        self._leaves = lambda observation: _batching.leaves_for(observation, structure, exact=False)
        self._fields = [_Field(leaf, convolutions) for leaf in tf.nest.flatten(structure)]
        self._dense = dense_layers(sizes)

    def call(self, observation: Nest) -> tf.Tensor:
        parts = [field(leaf) for field, leaf in zip(self._fields, self._leaves(observation))]
        return apply(self._dense, tf.concat(parts, axis=1))
