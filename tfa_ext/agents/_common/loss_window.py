"""Splits a batch of sequences into a burn-in and the rows to learn from."""

from collections.abc import Callable

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext import shapes
from tfa_ext._tf import _graph, _replicas, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _padding


class LossWindow:
    """The rows of `[B, T]` experience that carry a loss, moved to the left as `[B, L]`.

    A window gives up its first `burn_in` rows, unless it opens an episode and so has the true
    state already. With `trim`, L stops at the batch's last real transition, so padding costs
    no work. Without it, or under XLA, L is T + 1. A true end on the last row is followed by a
    repeat of that row, whose value its discount of 0 cancels.

    Attributes:
      rows: `[B, L]` experience, without `policy_info`.
      valid: Bool `[B, L - 1]`, the real transitions.
    """

    def __init__(
        self, experience: Trajectory, weights: tf.Tensor | None, burn_in: int, trim: bool = True
    ) -> None:
        experience = experience._replace(policy_info=())
        valid = shapes.valid_mask(experience)
        self._width = _graph.dimension(valid, 1)
        self._burn_in = burn_in
        self._prefix = tf.nest.map_structure(lambda field: field[:, :burn_in], experience)
        self._opens = tf.equal(experience.step_type[:, 0], _padding.FIRST)
        self._offsets = tf.where(self._opens, 0, burn_in)[:, None]
        trim = trim and not _xla.is_compiling()
        length = self._width + 1
        if trim:
            reach = tf.where(valid, tf.range(self._width) - self._offsets, 0)
            length = tf.reduce_max(tf.maximum(reach, 0)) + 2
        columns = self._offsets + tf.range(length)
        steps = tf.minimum(columns, self._width - 1)

        def shifted(field: tf.Tensor) -> tf.Tensor:
            return tf.gather(field, steps, batch_dims=1)

        self.rows = tf.nest.map_structure(shifted, experience)
        self.valid = (shifted(valid) & (columns < self._width))[:, :-1]
        self._weights = 1.0
        if weights is not None:
            per_row = weights.shape.rank == 2
            self._weights = shifted(weights)[:, :-1] if per_row else tf.reshape(weights, [-1, 1])

    def warm_up(self, unroll: Callable[[Trajectory, Nest], Nest], state: Nest) -> Nest:
        """The state at the window's first row. `unroll(rows, state)` gives the state after rows."""
        if not self._burn_in or not tf.nest.flatten(state):
            return state
        return tf.nest.map_structure(
            lambda cold, warm: tf.stop_gradient(_graph.where(self._opens, cold, warm)),
            state,
            unroll(self._prefix, state),
        )

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """The weighted mean of `[B, L - 1]` values over real transitions, or 0 without any."""
        return _replicas.masked_mean(values, self.valid, self._weights)

    def average(self, values: tf.Tensor) -> tf.Tensor:
        """For diagnostics: the unweighted mean, once the replicas' results are averaged."""
        return _replicas.masked_mean(values, self.valid) * _replicas.count()

    def priorities(self, errors: tf.Tensor) -> tf.Tensor:
        """R2D2's `[B]` mix of each sequence's largest and mean absolute error."""
        errors = tf.where(self.valid, tf.abs(errors), 0.0)
        counts = tf.reduce_sum(tf.cast(self.valid, tf.float32), axis=1)
        mean = tf.reduce_sum(errors, axis=1) / tf.maximum(counts, 1.0)
        return 0.9 * tf.reduce_max(errors, axis=1) + 0.1 * mean

    def in_place(self, values: tf.Tensor) -> tf.Tensor:
        """`[B, L - 1]` values at their rows in the experience, `[B, T - 1]`, and 0 elsewhere."""
        values = tf.where(self.valid, values, 0.0)
        values = tf.pad(values, [[0, 0], [1, 1]])
        steps = tf.range(self._width - 1) - self._offsets + 1
        return tf.gather(values, tf.clip_by_value(steps, 0, tf.shape(values)[1] - 1), batch_dims=1)
