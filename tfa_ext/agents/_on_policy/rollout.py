"""On-policy experience with its advantages, and the batches that an update takes from it."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfa_ext._tf import _graph, _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common import minibatches


class Rollout(NamedTuple):
    """What an `OnPolicyAgent`'s `_update` learns from.

    Args:
      observation: `[B, T, ...]`, normalised.
      step_type: `[B, T]`.
      action: `[B, T, ...]`, as it was sampled, before any clipping.
      reward: `[B, T]`.
      discount: `[B, T]`, the environment's.
      valid: `[B, T]`, 1 on a real transition and 0 elsewhere.
      weights: `[B, T]`, `valid` times the caller's own weights.
      log_prob: `[B, T]`, of each action under the policy from before the update.
      advantages: `[B, T]`.
      targets: `[B, T]`, the returns that the critic learns, in the units of the reward.
      actor_state: `[B, ...]`, from before each sequence's first row.
      critic_state: The same for the critic.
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
        """Averages over real transitions, with their weights.

        Args:
          values: `[B, T]`.

        Returns:
          A scalar, which is 0 without any transition.
        """
        return _replicas.masked_mean(values, self.valid > 0, self.weights)

    def variance(self, values: tf.Tensor) -> tf.Tensor:
        """The variance that goes with `mean`.

        Args:
          values: `[B, T]`.

        Returns:
          A scalar.
        """
        return self.mean(tf.square(values - self.mean(values)))

    def unweighted(self) -> "Rollout":
        """Returns the rollout without the caller's weights."""
        return self._replace(weights=self.valid)

    def units(self) -> "Rollout":
        """Returns what batches are drawn from: the sequences, or without memory `[B * T, 1]`."""
        has_memory = tf.nest.flatten((self.actor_state, self.critic_state))
        return self if has_memory else minibatches.single_steps(self)

    def usable(self) -> tf.Tensor:
        """Returns the indices of the sequences that hold a real transition."""
        return tf.cast(tf.where(tf.reduce_any(self.valid > 0, axis=1))[:, 0], tf.int32)

    def take(self, indices: tf.Tensor, wanted: tf.Tensor | None = None) -> "Rollout":
        """Picks sequences, for a minibatch.

        Args:
          indices: `[N]` int32.
          wanted: Bool `[N]`. A sequence that is not wanted only keeps the shape constant.

        Returns:
          A rollout of `[N, T]` rows.
        """
        taken = tf.nest.map_structure(lambda field: tf.gather(field, indices), self)
        if wanted is None:
            return taken
        return taken._replace(valid=_graph.where(~wanted, 0, taken.valid))


def over_action(measure: Any, *nests: Nest) -> tf.Tensor:
    """The `[B, T]` sum of `measure` over the arrays of an action, or over their distributions."""
    return tf.add_n([for_each_row(measure(*parts)) for parts in zip(*map(tf.nest.flatten, nests))])


def log_probability(actions: Nest, taken: Nest) -> tf.Tensor:
    return over_action(lambda distribution, action: distribution.log_prob(action), actions, taken)


def for_each_row(values: tf.Tensor) -> tf.Tensor:
    """Sums what a distribution gives for each part of an action, to `[B, T]`."""
    values = tf.cast(values, tf.float32)
    return tf.reduce_sum(values, list(range(2, values.shape.rank)))


def unsquashed(actions: Any) -> Any:
    """A squashed normal has no closed-form entropy, but the same divergences as its normal."""
    return getattr(actions, "input_distribution", actions)
