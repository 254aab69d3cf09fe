"""Running means and deviations, and observations scaled by them."""

import copy
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _graph, _replicas, _xla
from tfa_ext._tf._graph import Nest

_CLIP = 10.0
_TINY = 1e-36
_OTHER_GOAL = {"achieved_goal": "desired_goal", "desired_goal": "achieved_goal"}


class Moments(tf.Module):
    """The mean and variance of everything seen so far, at any scale. Before that, 0 and 1.

    A value enters clipped to 10 deviations. So an outlier hardly moves them, while values that
    come more often than once in 100 widen the deviation until it covers them.
    """

    def __init__(self, shape: types.Shape = ()) -> None:
        super().__init__()
        self.count, self.mean, self.variance = (
            statistic(tf.fill(size, tf.constant(start, tf.float64)))
            for size, start in (([], 0.0), (shape, 0.0), (shape, 1.0))
        )

    def update(self, values: tf.Tensor, where: tf.Tensor) -> None:
        """Takes in those of the `[B, T, ...]` values that `where` marks."""
        values = tf.reshape(tf.cast(values, tf.float64), [-1, *self.mean.shape])
        where = tf.reshape(where, [-1, *[1] * self.mean.shape.rank])
        # Replicas cannot exchange booleans.
        values, marks = _replicas.gathered((values, tf.cast(where, tf.float32)))
        where = marks > 0
        old = tf.convert_to_tensor(self.count), *map(tf.identity, (self.mean, self.variance))
        is_known = (old[0] > 0) & (old[2] > 0)

        def with_guesses() -> list[tf.Tensor]:
            guesses = _without_extreme(values, where)
            return [tf.where(is_known, known, guess) for known, guess in zip(old[1:], guesses)]

        centre, spread = _xla.once(~tf.reduce_all(is_known), with_guesses, list(old[1:]))
        reach = tf.where(spread > 0, _CLIP * tf.sqrt(spread), tf.float64.max)
        size, mean, variance = _of(centre + tf.clip_by_value(values - centre, -reach, reach), where)
        share, shift = tf.math.divide_no_nan(size, old[0] + size), mean - old[1]
        self.count.assign(old[0] + size, read_value=False)
        self.mean.assign(old[1] + share * shift, read_value=False)
        self.variance.assign(
            (1 - share) * (old[2] + share * shift * shift) + share * variance, read_value=False
        )

    def scaled(self, values: tf.Tensor) -> tf.Tensor:
        dtype = tf.float64 if values.dtype == tf.float64 else tf.float32
        mean, variance = tf.cast(self.mean, dtype), tf.cast(self.variance, dtype)
        # What varies by less than its own rounding is a constant.
        least = tf.square(np.finfo(dtype.as_numpy_dtype).eps * mean) + _TINY
        scaled = (tf.cast(values, dtype) - mean) * tf.math.rsqrt(tf.maximum(variance, least))
        return tf.cast(tf.clip_by_value(scaled, -_CLIP, _CLIP), values.dtype)


def statistic(start: tf.Tensor) -> tf.Variable:
    """An untrained variable, to which all replicas assign the same values."""
    return tf.Variable(start, False, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)


def _of(values: tf.Tensor, where: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The count, mean and variance along the first axis."""
    count = tf.reduce_sum(tf.cast(where, tf.float64), 0)

    def mean_of(parts: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.where(where, parts, np.float64(0)), 0) / tf.maximum(count, 1)

    mean = mean_of(values)
    return tf.reduce_max(count), mean, mean_of(tf.square(values - mean))


def _without_extreme(values: tf.Tensor, where: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and variance of all but the furthest value, which a sample may hold twice."""
    distances = tf.where(where, tf.abs(values - _of(values, where)[1]), np.float64(0))
    return _of(values, where & (distances < tf.reduce_max(distances, 0)))[1:]


class Normalizer(tf.Module):
    """Scales the float fields of observations by their running mean and deviation.

    TF-Agents' `StreamingTensorNormalizer` turns integer fields into floats, which would undo
    their one-hot encoding and any action mask. `achieved_goal` and `desired_goal` get the moments
    of both, since hindsight puts one in the place of the other. The mask that `splitter` finds
    stays as it is.
    """

    def __init__(self, spec: Nest, enabled: bool, splitter: types.Splitter = None) -> None:
        super().__init__()
        self._moments = {
            str(index): Moments(leaf.shape)
            for index, leaf in enumerate(tf.nest.flatten(spec))
            if enabled and leaf.dtype.is_floating
        }
        sources = _sources(spec)
        # A function keeps the table out of checkpoints.
        self._sources_of = lambda index: sources[int(index)]
        # A mask has moments that nothing uses, since checkpoints may hold them.
        masks = _mask_fields(spec, splitter)
        self._is_scaled = lambda index: int(index) not in masks

    @property
    def is_idle(self) -> bool:
        return not self._in_use()

    def _in_use(self) -> list[tuple[str, Moments]]:
        return [pair for pair in self._moments.items() if self._is_scaled(pair[0])]

    def update(self, rows: Trajectory, where: tf.Tensor) -> None:
        """Takes in the observations of the `[B, T]` rows that `where` marks."""
        leaves = tf.nest.flatten(rows.observation)
        for index, moments in self._in_use():
            for leaf in (leaves[source] for source in self._sources_of(index)):
                moments.update(leaf, where)

    def apply(self, rows: Any) -> Any:
        """Normalises the `observation` of a time step or a trajectory."""
        leaves = tf.nest.flatten(rows.observation)
        for index, moments in self._in_use():
            leaves[int(index)] = moments.scaled(leaves[int(index)])
        return rows._replace(observation=tf.nest.pack_sequence_as(rows.observation, leaves))


def _mask_fields(spec: Nest, splitter: types.Splitter) -> set[int]:
    if splitter is None:
        return set()
    # Two fields may share one spec object.
    spec = tf.nest.map_structure(copy.copy, spec)
    masks = set(map(id, tf.nest.flatten(splitter(spec)[1])))
    return {index for index, leaf in enumerate(tf.nest.flatten(spec)) if id(leaf) in masks}


def _sources(spec: Nest) -> list[list[int]]:
    """For each field, the fields whose values its moments take in."""
    names, leaves, sources = _graph.field_names(spec), tf.nest.flatten(spec), []
    for index, name in enumerate(names):
        other_goal = ".".join(_OTHER_GOAL.get(part, part) for part in name.split("."))
        twin = names.index(other_goal) if other_goal != name and other_goal in names else index
        sources.append(
            sorted({index, twin}) if leaves[twin].shape == leaves[index].shape else [index]
        )
    return sources
