"""An on-policy update loops over its whole batch, and replicas cannot meet inside a loop."""

from collections.abc import Callable

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._tf import _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _padding


def on_whole_batch(
    compute: Callable[[Trajectory, tf.Tensor], Nest], experience: Trajectory, weights: tf.Tensor
) -> Nest:
    """Calls `compute` once, on all replicas' `[B, T]` rows and weights.

    Each replica gets its share of the result's scalars, and its own part of its `[B, T]` values.
    """
    context = _replicas.replica()
    if context is None:
        return compute(experience, weights)
    size, length = tf.shape(weights)[0], tf.shape(weights)[1]
    longest = tf.reduce_max(context.all_gather(length[None], axis=0))
    experience = _padding.padded_to(experience, longest)
    weights = _padding.repeating_last(weights, longest)
    batch = tf.nest.map_structure(lambda part: context.all_gather(part, 0), (experience, weights))
    result = context.merge_call(
        lambda strategy, copies: compute(*strategy.experimental_local_results(copies)[0]), (batch,)
    )
    first, _ = _replicas.place_in_batch(size)
    return tf.nest.map_structure(
        lambda part: (
            part[first : first + size, :length] if part.shape.rank else part / _replicas.count()
        ),
        result,
    )
