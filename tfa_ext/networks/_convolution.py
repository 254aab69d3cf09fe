"""Convolutions, in a form whose gradient XLA computes quickly on a CPU."""

import itertools
import math
from typing import Any

import gin
import tensorflow as tf

from tfa_ext._tf import _xla


@gin.configurable(module="tfa_ext.networks")
class Conv2D(tf.keras.layers.Conv2D):
    """Keras' `Conv2D`, with the same variables and results, which trains faster under XLA on a CPU.

    There it is one matrix product with the shifted copies of the input. Inside a loop XLA hands no
    filter's gradient to Eigen, and its own code takes several times as long as all else.
    With `groups`, `dilation_rate` or `'channels_first'`, it computes as Keras' layer does.

    Args:
      *args: Those of `tf.keras.layers.Conv2D`.
      **kwargs: Likewise.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """Convolves, without the bias and the activation.

        Args:
          inputs: Images.
          kernel: `[height, width, channels, filters]`.

        Returns:
          The sums.
        """
        form = self.groups, self.dilation_rate, self.data_format, inputs.shape.rank
        is_plain = form == (1, (1, 1), "channels_last", 4) and inputs.shape[1:].is_fully_defined()
        if not (is_plain and _xla.is_compiling_for_cpu()):
            return super().convolution_op(inputs, kernel)
        if self.padding == "same":
            margins = map(_margins, inputs.shape[1:3], kernel.shape[:2], self.strides)
            inputs = tf.pad(inputs, [(0, 0), *margins, (0, 0)])
        return as_product(inputs, kernel, self.strides)


def _margins(size: int, kernel: int, stride: int) -> tuple[int, int]:
    both = max(kernel - (size % stride or stride), 0)
    return both // 2, both - both // 2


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
