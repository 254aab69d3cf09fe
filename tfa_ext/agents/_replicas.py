"""What makes an update under a `tf.distribute` strategy equal that on one device."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext import _padding
from tfa_ext._graph import Nest


def _context() -> Any:
    """The replica's context, or `None` where no strategy runs this code once for each."""
    return tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None


def count() -> int:
    """How many replicas run the caller."""
    return _context().num_replicas_in_sync if _context() else 1


def total(values: Nest) -> Nest:
    return _context().all_reduce("sum", values) if _context() else values


def once(action: Callable[[], Any]) -> None:
    """Runs `action`, which writes mirrored variables, once and not once for each replica."""
    if _context():
        _context().merge_call(lambda _: action())
    else:
        action()


def global_norm(gradients: Sequence[Any]) -> tf.Tensor:
    """The norm of the sum of all replicas' gradients."""
    return tf.linalg.global_norm(total([part for part in gradients if part is not None]))


def gradient(tape: tf.GradientTape, value: tf.Tensor, variables: Any, **options: Any) -> Any:
    """Inside `on_whole_batch`, networks read each variable's first copy."""
    if tf.distribute.in_cross_replica_context():
        copies = tf.distribute.get_strategy().experimental_local_results
        variables = [copies(variable)[0] for variable in variables]
    return tape.gradient(value, variables, **options)


def apply_gradients(optimizer: Any, gradients: Sequence[Any], variables: Sequence[Any]) -> None:
    """Takes a replica's share or, inside `on_whole_batch`, the whole gradient."""
    if not tf.distribute.in_cross_replica_context():
        optimizer.apply_gradients(zip(gradients, variables))
        return
    pairs = list(zip(gradients, variables))
    tf.distribute.get_strategy().run(
        lambda: optimizer.apply_gradients(pairs, experimental_aggregate_gradients=False)
    )


def normal_like(values: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """`[B, L, ...]` noise that depends on neither L nor how the batch is split over replicas."""
    size, length = tf.shape(values)[0], tf.shape(values)[1]
    first, whole = _place_in_batch(size)
    # Time comes first, since a longer draw begins with the numbers of a shorter one.
    noise = tf.random.stateless_normal([length, whole, *values.shape[2:]], seed, dtype=values.dtype)
    return tf.experimental.numpy.swapaxes(noise[:, first : first + size], 0, 1)


def on_whole_batch(
    compute: Callable[[Trajectory, tf.Tensor], Nest], experience: Trajectory, weights: tf.Tensor
) -> Nest:
    """Calls `compute` once, on all replicas' `[B, T]` rows and weights.

    Each replica gets its share of the result's scalars, and its own part of its `[B, T]` values.
    """
    context = _context()
    if context is None:
        return compute(experience, weights)
    size, length = tf.shape(weights)[0], tf.shape(weights)[1]
    longest = tf.reduce_max(context.all_gather(length[None], axis=0))
    steps = tf.minimum(tf.range(longest), length - 1)
    experience, weights = tf.nest.map_structure(
        lambda field: tf.gather(field, steps, axis=1), (experience, weights)
    )
    experience = _padding.mark_padding(experience, tf.fill([size], length), tf.constant(False))
    batch = tf.nest.map_structure(lambda part: context.all_gather(part, 0), (experience, weights))
    result = context.merge_call(
        lambda strategy, copies: compute(*strategy.experimental_local_results(copies)[0]), (batch,)
    )
    first, _ = _place_in_batch(size)
    return tf.nest.map_structure(
        lambda part: part[first : first + size, :length] if part.shape.rank else part / count(),
        result,
    )


def _place_in_batch(size: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """Where this replica's sequences begin in the whole batch, and that batch's size."""
    context = _context()
    if context is None:
        return 0, size
    sizes = context.all_gather(size[None], axis=0)
    return tf.reduce_sum(sizes[: context.replica_id_in_sync_group]), tf.reduce_sum(sizes)
