"""The delta rule over a sequence, as one compiled loop with its own gradient.

The usual chunks turn it into many small matrix products. On a CPU, XLA pays more for calling each
of those than for its arithmetic, and this loop is about four times as fast.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext.networks._cells import _loops
from tfa_ext.networks._cells._loops import Tensors


class Step(NamedTuple):
    """Three vectors `[N, width]` and two numbers `[N, 1]`, for N matrices. Zeros change nothing."""

    query: tf.Tensor
    key: tf.Tensor
    value: tf.Tensor
    forgotten: tf.Tensor
    strength: tf.Tensor


def advance(step: Step, matrices: tf.Tensor) -> Tensors:
    """The output, the new matrices, and how far the value lay from what its key held."""
    kept = _kept(step, matrices)
    error = step.value - _read(step.key, kept)
    matrices = kept + _outer(step.key, step.strength * error)
    return [_read(step.query, matrices), matrices, error]


@_graph.no_autograph
def sweep(steps: Step, start: tf.Tensor) -> Tensors:
    """Every output and the last matrices, for `[T, N, ...]` steps."""
    if (padding := _loops.padding(steps.query)) is None:
        return _sweep(list(steps), start)
    length, count = _graph.dimension(steps.query, 0), _graph.dimension(steps.query, 1)
    outputs, end = _sweep(
        [tf.pad(part, [*padding, [0, 0]]) for part in steps],
        tf.pad(start, [padding[1], [0, 0], [0, 0]]),
    )
    return [
        tf.ensure_shape(outputs[:length, :count], steps.value.shape),
        tf.ensure_shape(end[:count], start.shape),
    ]


def _sweep(steps: Tensors, start: tf.Tensor) -> Tensors:
    # TensorFlow never frees a graph that holds a custom gradient, so it must not be the caller's.
    return _loops.shared(_with_gradient, (steps, start), like=[steps[0], start], compiled=False)


def _with_gradient(steps: Tensors, start: tf.Tensor) -> Tensors:
    @tf.custom_gradient
    def run(steps: Tensors, start: tf.Tensor) -> Any:
        def gradient(*slopes: tf.Tensor) -> Tensors:
            arguments = steps, start, list(map(tf.convert_to_tensor, slopes))
            return _loops.shared(_gradient, arguments, like=[*steps, start], compiled=False)

        like = [steps[0], start]
        return _loops.shared(_forward, (steps, start), like=like, compiled=True), gradient

    return run(steps, start)


def _gradient(steps: Tensors, start: tf.Tensor, slopes: Tensors) -> Tensors:
    @tf.custom_gradient
    def run(*inputs: Any) -> Any:
        def second_derivative(*outer_slopes: tf.Tensor) -> Tensors:
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                outputs = _backward(*inputs)
            return tape.gradient(outputs, tf.nest.flatten(inputs), list(outer_slopes))

        like = [*steps, start]
        return _loops.shared(_backward, inputs, like=like, compiled=True), second_derivative

    return run(steps, start, slopes)


def _kept(step: Step, matrices: tf.Tensor) -> tf.Tensor:
    share = 1 - step.forgotten[:, :, None]
    return tf.where(share > 0, share * matrices, 0.0)


def _read(vectors: tf.Tensor, matrices: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(vectors[:, :, None] * matrices, 1)


def _outer(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return left[:, :, None] * right[:, None]


def _through(steps: Tensors, start: tf.Tensor, visit: Any, count: int, reverse: bool) -> Tensors:
    """Loops over `visit(place, step, matrices)`, which gives the next matrices and `count` more."""
    length = tf.shape(steps[0])[0]

    def body(done: tf.Tensor, matrices: tf.Tensor, arrays: Any) -> Any:
        place = length - 1 - done if reverse else done
        step = Step(*(tf.gather(part, place) for part in steps))
        matrices, *results = visit(place, step, matrices)
        return done + 1, matrices, _loops.written(arrays, place, results)

    _, end, arrays = tf.while_loop(
        lambda done, *_: done < length,
        body,
        (0, start, _loops.arrays(length, count)),
        maximum_iterations=length,
    )
    return [*(array.stack() for array in arrays), end]


def _forward(steps: Tensors, start: tf.Tensor) -> Tensors:
    def visit(_: tf.Tensor, step: Step, matrices: tf.Tensor) -> Tensors:
        output, matrices, _ = advance(step, matrices)
        return [matrices, output]

    return _through(steps, start, visit, 1, reverse=False)


def _backward(steps: Tensors, start: tf.Tensor, slopes: Tensors) -> Tensors:
    """It first runs forwards again, so that only a gradient pays for keeping every matrix."""

    def keep(_: tf.Tensor, step: Step, before: tf.Tensor) -> Tensors:
        _, after, error = advance(step, before)
        return [after, before, error]

    befores, errors, _ = _through(steps, start, keep, 2, reverse=False)

    def retreat(place: tf.Tensor, step: Step, later: tf.Tensor) -> Tensors:
        before, error, slope = (tf.gather(part, place) for part in (befores, errors, slopes[0]))
        kept, change = _kept(step, before), step.strength * error
        total = later + _outer(step.query, slope)
        to_change = _read(step.key, total)
        to_value = step.strength * to_change
        to_kept = total - _outer(step.key, to_value)
        to_share = tf.reduce_sum(tf.reduce_sum(to_kept * before, 1), 1, keepdims=True)
        return [
            _kept(step, to_kept),
            tf.reduce_sum((kept + _outer(step.key, change)) * slope[:, None], 2),
            tf.reduce_sum(total * change[:, None] - kept * to_value[:, None], 2),
            to_value,
            tf.where(step.forgotten < 1, -to_share, 0.0),
            tf.reduce_sum(to_change * error, 1, keepdims=True),
        ]

    return _through(steps, slopes[1], retreat, len(Step._fields), reverse=True)
