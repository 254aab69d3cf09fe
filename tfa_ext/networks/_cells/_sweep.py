"""A linear recurrence over a sequence, as one compiled loop with its own gradient.

    h[t] = decay[t] * h[t - 1] + drive[t],  where h[t - 1] counts as 0 if first[t]

The gradient is the same loop backwards. Everything is time-major, so that a step's numbers lie
together, and real and imaginary parts are separate tensors, so that the loop vectorises.
"""

from typing import Any

import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext.networks._cells import _loops

Number = list[tf.Tensor]
"""`[real]` or `[real, imaginary]`."""


def times(left: Number, right: Number) -> Number:
    if len(left) == 1:
        return [left[0] * right[0]]
    return [left[0] * right[0] - left[1] * right[1], left[0] * right[1] + left[1] * right[0]]


def plus(left: Number, right: Number) -> Number:
    return [one + other for one, other in zip(left, right)]


@_graph.no_autograph
def sweep(decay: Number, drive: Number, first: tf.Tensor, start: Number) -> Number:
    """Every `h`, like `drive` `[T, B, M]`.

    `decay` is `[T, B, M]` or a constant `[M]`, `first` `[T, B, 1]`, and `start` `[B, M]`.
    """
    if (padding := _loops.padding(drive[0])) is None:
        return _sweep(decay, drive, first, start)
    length, batch_size = _graph.dimension(drive[0], 0), _graph.dimension(drive[0], 1)

    def padded(part: tf.Tensor) -> tf.Tensor:
        rank = part.shape.rank
        return part if rank == 1 else tf.pad(part, [*padding, [0, 0]][-rank:])

    states = _sweep(*tf.nest.map_structure(padded, (decay, drive, first, start)))
    return [tf.ensure_shape(part[:length, :batch_size], drive[0].shape) for part in states]


def _sweep(decay: Number, drive: Number, first: tf.Tensor, start: Number) -> Number:
    # TensorFlow never frees a graph that holds a custom gradient, so it must not be the caller's.
    return _loops.shared(_with_gradient, (decay, drive, first, start), like=drive, compiled=False)


def _with_gradient(decay: Number, drive: Number, first: tf.Tensor, start: Number) -> Number:
    @tf.custom_gradient
    def run(decay: Number, drive: Number, start: Number) -> Any:
        def gradient(*slopes: tf.Tensor) -> Number:
            # These are the states that `run` returns, which are differentiable in turn.
            arguments = first, decay, list(map(tf.convert_to_tensor, slopes)), start, states
            return _loops.shared(
                _gradient, arguments, like=[*decay, *drive, *start], compiled=False
            )

        return _loops.shared(
            _forward, (decay, drive, first, start), like=drive, compiled=True
        ), gradient

    states = run(decay, drive, start)
    return states


def _gradient(
    first: tf.Tensor, decay: Number, slopes: Number, start: Number, states: Number
) -> Number:
    """The slopes of decay, drive and start. Only a second derivative takes the longer way."""

    @tf.custom_gradient
    def run(*inputs: Number) -> Any:
        def second_derivative(*outer_slopes: tf.Tensor) -> Number:
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                outputs = _backward_by_sweep(first, *inputs)
            return tape.gradient(outputs, tf.nest.flatten(inputs), list(outer_slopes))

        like = [*decay, *states, *start]
        return _loops.shared(
            _backward, (first, *inputs), like=like, compiled=True
        ), second_derivative

    return run(decay, slopes, start, states)


def _at(number: Number, step: Any) -> Number:
    return [part if part.shape.rank == 1 else tf.gather(part, step) for part in number]


def _unless(first: tf.Tensor, number: Number) -> Number:
    return [tf.where(first, 0.0, part) for part in number]


def _conjugate(number: Number) -> Number:
    return [number[0], *(-part for part in number[1:])]


def _forward(decay: Number, drive: Number, first: tf.Tensor, start: Number) -> Number:
    def advance(step: tf.Tensor, state: Number, states: list[tf.TensorArray]) -> Any:
        state = _unless(tf.gather(first, step), state)
        state = plus(times(_at(decay, step), state), _at(drive, step))
        return step + 1, state, _loops.written(states, step, state)

    length = tf.shape(first)[0]
    initial = 0, start, _loops.arrays(length, len(start))
    states = tf.while_loop(lambda step, *_: step < length, advance, initial)[2]
    return [part.stack() for part in states]


def _backward(
    first: tf.Tensor, decay: Number, slopes: Number, start: Number, states: Number
) -> Number:
    constant = decay[0].shape.rank == 1

    def retreat(step: tf.Tensor, later: Number, to_decay: Any, to_drive: Any) -> Any:
        resets, total = tf.gather(first, step), plus(later, _at(slopes, step))
        previous = _at(states, tf.maximum(step - 1, 0))
        before = _unless(resets, [tf.where(step > 0, *pair) for pair in zip(previous, start)])
        slope = times(_conjugate(before), total)
        return (
            step - 1,
            _unless(resets, times(_conjugate(_at(decay, step)), total)),
            plus(to_decay, slope) if constant else _loops.written(to_decay, step, slope),
            _loops.written(to_drive, step, total),
        )

    length, zeros = tf.shape(first)[0], [tf.zeros_like(part) for part in start]
    to_decay = zeros if constant else _loops.arrays(length, len(start))
    _, to_start, to_decay, to_drive = tf.while_loop(
        lambda step, *_: step >= 0,
        retreat,
        (length - 1, zeros, to_decay, _loops.arrays(length, len(start))),
    )
    to_decay = [tf.reduce_sum(part, 0) if constant else part.stack() for part in to_decay]
    return [*to_decay, *(part.stack() for part in to_drive), *to_start]


def _backward_by_sweep(
    first: tf.Tensor, decay: Number, slopes: Number, start: Number, states: Number
) -> Number:
    """What `_backward` computes, from differentiable parts."""

    def of_next_step_reversed(part: tf.Tensor) -> tf.Tensor:
        return part if part.shape.rank == 1 else tf.concat([part[:1], part[:0:-1]], 0)

    totals = _sweep(
        [of_next_step_reversed(part) for part in _conjugate(decay)],
        [part[::-1] for part in slopes],
        of_next_step_reversed(first),
        [tf.zeros_like(part) for part in start],
    )
    totals = [part[::-1] for part in totals]
    before = [tf.concat([head[None], rest[:-1]], 0) for head, rest in zip(start, states)]
    to_decay = times(_conjugate(_unless(first, before)), totals)
    if decay[0].shape.rank == 1:
        to_decay = [tf.reduce_sum(part, [0, 1]) for part in to_decay]
    opening = [part if part.shape.rank == 1 else part[0] for part in _conjugate(decay)]
    return [*to_decay, *totals, *_unless(first[0], times(opening, [part[0] for part in totals]))]
