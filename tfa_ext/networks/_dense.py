"""Dense layers, in a form whose gradient XLA computes quickly on a CPU."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._tf import _xla

_NARROW = 4


class Dense(tf.keras.layers.Dense):
    """XLA has no fast code for column sums, or for products with under four columns."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if not _xla.is_compiling() or inputs.shape.rank != 2:
            return super().call(inputs)
        product = self._narrow_product if self.units < _NARROW else tf.matmul
        sums = product(inputs, self.kernel)
        return self.activation(biased(sums, self.bias) if self.use_bias else sums)

    def _narrow_product(self, inputs: tf.Tensor, kernel: tf.Variable) -> tf.Tensor:
        # This way round, the gradient transposes the narrow side.
        widened = tf.pad(tf.transpose(kernel), [[0, _NARROW - self.units], [0, 0]])
        return tf.matmul(inputs, widened, transpose_b=True)[:, : self.units]


class DenseAfterTanh(Dense):
    """Products with vectors are faster still, but XLA would compute a cheap input inside each."""

    def _narrow_product(self, inputs: tf.Tensor, kernel: tf.Variable) -> tf.Tensor:
        return tf.concat([tf.matmul(inputs, part) for part in tf.split(kernel, self.units, 1)], 1)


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
    return [Dense(size, activation) for size in sizes or ()]


def apply(layers: Sequence[Any], values: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        values = layer(values)
    return values
