"""The learning rate, the rate of exploration and the pace of an average, as functions of a counter.

They ignore how long a run is meant to be, so that it can be extended.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

_MOST_HALVINGS = 4.0


def counter() -> tf.Variable:
    return tf.Variable(
        0, dtype=tf.int64, trainable=False, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA
    )


def halving(first: float, half_life: int, clock: tf.Variable) -> Callable[[], tf.Tensor]:
    """Stops at a sixteenth. With `half_life=0` it stays.

    Even then it is a function, or a checkpoint would bring an old rate back.
    """

    def rate() -> tf.Tensor:
        return first * 0.5 ** tf.minimum(tf.cast(clock, tf.float32) / half_life, _MOST_HALVINGS)

    return rate if half_life else lambda: tf.constant(first)


def period(clock: tf.Variable) -> tf.Tensor:
    """The updates between two moves of a running average: one more for each thousand, up to 5."""
    return tf.minimum(1 + clock // 1000, 5)


def adam(learning_rate: Any, **options: Any) -> tf.keras.optimizers.legacy.Adam:
    """Adam as one op for each variable. Keras' newer class takes some twenty."""
    if not tf.distribute.has_strategy():
        # Keras' own aggregator registers a gradient that keeps the graph and its buffer for ever.
        options["gradient_aggregator"] = list
    return tf.keras.optimizers.legacy.Adam(learning_rate, **options)


@dataclasses.dataclass(frozen=True, eq=False)
class Exploration:
    """A rate of random actions that falls from 1 in a straight line, until `clock` is `length`.

    Environment i of n ends at `final ** (1 + spread * i / (n - 1))`.
    """

    final: float
    spread: float
    length: int
    clock: tf.Variable
    num_envs: int = 1

    def __call__(self, num_envs: Any = None) -> tf.Tensor:
        final: Any = self.final
        if self.spread:
            size = tf.cast(self.num_envs if num_envs is None else num_envs, tf.float32)
            final = tf.pow(float(final), 1 + self.spread * tf.range(size) / tf.maximum(size - 1, 1))
        left = tf.maximum(1 - tf.cast(self.clock, tf.float32) / max(self.length, 1), 0.0)
        return final + (1 - final) * left
