"""Deals a rollout's sequences out to minibatches, inside a graph and with fixed shapes."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfa_ext._tf import _draws
from tfa_ext._tf._graph import Nest


def single_steps(rows: Nest) -> Nest:
    """From `[B, T, ...]` to `[B * T, 1, ...]`, for networks without memory."""
    return tf.nest.map_structure(lambda field: tf.reshape(field, [-1, 1, *field.shape[2:]]), rows)


def usable_first(valid: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """All sequences' indices, beginning with those that hold a transition, and their count."""
    unusable = tf.cast(~tf.reduce_any(valid, axis=1), tf.int32)
    return tf.argsort(unusable, stable=True), tf.size(unusable) - tf.reduce_sum(unusable)


def deal(
    order: tf.Tensor,
    count: tf.Tensor,
    key: tf.Tensor,
    batches: tf.Tensor,
    size: Any,
    step: Callable[[tf.Tensor, tf.Tensor], None],
) -> None:
    """Shuffles the first `count` of `order`, and calls `step` for each of `batches` shares.

    The shares are even, so that no batch is left with a few noisy rows. `step` gets `[size]`
    indices, and flags that are false where an index only fills up that shape.
    """
    order = _draws.shuffled(order, count, key)

    def share(index: tf.Tensor) -> None:
        each, spare = count // batches, count % batches
        places = index * each + tf.minimum(index, spare) + tf.range(size)
        wanted = tf.range(size) < each + tf.cast(index < spare, tf.int32)
        step(tf.gather(order, tf.minimum(places, count - 1)), wanted)

    repeat(batches, share)


def repeat(count: Any, step: Callable[[tf.Tensor], Any]) -> None:
    """Calls `step(index)` for its effects, `count` times inside a graph."""

    def body(index: tf.Tensor) -> list[tf.Tensor]:
        step(index)
        return [index + 1]

    tf.while_loop(lambda index: index < count, body, [tf.constant(0)], parallel_iterations=1)
