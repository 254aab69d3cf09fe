"""What the cells' compiled loops share: one trace for every size, and few sizes to compile."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfa_ext._tf import _graph, _xla

Tensors = list[tf.Tensor]

_SHORTEST_BUCKET = 16


def padding(like: tf.Tensor) -> list[Any] | None:
    """For the first two axes of `[T, B, ...]`, or `None` where their sizes are fixed.

    XLA compiles once for each shape, so sizes that may vary are padded to a power of two.
    """
    varies = [size is None or tf.executing_eagerly() for size in like.shape[:2]]
    if not any(varies):
        return None
    length, batch_size = _graph.dimension(like, 0), _graph.dimension(like, 1)
    return [
        [0, _power_of_two(tf.maximum(length, _SHORTEST_BUCKET)) - length if varies[0] else 0],
        [0, _power_of_two(batch_size) - batch_size if varies[1] else 0],
    ]


def _power_of_two(least: Any) -> tf.Tensor:
    powers = tf.constant([2**exponent for exponent in range(31)])
    return tf.reduce_min(tf.where(powers >= least, powers, powers[-1]))


def shared(
    function: Callable[..., Tensors], arguments: Any, like: Tensors, compiled: bool
) -> Tensors:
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
def _traced(function: Callable[..., Tensors], kinds: tuple[Any, ...], compiled: bool) -> Any:
    signature = [list(kind) if isinstance(kind, tuple) else kind for kind in kinds]
    return tf.function(function, signature, autograph=False, jit_compile=compiled or None)


def arrays(length: tf.Tensor, count: int) -> list[tf.TensorArray]:
    return [tf.TensorArray(tf.float32, length, infer_shape=False) for _ in range(count)]


def written(arrays: list[tf.TensorArray], step: tf.Tensor, parts: Tensors) -> list[tf.TensorArray]:
    return [array.write(step, part) for array, part in zip(arrays, parts)]
