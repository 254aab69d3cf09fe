"""A linear recurrence over a sequence, as one compiled loop with its own gradient.

    h[t] = decay[t] * h[t - 1] + drive[t],  where h[t - 1] counts as 0 if first[t]

The gradient is the same loop backwards. Everything is time-major, so that a step's numbers lie
together, and real and imaginary parts are separate tensors, so that the loop vectorises.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfa_ext._tf import _graph, _xla

Number = list[tf.Tensor]
"""`[real]` or `[real, imaginary]`."""

_SHORTEST_BUCKET = 16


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
    shape = drive[0].shape
    if shape.is_fully_defined() and not tf.executing_eagerly():
        return _sweep(decay, drive, first, start)
    # XLA compiles once for each shape, so sizes that may vary are padded to a power of two.
    length, batch_size = _graph.dimension(drive[0], 0), _graph.dimension(drive[0], 1)
    varies = [size is None or tf.executing_eagerly() for size in shape]
    steps = [0, _power_of_two(tf.maximum(length, _SHORTEST_BUCKET)) - length if varies[0] else 0]
    rows = [0, _power_of_two(batch_size) - batch_size if varies[1] else 0]

    def padded(part: tf.Tensor) -> tf.Tensor:
        rank = part.shape.rank
        return part if rank == 1 else tf.pad(part, [steps, rows, [0, 0]][-rank:])

    states = _sweep(*tf.nest.map_structure(padded, (decay, drive, first, start)))
    return [tf.ensure_shape(part[:length, :batch_size], shape) for part in states]


def _power_of_two(least: Any) -> tf.Tensor:
    powers = tf.constant([2**exponent for exponent in range(31)])
    return tf.reduce_min(tf.where(powers >= least, powers, powers[-1]))


def _sweep(decay: Number, drive: Number, first: tf.Tensor, start: Number) -> Number:
    # TensorFlow never frees a graph that holds a custom gradient, so it must not be the caller's.
    return _shared(_with_gradient, (decay, drive, first, start), like=drive, compiled=False)


def _with_gradient(decay: Number, drive: Number, first: tf.Tensor, start: Number) -> Number:
    @tf.custom_gradient
    def run(decay: Number, drive: Number, start: Number) -> Any:
        def gradient(*slopes: tf.Tensor) -> Number:
            # These are the states that `run` returns, which are differentiable in turn.
            arguments = first, decay, list(map(tf.convert_to_tensor, slopes)), start, states
            return _shared(_gradient, arguments, like=[*decay, *drive, *start], compiled=False)

        return _shared(_forward, (decay, drive, first, start), like=drive, compiled=True), gradient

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
        return _shared(_backward, (first, *inputs), like=like, compiled=True), second_derivative

    return run(decay, slopes, start, states)


def _shared(
    function: Callable[..., Number], arguments: Any, like: Number, compiled: bool
) -> Number:
    """Calls the one trace of `function` that serves every size, for results shaped as `like`."""
    if compiled:
        # A tape that saw the call would make the loop keep the values of every step.
        arguments = tf.nest.map_structure(tf.stop_gradient, arguments)
    kinds = tuple(
        tuple(map(_any_size, argument)) if isinstance(argument, list) else _any_size(argument)
        for argument in arguments
    )
    results = _traced(function, kinds, compiled and _xla.is_allowed())(*arguments)
    return [tf.ensure_shape(result, model.shape) for result, model in zip(results, like)]


def _any_size(tensor: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec([None] * tensor.shape.rank, tensor.dtype)


@functools.cache
def _traced(function: Callable[..., Number], kinds: tuple[Any, ...], compiled: bool) -> Any:
    signature = [list(kind) if isinstance(kind, tuple) else kind for kind in kinds]
    return tf.function(function, signature, autograph=False, jit_compile=compiled or None)


def _at(number: Number, step: Any) -> Number:
    return [part if part.shape.rank == 1 else tf.gather(part, step) for part in number]


def _unless(first: tf.Tensor, number: Number) -> Number:
    return [tf.where(first, 0.0, part) for part in number]


def _conjugate(number: Number) -> Number:
    return [number[0], *(-part for part in number[1:])]


def _arrays(length: tf.Tensor, count: int) -> list[tf.TensorArray]:
    return [tf.TensorArray(tf.float32, length, infer_shape=False) for _ in range(count)]


def _written(arrays: list[tf.TensorArray], step: tf.Tensor, number: Number) -> list[tf.TensorArray]:
    return [array.write(step, part) for array, part in zip(arrays, number)]


def _forward(decay: Number, drive: Number, first: tf.Tensor, start: Number) -> Number:
    def advance(step: tf.Tensor, state: Number, states: list[tf.TensorArray]) -> Any:
        state = _unless(tf.gather(first, step), state)
        state = plus(times(_at(decay, step), state), _at(drive, step))
        return step + 1, state, _written(states, step, state)

    length = tf.shape(first)[0]
    initial = 0, start, _arrays(length, len(start))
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
            plus(to_decay, slope) if constant else _written(to_decay, step, slope),
            _written(to_drive, step, total),
        )

    length, zeros = tf.shape(first)[0], [tf.zeros_like(part) for part in start]
    to_decay = zeros if constant else _arrays(length, len(start))
    _, to_start, to_decay, to_drive = tf.while_loop(
        lambda step, *_: step >= 0,
        retreat,
        (length - 1, zeros, to_decay, _arrays(length, len(start))),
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
