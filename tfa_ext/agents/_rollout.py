"""On-policy experience with its advantages, and the batches that an update takes from it."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext import _graph
from tfa_ext._graph import Nest


class Rollout(NamedTuple):
    """`[B, T]` rows, and `[B]` states from before them.

    `valid` is 1 on a real transition and 0 elsewhere. `weights` also holds the caller's own.
    `targets` are returns in the units of the reward.
    """

    observation: Nest
    step_type: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    valid: tf.Tensor
    weights: tf.Tensor
    log_prob: Any = ()
    advantages: Any = ()
    targets: Any = ()
    actor_state: Nest = ()
    critic_state: Nest = ()

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """The weighted mean over real transitions, or 0 without any."""
        total = tf.reduce_sum(tf.where(self.valid > 0, values, 0.0) * self.weights)
        return total / tf.maximum(tf.reduce_sum(self.valid), 1.0)

    def variance(self, values: tf.Tensor) -> tf.Tensor:
        return self.mean(tf.square(values - self.mean(values)))

    def unweighted(self) -> "Rollout":
        return self._replace(weights=self.valid)

    def units(self) -> "Rollout":
        """What a batch is drawn from: sequences if a network has memory, or else single rows."""
        units = self
        if not tf.nest.flatten((self.actor_state, self.critic_state)):
            units = tf.nest.map_structure(lambda f: tf.reshape(f, [-1, 1, *f.shape[2:]]), self)
        return units

    def usable(self) -> tf.Tensor:
        """The indices of the sequences that hold a real transition."""
        return tf.cast(tf.where(tf.reduce_any(self.valid > 0, axis=1))[:, 0], tf.int32)

    def take(self, indices: tf.Tensor, wanted: tf.Tensor | None = None) -> "Rollout":
        """Those sequences. One that is not `wanted` only keeps the shape constant."""
        taken = tf.nest.map_structure(lambda field: tf.gather(field, indices), self)
        if wanted is None:
            return taken
        return taken._replace(valid=_graph.where(~wanted, 0, taken.valid))


def for_each_row(values: tf.Tensor) -> tf.Tensor:
    """Sums what a distribution gives for each part of an action, to `[B, T]`."""
    values = tf.cast(values, tf.float32)
    return tf.reduce_sum(values, list(range(2, values.shape.rank)))


def unsquashed(actions: Any) -> Any:
    """A squashed normal has no closed-form entropy, but the same divergences as its normal."""
    return getattr(actions, "input_distribution", actions)


def repeat(count: Any, step: Any) -> None:
    """Calls `step(index)` for its effects, `count` times inside a graph."""

    def body(index: tf.Tensor) -> list[tf.Tensor]:
        step(index)
        return [index + 1]

    tf.while_loop(lambda index: index < count, body, [tf.constant(0)], parallel_iterations=1)
