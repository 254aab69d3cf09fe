"""Draws in proportion to weights, in logarithmic time."""

import math

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._core import storage

_FANOUT = 32
# A draw holds an index, a weight, a sum and a count for each child.
_BYTES_PER_DRAW = 24 * _FANOUT


class SumTree:
    """A wide tree of sums: a level costs a few ops, whatever its width.

    Parents are summed anew from their children, so rounding errors do not build up.
    """

    def __init__(self, size: int) -> None:
        self.levels: list[tf.Variable] = []
        while not self.levels or size > 1:
            size = math.ceil(size / _FANOUT)
            self.levels.append(storage.variable("sums", tf.zeros(size * _FANOUT), tf.float32))
        self._children = np.arange(_FANOUT, dtype=np.int64)

    def total(self) -> tf.Tensor:
        return tf.reduce_sum(storage.gather(self.levels[-1], self._children))

    def get(self, leaves: tf.Tensor) -> tf.Tensor:
        return storage.gather(self.levels[0], leaves)

    def set(self, leaves: tf.Tensor, weights: tf.Tensor) -> None:
        """Sets the weights of `[n]` leaves."""
        nodes = leaves
        for level in self.levels:
            storage.scatter(level, nodes, weights)
            if level is not self.levels[-1]:
                nodes //= _FANOUT
                weights = tf.reduce_sum(self._weights_below(level, nodes), axis=1)

    def clear(self) -> None:
        for level in self.levels:
            level.assign(tf.zeros(level.shape))

    def draw(self, count: int, random: _graph.RandomStream) -> tf.Tensor:
        """`[count]` leaves, none of weight 0. The total must be positive."""
        if isinstance(count, int):
            storage.check_fits(count, _BYTES_PER_DRAW, "the sample's batch size")
        # A fresh number in (0, 1] for each level cannot round onto an empty child.
        fractions = tf.unstack(1 - random.uniform([len(self.levels), count, 1]))
        nodes = tf.zeros([count], tf.int64)
        for level, fraction in zip(reversed(self.levels), fractions):
            sums = tf.cumsum(self._weights_below(level, nodes), axis=1)
            passed = sums < fraction * sums[:, -1:]
            nodes = nodes * _FANOUT + tf.reduce_sum(tf.cast(passed, tf.int64), axis=1)
        return nodes

    def _weights_below(self, level: tf.Variable, parents: tf.Tensor) -> tf.Tensor:
        return storage.gather(level, tf.expand_dims(parents * _FANOUT, 1) + self._children)
