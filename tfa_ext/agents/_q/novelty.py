"""A reward for reaching observations that the replayed experience seldom holds.

Random actions find a goal that is n steps away once in about actions ** n episodes. A head that
values this reward walks to the edge of what is known, so that each step further is soon found.
"""

import math

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory

from tfa_ext import shapes
from tfa_ext._tf import _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import statistic
from tfa_ext.networks._encoder import shows_history

_BITS = 15
# The counts follow about the last 200 batches.
_KEPT = 0.995


class Novelty:
    """Counts observations by a hash, as Tang et al. (2017) do. No checkpoint holds the counts."""

    def __init__(self, observation_spec: Nest) -> None:
        random = np.random.default_rng(0)
        # Floats that lie close together share most bits. Two symbols are never close.
        self._projections = [
            random.normal(0, 1 if leaf.dtype.is_floating else 16, [math.prod(leaf.shape), _BITS])
            for leaf in _fields(tensor_spec.from_spec(observation_spec))
        ]
        self._offsets = random.uniform(0, 2, _BITS)
        self._counts = statistic(tf.zeros([2**_BITS]))

    def observe(self, rows: Trajectory) -> None:
        valid = tf.cast(shapes.valid_mask(rows), tf.float32)
        seen = tf.math.unsorted_segment_sum(valid, self._reached(rows), 2**_BITS)
        self._counts.assign(_KEPT * self._counts + _replicas.total(seen), read_value=False)

    def rewards(self, rows: Trajectory) -> tf.Tensor:
        """`[B, T]`, with a mean of 0, so that they are no reason to prolong or to end an episode.

        They are relative to a typical row's, and so are small where nearly every observation is
        new. Only an episode's first visit is paid, or the best plan would be to stay there.
        """
        valid, codes = shapes.valid_mask(rows), self._reached(rows)

        def mean(values: tf.Tensor) -> tf.Tensor:
            return _replicas.total(_replicas.masked_mean(values, valid))

        rarity = tf.math.rsqrt(1 + tf.gather(self._counts, codes))
        paid = tf.where(_first_visits(codes, rows), tf.math.divide_no_nan(rarity, mean(rarity)), 0)
        return paid - mean(paid)

    def _reached(self, rows: Trajectory) -> tf.Tensor:
        """`[B, T]` hashes of the observation that each row leads to."""
        sums = self._offsets.astype(np.float32)
        for leaf, projection in zip(_fields(rows.observation), self._projections):
            flat = tf.cast(tf.reshape(leaf, [-1, len(projection)]), tf.float32)
            sums += tf.matmul(flat, projection.astype(np.float32))
        bits = tf.cast(tf.floor(sums), tf.int32) & 1
        codes = tf.reduce_sum(bits * 2 ** np.arange(_BITS, dtype=np.int32), axis=1)
        return _graph.of_next_row(tf.reshape(codes, _graph.dimensions(rows.step_type)))


def _fields(observation: Nest) -> list[Nest]:
    """Another action before it does not make a place new."""
    own = observation["observation"] if shows_history(observation) else observation
    return [leaf for leaf in tf.nest.flatten(own) if leaf.dtype != tf.string]


def _first_visits(codes: tf.Tensor, rows: Trajectory) -> tf.Tensor:
    """Whether no earlier row of the episode has the same code, but for rare collisions."""
    is_first = tf.cast(rows.is_first(), tf.int32)
    opens = tf.pad(is_first[:, 1:], [[0, 0], [1, 0]], constant_values=1)
    episodes = tf.cumsum(tf.reshape(opens, [-1]))
    keys = (tf.reshape(codes, [-1]) + 7919 * episodes) % 2**_BITS
    places = tf.range(tf.size(keys))
    earliest = tf.gather(tf.math.unsorted_segment_min(places, keys, 2**_BITS), keys)
    return tf.reshape(tf.equal(earliest, places), _graph.dimensions(codes))
