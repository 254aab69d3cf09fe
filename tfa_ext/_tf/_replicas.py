"""What makes an update under a `tf.distribute` strategy equal that on one device."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest


def replica() -> Any:
    """The replica's context, or `None` where no strategy runs this code once for each."""
    return tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None


def count() -> int:
    """How many replicas run the caller."""
    return replica().num_replicas_in_sync if replica() else 1


def total(values: Nest) -> Nest:
    return replica().all_reduce("sum", values) if replica() else values


def gathered(values: Nest) -> Nest:
    """All replicas' `[N, ...]` values, one after another."""
    return replica().all_gather(values, axis=0) if replica() else values


def masked_mean(values: tf.Tensor, valid: tf.Tensor, weights: Any = 1.0) -> tf.Tensor:
    """This replica's share of the weighted mean over the `valid` rows, or 0 without any.

    Gradients are summed over replicas, which may hold different amounts of padding.
    """
    rows = total(tf.reduce_sum(tf.cast(valid, tf.float32)))
    return tf.reduce_sum(tf.where(valid, values, 0.0) * weights) / tf.maximum(rows, 1.0)


def once(action: Callable[[], Any]) -> None:
    """Runs `action`, which writes mirrored variables, once and not once for each replica."""
    if replica():
        replica().merge_call(lambda _: action())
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
    if tf.inside_function() and not tf.distribute.has_strategy():
        with tf.variable_creator_scope(_graph.created_at_once):
            optimizer.apply_gradients(zip(gradients, variables))
        return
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
    first, whole = place_in_batch(size)
    # Time comes first, since a longer draw begins with the numbers of a shorter one.
    noise = tf.random.stateless_normal([length, whole, *values.shape[2:]], seed, dtype=values.dtype)
    return tf.experimental.numpy.swapaxes(noise[:, first : first + size], 0, 1)


def place_in_batch(size: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """Where this replica's sequences begin in the whole batch, and that batch's size."""
    context = replica()
    if context is None:
        return 0, size
    sizes = context.all_gather(size[None], axis=0)
    return tf.reduce_sum(sizes[: context.replica_id_in_sync_group]), tf.reduce_sum(sizes)
