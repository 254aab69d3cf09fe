"""Splits a batch of sequences into a burn-in and the rows to learn from."""

from collections.abc import Callable

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext import shapes
from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common.base import for_each_row
from tfa_ext.shapes import _padding


class LossWindow:
    """The rows of `[B, T]` experience that carry a loss, moved to the left as `[B, L]`.

    A window gives up its first `burn_in` rows, unless it opens an episode and so has the true
    state already. With `trim`, L stops one row after the batch's last real transition, so padding
    costs no work. Without it, or under XLA, L is T.

    Attributes:
      rows: `[B, L]` experience, without `policy_info`.
      valid: Bool `[B, L]`, the real transitions.
      weights: `[B, L]`, the caller's weight for each row.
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
        self._moved = trim or burn_in > 0
        length = self._width
        if trim:
            reach = tf.where(valid, tf.range(self._width) - self._offsets, 0)
            length = tf.reduce_max(tf.maximum(reach, 0)) + 2
        steps = self._offsets + tf.range(length)

        def shifted(field: tf.Tensor) -> tf.Tensor:
            places = tf.minimum(steps, self._width - 1)
            return tf.gather(field, places, batch_dims=1) if self._moved else field

        self.rows = tf.nest.map_structure(shifted, experience)
        self.valid = shifted(valid) & (steps < self._width)
        self.weights = shifted(for_each_row(weights, experience))

    def warm_up(self, unroll: Callable[[Trajectory, Nest], Nest], state: Nest) -> Nest:
        """The state at the window's first row. `unroll(rows, state)` gives the state after rows."""
        if not self._burn_in or not tf.nest.flatten(state):
            return state
        return tf.nest.map_structure(
            lambda cold, warm: tf.stop_gradient(_graph.where(self._opens, cold, warm)),
            state,
            unroll(self._prefix, state),
        )

    def priorities(self, errors: tf.Tensor) -> tf.Tensor:
        """R2D2's `[B]` mix of each sequence's largest and mean absolute error."""
        errors = tf.where(self.valid, tf.abs(errors), 0.0)
        counts = tf.reduce_sum(tf.cast(self.valid, tf.float32), axis=1)
        mean = tf.reduce_sum(errors, axis=1) / tf.maximum(counts, 1.0)
        return 0.9 * tf.reduce_max(errors, axis=1) + 0.1 * mean

    def in_place(self, values: tf.Tensor) -> tf.Tensor:
        """`[B, L]` values at their rows in the experience, `[B, T - 1]`, and 0 elsewhere."""
        values = tf.where(self.valid, values, 0.0)
        if not self._moved:
            return values[:, :-1]
        values = tf.pad(values, [[0, 0], [1, 1]])
        steps = tf.range(self._width - 1) - self._offsets + 1
        return tf.gather(values, tf.clip_by_value(steps, 0, tf.shape(values)[1] - 1), batch_dims=1)
