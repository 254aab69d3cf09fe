"""A value network's heads, one for each discount: the units that they learn in, and their weights.

A head learns its return divided by that return's running scale, so the size of the rewards does
not matter. The discounts are the first axis of every tensor here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import Network
from tf_agents.trajectories import Trajectory

from tfa_ext import _targets, returns, shapes
from tfa_ext._tf import _replicas
from tfa_ext._tf._moments import statistic
from tfa_ext.networks import RecurrentCriticNetwork, RecurrentQNetwork

# The scales and the typical losses follow about the last 200 batches.
_KEPT = 0.995


class Horizons(tf.Module):
    """Converts between a network's outputs and returns. Without `normalize`, it has no variables.

    Attributes:
      gammas: Each head's discount. The longest comes last.
      heads: The `heads` of a network that fits.
      shortest: The index of the shortest discount's head.
    """

    def __init__(
        self,
        gammas: Sequence[float],
        reward_scale: float,
        normalize: bool,
        rescale: bool = False,
        damp: bool = False,
        bonus: Callable[[Trajectory], tf.Tensor] | None = None,
    ) -> None:
        """With a `bonus`, the first head earns that too, in units of the second head's scale."""
        super().__init__()
        self._damps, self._bonus = damp, bonus
        self.shortest = int(bool(bonus))
        self.gammas = np.array(gammas, np.float32)
        self.heads = len(gammas) if len(gammas) > 1 else None
        self._reward_scale, self._rescale, self.normalizes = reward_scale, rescale, normalize
        self._sums = self._sizes = None
        if normalize:
            self._sums = statistic(tf.zeros([2, len(gammas)], tf.float64))
            self._sizes = statistic(tf.ones([len(gammas)]))

    def check_heads(self, name: str, output: tf.TensorSpec, *actions: int) -> None:
        """`output` is what the network `name` gives for one row."""
        shape = [self.heads, *actions] if self.heads else [*actions]
        if isinstance(output, tf.TensorSpec) and output.shape in (shape, shape or [1]):
            return
        raise ValueError(
            f"{name} must give values of shape {shape} for a row, not {output}. With "
            f"{len(self.gammas) - 1} shorter_gammas, build it with heads={self.heads}."
        )

    def unit(self) -> Any:
        """The scale of the shortest discount's return, which under 0 is a typical reward."""
        return 1.0 if self._sizes is None else self._sizes[self.shortest]

    def longest_unit(self) -> Any:
        return 1.0 if self._sizes is None else self._sizes[-1]

    def by_discount(self, outputs: tf.Tensor, by_action: bool) -> tf.Tensor:
        """`[K, ...]`, from a network's `[..., K]` or, `by_action`, its `[..., K, A]`."""
        if not self.heads:
            return outputs[None]
        axes = list(range(outputs.shape.rank))
        outputs = tf.transpose(outputs, [axes.pop(-1 - by_action), *axes])
        return _targets.damped(outputs, self._shares()) if by_action and self._damps else outputs

    def to_rewards(self, outputs: tf.Tensor) -> tf.Tensor:
        """From the units that the heads learn in to those of the scaled reward."""
        return self.sized(returns.inverse_rescale_value(outputs) if self._rescale else outputs)

    def to_outputs(self, values: tf.Tensor) -> tf.Tensor:
        values = values if self._sizes is None else values / _along(self._sizes, values)
        return returns.rescale_value(values) if self._rescale else values

    def sized(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs if self._sizes is None else outputs * _along(self._sizes, outputs)

    def scaled(self, rows: Trajectory) -> Trajectory:
        """With the rewards that the heads learn from. With a bonus, they are `[K, B, T]`."""
        rewards = self._reward_scale * rows.reward
        if self._bonus:
            bonus = self._bonus(rows) * self.unit()
            rewards += tf.one_hot(0, len(self.gammas))[:, None, None] * bonus
        return rows._replace(reward=rewards)

    def unscaled(self, values: tf.Tensor) -> tf.Tensor:
        """From the units of the scaled reward to the environment's."""
        return values if self._reward_scale in (0, 1) else values / self._reward_scale

    def observe(self, experience: Trajectory) -> None:
        """Moves each scale towards the root mean square of the returns that are not 0.

        Those are sums of rewards alone. Bootstrapped ones would feed a scale back into itself.
        """
        if self._sums is None or self._sizes is None:
            return
        valid = shapes.valid_mask(experience)
        nothing = tf.zeros_like(experience.reward)[None]
        found = _targets.whole_returns(self.scaled(experience), valid, nothing, self.gammas, 1.0)
        found = tf.cast(tf.where(valid, self._learned_part(found), 0.0), tf.float64)
        parts = tf.stack([found * found, tf.abs(tf.sign(found))])
        seen = _replicas.total(tf.reduce_sum(parts, [2, 3]))
        sums = tf.where(seen[1] > 0, _KEPT * self._sums + seen, self._sums)
        self._sums.assign(sums, read_value=False)
        self._sizes.assign(_targets.scales(sums[0], sums[1]), read_value=False)

    def _learned_part(self, whole_returns: tf.Tensor) -> tf.Tensor:
        return whole_returns

    def _shares(self) -> np.ndarray:
        """One action decides less of a longer return, so the noise in its value must be less."""
        return np.maximum(np.sqrt(1 - self.gammas), 0.1)


class Bands(Horizons):
    """Reads weights from 0.2, in which each head holds what its discount adds to the one before."""

    def by_discount(self, outputs: tf.Tensor, by_action: bool) -> tf.Tensor:
        bands = super().by_discount(outputs, by_action)
        each = tf.unstack(self.to_rewards(bands), len(self.gammas))
        return self.to_outputs(tf.stack([tf.add_n(each[: k + 1]) for k in range(len(each))]))

    def _learned_part(self, whole_returns: tf.Tensor) -> tf.Tensor:
        return tf.concat([whole_returns[:1], whole_returns[1:] - whole_returns[:-1]], 0)

    def _shares(self) -> np.ndarray:
        return np.concatenate([np.ones(1, np.float32), super()._shares()[1:]])


class LossWeights:
    """What each discount's loss counts for. The running losses are not saved.

    The heads need all to count alike. A long return is known to within a small part of its scale,
    so in a plain sum its loss would vanish beside that of a short, noisy one. The memory needs the
    opposite: the errors of long returns are mostly noise, which hides a faint cue from it.
    """

    def __init__(self, gammas: Sequence[float]) -> None:
        self.for_memory = _targets.by_horizon(gammas)
        self._typical = statistic(tf.zeros([len(gammas)])) if len(gammas) > 1 else None

    def for_heads(self) -> Any:
        return 1.0 if self._typical is None else _targets.balanced(self._typical, self.for_memory)

    def observe(self, losses: tf.Tensor) -> None:
        if self._typical is not None:
            losses = _replicas.total(tf.stop_gradient(losses))
            kept = tf.where(self._typical > 0, _KEPT, 0.0)
            self._typical.assign(kept * self._typical + (1 - kept) * losses, read_value=False)


def heads_of(network: Network | None) -> int | None:
    """How many discounts a user's network can learn, or `None` where none was given."""
    if isinstance(network, RecurrentQNetwork | RecurrentCriticNetwork):
        return network.heads or 1
    return None if network is None else 1


def _along(factors: Any, values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(factors, [-1] + [1] * (values.shape.rank - 1))
