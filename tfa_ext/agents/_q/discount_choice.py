"""Chooses the discount that acts by what its episodes earn, as Agent57 does (Badia et al., 2020).

A short discount is learned sooner and with less noise, but only a long one sees a late reward.
Users are paid the plain sum of rewards, so that sum decides.
"""

import tensorflow as tf
from tf_agents.networks import Network
from tf_agents.trajectories import Trajectory

from tfa_ext import _targets
from tfa_ext._tf import _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import statistic
from tfa_ext.agents._common.horizons import Horizons
from tfa_ext.policies._trials import trial_of

# An episode that was played this many updates ago counts 1/e of a new one.
_MEMORY = 600.0


class DiscountChoice(tf.Module):
    """Reads the returns of the episodes that the collecting policy played with each discount.

    Attributes:
      leader: `[K]`, 1 for the discount that acts. At first that is the longest.
    """

    def __init__(self, heads: int, shortest: int) -> None:
        """A head before the `shortest` discount's never leads: its values are not the task's."""
        super().__init__()
        self._shortest = shortest
        self.leader = statistic(tf.one_hot(heads - 1, heads))
        self._totals = statistic(tf.zeros([3, heads], tf.float64))

    def observe(self, experience: Trajectory, updates: tf.Variable) -> None:
        if (trial := trial_of(experience)) is None:
            return
        heads = self.leader.shape[0]
        ages = tf.maximum(tf.cast(updates, tf.float32) - trial.updates, 0.0)
        weights = tf.where(experience.is_last(), tf.exp(-ages / _MEMORY), 0.0)
        earned = tf.cast(tf.reshape(trial.earned + experience.reward, [-1]), tf.float64)
        by_head = tf.reshape(weights[..., None] * tf.one_hot(trial.head - 1, heads), [-1, heads])
        powers = tf.stack([tf.ones_like(earned), earned, earned * earned])
        seen = _replicas.total(tf.matmul(powers, tf.cast(by_head, tf.float64)))
        totals = (1 - 1 / _MEMORY) * self._totals + seen
        self._totals.assign(totals, read_value=False)
        best = self._shortest + _targets.best_discount(*tf.unstack(totals[:, self._shortest :]))
        self.leader.assign(tf.one_hot(best, heads), read_value=False)


def leading(values: tf.Tensor, leader: tf.Variable | None) -> tf.Tensor:
    """Of `[K, ...]` values, those of the discount that acts. With no `leader`, the longest does."""
    if leader is None:
        return values[-1]
    return tf.reduce_sum(tf.reshape(leader, [-1] + [1] * (values.shape.rank - 1)) * values, 0)


class ActingValues(tf.Module):
    """Shows a policy one value for each action, from a Q network with a head for each discount."""

    def __init__(self, network: Network, horizons: Horizons, leader: tf.Variable | None) -> None:
        super().__init__()
        self._network, self._horizons = network, horizons
        self._leader = leader

    @property
    def state_spec(self) -> Nest:
        return self._network.state_spec

    def __call__(
        self, observation: Nest, heads: tf.Tensor | None = None, **options: Nest
    ) -> tuple[tf.Tensor, Nest]:
        """In the units of the scaled reward. `heads` `[B]` names a head for each environment."""
        outputs, state = self._network(observation, **options)
        values = self._horizons.to_rewards(self._horizons.by_discount(outputs, by_action=True))
        if heads is None:
            return leading(values, self._leader), state
        return tf.reduce_sum(
            tf.one_hot(heads, values.shape[0], axis=0)[..., None] * values, 0
        ), state
