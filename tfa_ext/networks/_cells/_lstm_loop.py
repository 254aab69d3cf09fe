"""An LSTM over a sequence for XLA, with its own gradient.

TensorFlow's gradient of a loop keeps every value of every step, and adds up the kernel's slope
step by step. This one keeps the gates, and leaves that sum to one product after the loop.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext.networks._cells._base import as_rows


def unroll(
    drive: tf.Tensor, keep: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, *start: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Every output `[T, B, H]` and the last cell state, from the inputs' `[T, B, 4H]` share.

    `keep` is `[T, B, 1]`, and 0 where the state is reset before the step.
    """
    # TensorFlow never frees a graph that holds a custom gradient, so it must not be the caller's.
    return _shared()(drive, keep, kernel, bias, *start)


@functools.cache
def _shared() -> Any:
    return tf.function(_with_gradient, autograph=False)


def _with_gradient(drive: tf.Tensor, keep: tf.Tensor, *rest: tf.Tensor) -> Any:
    @tf.custom_gradient
    def run(
        drive: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor
    ) -> Any:
        plain = map(tf.stop_gradient, (drive, keep, kernel, bias, hidden, cell))
        outputs, cells, gates = _forward(*plain)

        def gradient(to_outputs: Any, to_cell: tf.Tensor) -> Any:
            to_drive, *to_state = _backward(
                (tf.convert_to_tensor(to_outputs), keep, cells, _before(cell, cells, keep), gates),
                tf.transpose(kernel),
                to_cell,
            )
            # The bias is one more row of the kernel, whose input is 1.
            inputs = as_rows(_before(hidden, outputs, keep))
            inputs = tf.pad(inputs, [[0, 0], [0, 1]], constant_values=1)
            to_weights = tf.matmul(inputs, as_rows(to_drive), transpose_a=True)
            return to_drive, to_weights[:-1], to_weights[-1], *to_state

        return (outputs, cells[-1]), gradient

    return run(drive, *rest)


def _before(start: tf.Tensor, states: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
    return tf.concat([start[None], states[:-1]], 0) * keep


def _halves(width: int) -> np.ndarray:
    """A sigmoid is `tanh(x / 2) / 2 + 1 / 2`, so one tanh gives all four gates."""
    return np.repeat(np.array([0.5, 1, 0.5, 0.5], np.float32), width // 4)


def _forward(
    drive: tf.Tensor, keep: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, *start: tf.Tensor
) -> Any:
    halves = _halves(kernel.shape[1])

    def advance(before: Any, row: Any) -> Any:
        hidden, cell = before[0] * row[1], before[1] * row[1]
        gates = halves * tf.tanh(halves * (row[0] + tf.matmul(hidden, kernel) + bias)) + 1 - halves
        enter, candidate, forget, leave = tf.split(gates, 4, axis=1)
        cell = forget * cell + enter * candidate
        return leave * tf.tanh(cell), cell, gates

    return tf.scan(advance, (drive, keep), (*start, tf.zeros_like(drive[0])))


def _backward(rows: Any, transposed_kernel: tf.Tensor, to_cell: tf.Tensor) -> Any:
    """The slopes of the drive, and of the two parts of the first state."""
    length = tf.shape(rows[0])[0]

    def retreat(step: tf.Tensor, to_hidden: tf.Tensor, to_cell: tf.Tensor, slopes: Any) -> Any:
        to_output, keep, cell, earlier, gates = (tf.gather(part, step) for part in rows)
        enter, candidate, forget, leave = tf.split(gates, 4, axis=1)
        to_hidden, squashed = to_hidden + to_output, tf.tanh(cell)
        to_cell += to_hidden * leave * (1 - squashed * squashed)
        to_gates = [
            to_cell * candidate * enter * (1 - enter),
            to_cell * enter * (1 - candidate * candidate),
            to_cell * earlier * forget * (1 - forget),
            to_hidden * squashed * leave * (1 - leave),
        ]
        to_drive = tf.concat(to_gates, axis=1)
        to_hidden = tf.matmul(to_drive, transposed_kernel) * keep
        return step - 1, to_hidden, to_cell * forget * keep, slopes.write(step, to_drive)

    start = length - 1, tf.zeros_like(to_cell), to_cell, tf.TensorArray(tf.float32, length)
    _, to_hidden, to_cell, slopes = tf.while_loop(lambda step, *_: step >= 0, retreat, start)
    return slopes.stack(), to_hidden, to_cell
