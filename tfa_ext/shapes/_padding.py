"""Where episodes break, and the one padding rule that buffers and shape adapters share."""

from typing import Any

import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from tfa_ext._tf import _graph

FIRST, MID, LAST = int(StepType.FIRST), int(StepType.MID), int(StepType.LAST)


def episode_breaks(step_type: Any, following: Any, true_end: Any = None) -> Any:
    """Whether an episode breaks between a row and the row stored after it.

    It does after a boundary row, and before a FIRST row. Tensors give a tensor, and NumPy
    values a NumPy value.

    Args:
      step_type: The rows' step types.
      following: The step types of the rows after them.
      true_end: The rows' `is_true_end`. A true end needs no successor, so with this a FIRST
        row after one is not a break, and the result marks the rows that are not transitions.
    """
    # `==` compares tensors by identity in a TF1 graph, and `tf.equal` would not give NumPy.
    cut_off = following <= FIRST
    if true_end is not None:
        cut_off &= ~true_end
    return (step_type >= LAST) | cut_off


def is_true_end(next_step_type: tf.Tensor, discount: tf.Tensor) -> tf.Tensor:
    """Rows that end their episode with discount 0, and so need no next observation."""
    ends = tf.equal(next_step_type, LAST)
    stopped = tf.equal(discount, 0)
    extra_axes = list(range(ends.shape.rank, stopped.shape.rank))
    return ends & (tf.reduce_all(stopped, extra_axes) if extra_axes else stopped)


def ends_whole_episode(rows: Trajectory) -> tf.Tensor:
    """Bool `[..., 1]`: whether a sequence's last row is a true end that no other sample holds.

    Windows overlap by a row. If every true end on a last row counted, ends would weigh more than a
    state's other outcomes. But episodes without boundary rows have theirs nowhere else.
    """
    step_type = tf.convert_to_tensor(rows.step_type)
    has_start, has_boundary = (
        tf.reduce_any(tf.equal(step_type, kind), axis=-1, keepdims=True) for kind in (FIRST, LAST)
    )
    return is_true_end(rows.next_step_type, rows.discount)[..., -1:] & has_start & ~has_boundary


def before_next_window(rows: Trajectory) -> Trajectory:
    """`[B, T]` windows whose last row also starts the next window, and must count only there."""
    width = rows.step_type.shape[1]
    return as_boundary_rows(rows, ends_whole_episode(rows) & (tf.range(width) >= width - 1))


def mark_padding(rows: Trajectory, lengths: tf.Tensor) -> Trajectory:
    """Turns the repeats of each sequence's last row into boundary rows.

    Args:
      rows: `[B, T, ...]`, where rows from `lengths` on repeat the row before them.
      lengths: `[B]`, the number of stored rows.

    Returns:
      The rows, with the last stored row of a padded sequence marked too, so that nothing
      bootstraps from padding. A true end stays a transition.
    """
    width = tf.cast(_graph.dimension(rows.step_type, 1), lengths.dtype)
    steps = tf.range(width, dtype=lengths.dtype)
    # The final column repeats the last stored row wherever there is padding.
    kept = is_true_end(rows.next_step_type[:, -1], rows.discount[:, -1])
    first_blank = tf.where(kept | (lengths >= width), lengths, lengths - 1)
    return as_boundary_rows(rows, steps >= tf.expand_dims(first_blank, 1))


def padded_to(rows: Trajectory, width: tf.Tensor) -> Trajectory:
    """`[B, T]` rows, padded to a `width` of T or more."""
    size, stored = tf.unstack(tf.shape(rows.step_type))
    return mark_padding(repeating_last(rows, width), tf.fill([size], stored))


def repeating_last(rows: _graph.Nest, width: tf.Tensor) -> _graph.Nest:
    """`[B, T, ...]` values, with the last column repeated up to `width`."""
    return tf.nest.map_structure(
        lambda field: tf.gather(field, tf.minimum(tf.range(width), tf.shape(field)[1] - 1), axis=1),
        rows,
    )


def as_boundary_rows(rows: Trajectory, blank: tf.Tensor) -> Trajectory:
    """`rows`, with those where `blank` is true turned into boundary rows."""
    return rows._replace(
        step_type=_graph.where(blank, LAST, rows.step_type),
        next_step_type=_graph.where(blank, FIRST, rows.next_step_type),
        reward=tf.nest.map_structure(lambda reward: _graph.where(blank, 0, reward), rows.reward),
    )
