"""Values under several discounts at once, each learned in units of its own size.

With discounts γ[0] < γ[1] < ..., band 0 is the return under γ[0], and band k is what γ[k] adds to
γ[k - 1]. The bands sum to the return under the last discount, so the task stays the same. But a
reward that follows its action at once is learned in a band of its own, where the noise of later
rewards does not drown it. Bands are the first axis of every tensor here.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import Network
from tf_agents.trajectories import Trajectory

from tfa_ext import returns, shapes
from tfa_ext._system import _defaults
from tfa_ext._tf import _replicas
from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import statistic
from tfa_ext.agents._common import base
from tfa_ext.networks import RecurrentCriticNetwork, RecurrentQNetwork

# A band's size follows about the last 200 batches.
_KEPT = 0.995
_LEAST_ADVANTAGE_SHARE = 0.1
# An agent sees no steps, so it judges from its updates how many its buffer holds at the least.
_FEWEST_STEPS_AN_UPDATE, _MOST_STEPS = 4.0, 40_000.0
_LEAST_REACH = 5.0


class MultiDiscountTargets(tf.Module):
    """Makes the targets of a value network, and turns its outputs back into returns.

    With one discount and no normalisation it has no variables, and changes no value.
    """

    def __init__(
        self,
        defaults: type[_defaults.Recurrent],
        *,
        gamma: float,
        shorter_gammas: Sequence[float] | None,
        n_step: int | None,
        lambda_: float | None,
        reward_scale: float,
        normalize: bool | None,
        rescale: bool = False,
    ) -> None:
        """An argument that is `None` follows from the others and from `defaults`."""
        super().__init__()
        if n_step is not None and lambda_ is not None:
            raise ValueError("n_step_update and lambda_ each choose the returns. Give one of them.")
        base.check_range("gamma", gamma, 0, 1)
        if n_step is None:
            lambda_ = defaults.lambda_ if lambda_ is None else lambda_
            base.check_range("lambda_", lambda_, 0, 1)
        else:
            base.check_range("n_step_update", n_step, 1)
        normalize = defaults.normalizes_values(reward_scale) if normalize is None else normalize
        if shorter_gammas is None:
            shorter_gammas = defaults.gammas_below(gamma, normalize)
        gammas = [*shorter_gammas, gamma]
        if gammas[0] < 0 or not all(low < high for low, high in itertools.pairwise(gammas)):
            raise ValueError(
                f"shorter_gammas must rise from 0 or more to below gamma={gamma}, but is "
                f"{tuple(shorter_gammas)}. Give () for one discount."
            )
        self.count = len(gammas)
        self.heads = self.count if shorter_gammas else None
        self._gammas = np.array(gammas, np.float32)
        self._n_step, self._lambda = n_step, lambda_
        self._reward_scale, self._rescale = reward_scale, rescale
        self._sums = self._sizes = None
        if normalize:
            self._sums = statistic(tf.zeros([2, self.count], tf.float64))
            self._sizes = statistic(tf.ones([self.count]))

    @classmethod
    def of_rewards(cls, reward_scale: float, normalize: bool) -> "MultiDiscountTargets":
        """For an agent that makes its own targets: one band, in plain units or a reward's size."""
        plain: dict[str, Any] = {"gamma": 0.0, "shorter_gammas": (), "n_step": 1, "lambda_": None}
        return cls(_defaults.Recurrent, reward_scale=reward_scale, normalize=normalize, **plain)

    def check_heads(self, name: str, output: tf.TensorSpec, *actions: int) -> None:
        """`output` is what the network `name` gives for one row."""
        shape = [self.heads, *actions] if self.heads else [*actions]
        if isinstance(output, tf.TensorSpec) and output.shape in (shape, shape or [1]):
            return
        raise ValueError(
            f"{name} must give values of shape {shape} for a row, not {output}. With "
            f"{self.count - 1} shorter_gammas, build it with heads={self.heads}."
        )

    def unit(self) -> Any:
        """The size of the first band, which under a discount of 0 is a typical reward."""
        return 1.0 if self._sizes is None else self._sizes[0]

    def bands(self, outputs: tf.Tensor, by_action: bool) -> tf.Tensor:
        """`[K, ...]`, from a network's `[..., K]` or, `by_action`, its `[..., K, A]`."""
        if not self.heads:
            return outputs[None]
        axes = list(range(outputs.shape.rank))
        bands = tf.transpose(outputs, [axes.pop(-1 - by_action), *axes])
        if not by_action:
            return bands
        # One action changes little of a long return. At full size, the noise in a long band's
        # differences between actions would overrule what a short band knows.
        shares = np.maximum(np.sqrt(1 - self._gammas), _LEAST_ADVANTAGE_SHARE)
        shares[0] = 1
        mean = tf.reduce_mean(bands, axis=-1, keepdims=True)
        return mean + _along(shares, bands) * (bands - mean)

    def plain(self, bands: tf.Tensor) -> tf.Tensor:
        """From learned units to those of the scaled reward."""
        return self.sized(returns.inverse_rescale_value(bands) if self._rescale else bands)

    def sized(self, bands: tf.Tensor) -> tf.Tensor:
        return bands if self._sizes is None else bands * _along(self._sizes, bands)

    def total(self, bands: tf.Tensor) -> tf.Tensor:
        """The value under the last discount, in the units of the scaled reward."""
        return tf.reduce_sum(self.plain(bands), axis=0)

    def unscaled(self, values: tf.Tensor) -> tf.Tensor:
        """From the units of the scaled reward to the environment's."""
        return values if self._reward_scale in (0, 1) else values / self._reward_scale

    def targets(
        self, rows: Trajectory, valid: tf.Tensor, following: tf.Tensor, bonus: Any = None
    ) -> tf.Tensor:
        """`[K, B, L - 1]` targets in learned units, for `[B, L]` rows.

        `following` holds the bands of each row's successor, in plain units, and `bonus` a further
        reward for reaching it.
        """
        rewards, discounts = self._steps(rows)
        if bonus is not None:
            rewards += discounts * bonus
        values = tf.cumsum(following) if self.heads else following
        if self._n_step:
            steps = zip(*(tf.unstack(part, self.count) for part in (rewards, discounts, values)))
            whole = tf.stack(
                [returns.n_step_returns(r, d, v, self._n_step, valid) for r, d, v in steps]
            )
        else:
            whole = returns.lambda_returns(
                rewards, discounts, values, self._lambda * _goes_on(valid)
            )
        bands = _differences(whole)
        if self._sizes is not None:
            bands /= _along(self._sizes, bands)
        return tf.stop_gradient(returns.rescale_value(bands) if self._rescale else bands)

    def observe(self, experience: Trajectory, updates: tf.Variable) -> Trajectory:
        """Moves each band's size towards the root mean square of its returns that are not 0.

        Those are sums of rewards alone. Bootstrapped ones would feed a size back into itself.

        Returns:
          The experience, with any outlier among its rewards cut down to `_largest_reward`.
        """
        if self._sums is None or self._sizes is None:
            return experience
        valid = shapes.valid_mask(experience)
        most = self._largest_reward(experience.reward, valid, updates, self._sums, self._sizes)
        experience = experience._replace(reward=tf.clip_by_value(experience.reward, -most, most))
        # `_steps` leaves out the last row, which may be a true end.
        wider = {
            n: tf.pad(getattr(experience, n), [[0, 0], [0, 1]]) for n in ("reward", "discount")
        }
        steps = self._steps(experience._replace(**wider))
        whole = returns.lambda_returns(*steps, 0.0, _goes_on(valid))
        bands = tf.cast(tf.where(valid, _differences(whole), 0.0), tf.float64)
        parts = tf.stack([bands * bands, tf.abs(tf.sign(bands))])
        seen = _replicas.total(tf.reduce_sum(parts, [2, 3]))
        sums = tf.where(seen[1] > 0, _KEPT * self._sums + seen, self._sums)
        self._sums.assign(sums, read_value=False)
        sizes = tf.cast(tf.sqrt(tf.math.divide_no_nan(sums[0], sums[1])), tf.float32)
        # A band that has shown nothing yet borrows the others' size.
        largest = tf.reduce_max(sizes)
        self._sizes.assign(tf.where(sizes > 0, sizes, tf.where(largest > 0, largest, 1.0)))
        return experience

    def _largest_reward(
        self, rewards: tf.Tensor, valid: tf.Tensor, updates: Any, sums: Any, sizes: Any
    ) -> tf.Tensor:
        """The first band's size, times the root of how many rewards have probably been collected.

        A single reward that is cut there adds at most as much to the mean square as all others.
        One that keeps coming back raises the size, and with it this bound, until it is whole.
        """
        paid = _replicas.gathered(tf.reshape(tf.where(valid, tf.abs(rewards), 0.0), [-1]))
        rows = _replicas.total(tf.math.count_nonzero(valid, dtype=tf.float32))
        share = tf.math.count_nonzero(paid, dtype=tf.float32) / tf.maximum(rows, 1.0)
        steps = tf.minimum(_FEWEST_STEPS_AN_UPDATE * tf.cast(updates, tf.float32), _MOST_STEPS)
        # Before there is a size, the batch's second largest reward stands in for it.
        second = tf.reduce_max(tf.where(paid < tf.reduce_max(paid), paid, 0.0))
        size = tf.where(
            sums[1, 0] > 0, tf.math.divide_no_nan(sizes[0], abs(self._reward_scale)), second
        )
        reach = tf.sqrt(tf.maximum(steps * share, _LEAST_REACH**2))
        return tf.where(size > 0, size * reach, tf.float32.max)

    def _steps(self, rows: Trajectory) -> tuple[tf.Tensor, tf.Tensor]:
        """The rewards and discounts, `[K, B, L - 1]`."""
        discounts = self._gammas[:, None, None] * rows.discount[:, :-1]
        return self._reward_scale * rows.reward[:, :-1] * tf.ones_like(discounts), discounts


