"""Dense layers, in a form whose gradient XLA computes quickly on a CPU."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._tf import _xla

_NARROW = 4


class Dense(tf.keras.layers.Dense):
    """XLA has fast code for products with a vector, but not for column sums or narrow products."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if not _xla.is_compiling() or inputs.shape.rank != 2:
            return super().call(inputs)
        columns = tf.split(self.kernel, self.units if self.units <= _NARROW else 1, axis=1)
        products = tf.concat([tf.matmul(inputs, column) for column in columns], axis=1)
        return self.activation(biased(products, self.bias))


class NormalizedDense(Dense):
    """Gives each row's sums mean 0 and deviation 1, then a learned gain and offset and a ReLU."""

    def build(self, input_shape: tf.TensorShape) -> None:
        super().build(input_shape)
        self.gain = self.add_weight("gain", [self.units], initializer="ones")
        self.offset = self.add_weight("offset", [self.units], initializer="zeros")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # Keras' own norm goes through a batch norm's kernel, at several times the cost.
        sums = super().call(inputs)
        centred = sums - tf.reduce_sum(sums, -1, keepdims=True) / self.units
        variance = tf.reduce_sum(centred * centred, -1, keepdims=True) / self.units
        return tf.nn.relu(centred * tf.math.rsqrt(variance + 1e-5) * self.gain + self.offset)


def biased(rows: tf.Tensor, bias: tf.Variable) -> tf.Tensor:
    """The sum, whose gradient for the bias is a product with a vector."""
    return rows + tf.matmul(tf.ones([tf.shape(rows)[0], 1], rows.dtype), bias[None])


def dense_layers(sizes: Sequence[int] | None, activation: Any = "relu") -> list[Any]:
    return [tf.keras.layers.Dense(size, activation) for size in sizes or ()]


def apply(layers: Sequence[Any], values: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        values = layer(values)
    return values
