"""Convolutions, in a form whose gradient XLA computes quickly on a CPU."""

import itertools
import math

import tensorflow as tf

from tfa_ext._tf import _xla


class Conv2D(tf.keras.layers.Conv2D):
    """Under XLA on a CPU, this is one matrix product with the shifted copies of the input.

    Inside a loop XLA hands no filter's gradient to Eigen, and its own scalar code takes several
    times as long as the rest of an update.
    """

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if not _xla.is_compiling() or tf.config.list_logical_devices("GPU"):
            return super().convolution_op(inputs, kernel)
        return as_product(inputs, kernel, self.strides)


def as_product(inputs: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int]) -> tf.Tensor:
    """The convolution of `[N, H, W, C]` without padding."""
    sides = [(n - k) // s + 1 for n, k, s in zip(inputs.shape[1:3], kernel.shape[:2], strides)]
    # Folding a stride into the channels leaves far fewer copies.
    blocks = [math.gcd(k, s) for k, s in zip(kernel.shape[:2], strides)]
    inputs = _folded(inputs[..., None], blocks)[..., 0]
    kernel = _folded(kernel[None], blocks)[0]
    down, across = (stride // block for stride, block in zip(strides, blocks))
    copies = [
        inputs[:, y : y + down * sides[0] : down, x : x + across * sides[1] : across]
        for y, x in itertools.product(*map(range, kernel.shape[:2]))
    ]
    kernel = tf.reshape(kernel, [-1, kernel.shape[-1]])
    sums = tf.matmul(tf.reshape(tf.concat(copies, 3), [-1, kernel.shape[0]]), kernel)
    return tf.reshape(sums, [-1, *sides, kernel.shape[1]])


def _folded(values: tf.Tensor, blocks: list[int]) -> tf.Tensor:
    """Moves each block of `[N, H, W, C, F]` into the channels, and drops a partial one."""
    if blocks == [1, 1]:
        return values
    (tall, wide), (channels, last) = blocks, values.shape[3:]
    height, width = values.shape[1] // tall, values.shape[2] // wide
    values = values[:, : height * tall, : width * wide]
    values = tf.reshape(values, [-1, height, tall, width, wide * channels * last])
    values = tf.transpose(values, [0, 1, 3, 2, 4])
    return tf.reshape(values, [-1, height, width, tall * wide * channels, last])