class SummedNetwork(tf.Module):
    """Shows a policy one value for each action, from a Q network with a head for each band."""

    def __init__(self, network: Network, horizons: MultiDiscountTargets) -> None:
        super().__init__()
        self._network = network
        self._horizons = horizons

    @property
    def state_spec(self) -> Nest:
        return self._network.state_spec

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[tf.Tensor, Nest]:
        outputs, state = self._network(*args, **kwargs)
        return self._horizons.total(self._horizons.bands(outputs, by_action=True)), state


def _along(factors: Any, bands: tf.Tensor) -> tf.Tensor:
    return tf.reshape(factors, [-1] + [1] * (bands.shape.rank - 1))


def _goes_on(valid: tf.Tensor) -> tf.Tensor:
    """1 where a return may run on into the next row."""
    return tf.cast(tf.pad(valid, [[0, 0], [0, 1]])[:, 1:], tf.float32)


def _differences(whole: tf.Tensor) -> tf.Tensor:
    return whole if whole.shape[0] == 1 else tf.concat([whole[:1], whole[1:] - whole[:-1]], 0)


def bands_for(network: Network | None, shorter_gammas: Sequence[float] | None) -> Any:
    """`shorter_gammas`, or none if they are left out and the user's network has no heads."""
    has_heads = isinstance(network, RecurrentQNetwork | RecurrentCriticNetwork) and network.heads
    return (
        () if shorter_gammas is None and network is not None and not has_heads else shorter_gammas
    )
