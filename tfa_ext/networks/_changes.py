"""The change of each float observation since the step before, as an input of its own.

It is a hidden velocity up to a factor. A memory could learn the subtraction, but only slowly,
since the result is tiny beside the values themselves.
"""

import math

import tensorflow as tf

from tfa_ext._tf import _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _plans
from tfa_ext.networks._encoder import shows_history
from tfa_ext.shapes import _batching

_CLIP = 10.0
# The observations' own normalisation moves, so the scale forgets, in about 500 batches.
_LEAST_RATE = 0.002


def float_fields(spec: Nest) -> list[int]:
    """The places of the task's own float fields that are no images, among the flat ones."""
    leaves = tf.nest.flatten(spec["observation"] if shows_history(spec) else spec)
    return [
        place
        for place, leaf in enumerate(leaves)
        if leaf.dtype.is_floating and _plans.plan(leaf).height_axis is None
    ]


class Changes(tf.keras.layers.Layer):
    """Gives each float's change in units of its root mean square, and 0 on a first step.

    As in batch normalisation, that scale moves in calls with `training=True`.
    """

    def __init__(self, spec: Nest) -> None:
        super().__init__(autocast=False)
        self._spec = lambda: spec
        sizes = [math.prod(tf.nest.flatten(spec)[place].shape) for place in float_fields(spec)]
        self._width = sum(sizes)
        alike = {"trainable": False, "aggregation": tf.VariableAggregation.ONLY_FIRST_REPLICA}
        self.mean_square = self.add_weight("mean_square", [self._width], None, "ones", **alike)
        self.batches = self.add_weight("batches", [self._width], None, "zeros", **alike)

    @property
    def state_spec(self) -> tf.TensorSpec:
        """A 1 that tells it from the zero state, and then the floats of the step before."""
        return tf.TensorSpec([1 + self._width])

    def call(
        self, observation: Nest, first: tf.Tensor, state: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Gives `[B * T, floats]` for `first` `[B, T]`, and the next state."""
        spec, outer = self._spec(), _graph.dimensions(first)
        specs, leaves = tf.nest.flatten(spec), _batching.leaves_for(observation, spec, exact=False)
        parts = [
            tf.reshape(tf.cast(leaves[at], tf.float32), [*outer, math.prod(specs[at].shape)])
            for at in float_fields(spec)
        ]
        now = tf.concat([tf.ones([*outer, 1]), *parts], 2)
        before = tf.concat([state[:, None], now[:, :-1]], 1)
        follows = (before[..., :1] > 0) & ~first[..., None]
        changes = tf.reshape(tf.where(follows, (now - before)[..., 1:], 0.0), [-1, self._width])
        scaled = changes * tf.math.rsqrt(self.mean_square + 1e-30)
        if training:
            self._observe(changes)
        return tf.clip_by_value(scaled, -_CLIP, _CLIP), now[:, -1]

    def _observe(self, changes: tf.Tensor) -> None:
        """Only changes count that are not 0, so padding does not, and a rare jump stays small."""
        sums = tf.reduce_sum(tf.stack([changes * changes, tf.abs(tf.sign(changes))]), 1)
        squares, counts = tf.unstack(_replicas.total(tf.stop_gradient(sums)))
        batches = self.batches + tf.sign(counts)
        rate = tf.sign(counts) * tf.maximum(1 / tf.maximum(batches, 1), _LEAST_RATE)
        seen = squares / tf.maximum(counts, 1)
        self.mean_square.assign((1 - rate) * self.mean_square + rate * seen, read_value=False)
        self.batches.assign(batches, read_value=False)
