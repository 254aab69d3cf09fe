"""The adapters of the stock agents that average over all rows of a batch."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types
from tf_agents.utils import common, value_ops

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _padding
from tfa_ext.shapes._stock_agents import base


class Cloning(base.Adapter):
    """Stock imitates every row, though a boundary row's action was never carried out."""

    _learns_from_last_row = True
    _as_trajectory: Any

    @property
    def _takes_single_rows(self) -> bool:
        return self._as_trajectory._num_outer_dims == 1

    @property
    def _new_axis(self) -> int:  # type: ignore[override]
        return 1 if self._takes_single_rows else 0

    def _call_on_sequences(
        self,
        method: Callable[..., LossInfo],
        experience: Trajectory,
        weights: types.Tensor | None,
        **kwargs: Any,
    ) -> LossInfo:
        weights = _per_row(weights) * base.mean_weights(~_is_boundary(experience))
        if self._takes_single_rows:
            experience, weights = tf.nest.map_structure(
                lambda field: tf.reshape(field, [-1, *field.shape[2:]]), (experience, weights)
            )
        return method(experience, weights=weights, **kwargs)


class _OnPolicy(base.Adapter):
    def _call_on_sequences(
        self,
        method: Callable[..., LossInfo],
        experience: Trajectory,
        weights: types.Tensor | None,
        **kwargs: Any,
    ) -> LossInfo:
        return super()._call_on_sequences(method, experience, _per_row(weights), **kwargs)

    def _stored_rows(self) -> tf.Tensor | None:
        """Bool `[B, T]`: the rows of the batch in hand that are not padding."""
        experience = self._batch_in_hand()
        if experience is None:
            return None
        boundary = _is_boundary(experience)
        return ~(boundary & tf.pad(boundary[:, :-1], [[0, 0], [1, 0]]))

    def _for_stored_rows(self, values: Any) -> Any:
        """Rescales `[B, T]` values, so that their mean leaves out the padding."""
        stored = self._stored_rows()
        return values if stored is None else values * base.mean_weights(stored)


class Reinforce(_OnPolicy):
    """Stock masks padding, but counts it in the returns' moments and the entropy's mean."""

    _learns_from_last_row = True
    _normalize_returns: bool

    def policy_gradient_loss(
        self,
        actions_distribution: types.Distribution,
        actions: Nest,
        is_boundary: tf.Tensor,
        returns: tf.Tensor,
        num_episodes: Any,
        weights: types.Tensor | None = None,
    ) -> tf.Tensor:
        """The stock loss. Within `train`, padding has no part in normalising `returns`."""
        stored = self._stored_rows()
        if stored is not None and self._normalize_returns:
            returns = _standardized(returns, stored)
        return self._stock.policy_gradient_loss(
            actions_distribution, actions, is_boundary, returns, num_episodes, weights
        )

    def entropy_regularization_loss(
        self, actions_distribution: types.Distribution, weights: types.Tensor | None = None
    ) -> tf.Tensor:
        """The stock loss. Within `train`, its mean leaves out the padding."""
        weights = self._for_stored_rows(weights)
        return self._stock.entropy_regularization_loss(actions_distribution, weights)


class Ppo(_OnPolicy):
    """Stock masks padding, but counts it in returns, in every mean and in its normalisers."""

    _discount_factor: float
    _use_gae: bool
    _use_td_lambda_return: bool

    def compute_return_and_advantage(
        self, next_time_steps: TimeStep, value_preds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The stock results. Where an episode was cut off, they end in its last row's value."""
        kinds = next_time_steps.step_type
        following = tf.concat([kinds[:, 1:], kinds[:, -1:]], axis=1)
        is_cut = tf.equal(kinds, _padding.MID) & tf.equal(following, _padding.FIRST)
        stopped = next_time_steps._replace(
            discount=_graph.where(is_cut, 0, next_time_steps.discount)
        )
        returns, advantages = self._stock.compute_return_and_advantage(stopped, value_preds)
        # Both are linear in the rewards, so the value counts as one more, which is not normalised.
        tails = (
            self._discount_factor
            * (next_time_steps.discount - stopped.discount)
            * value_preds[:, 1:]
        )
        discounts = self._discount_factor * stopped.discount * common.get_episode_mask(stopped)
        more_return = value_ops.discounted_return(tails, discounts, time_major=False)
        more_advantage = self._stock.compute_advantages(
            tails, more_return, discounts, tf.zeros_like(value_preds)
        )
        if self._use_gae and self._use_td_lambda_return:
            more_return = more_advantage
        return returns + more_return, advantages + more_advantage

    def get_loss(
        self,
        time_steps: Any,
        actions: Nest,
        act_log_probs: tf.Tensor,
        returns: tf.Tensor,
        normalized_advantages: tf.Tensor,
        action_distribution_parameters: Nest,
        weights: tf.Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> LossInfo:
        """The stock loss. Within `train`, its means and advantages leave out the padding."""
        advantages, stored = normalized_advantages, self._stored_rows()
        if stored is not None:
            # Stock gives the last column no advantage. Without padding, that would be this row.
            before_padding = tf.pad(~stored[:, 1:], [[0, 0], [0, 1]])
            advantages = tf.where(before_padding, advantages[:, -1:], advantages)
            advantages = _standardized(advantages, stored)
        return self._stock.get_loss(
            time_steps,
            actions,
            act_log_probs,
            returns,
            advantages,
            action_distribution_parameters,
            self._for_stored_rows(weights),
            *args,
            **kwargs,
        )

    def update_adaptive_kl_beta(self, kl_divergence: tf.Tensor) -> Any:
        """The stock update. Within `train`, the mean divergence leaves out the padding."""
        return self._stock.update_adaptive_kl_beta(self._for_stored_rows(kl_divergence))

    def update_observation_normalizer(self, batched_observations: Nest) -> None:
        """The stock update. Within `train`, it leaves out the padding."""
        self._stock.update_observation_normalizer(self._only_stored(batched_observations))

    def update_reward_normalizer(self, batched_rewards: Nest) -> None:
        """The stock update. Within `train`, it leaves out the padding."""
        self._stock.update_reward_normalizer(self._only_stored(batched_rewards))

    @_graph.no_autograph
    def _only_stored(self, values: Nest) -> Nest:
        stored = self._stored_rows()
        if stored is None:
            return values
        return tf.nest.map_structure(lambda field: tf.boolean_mask(field, stored)[None], values)


def _is_boundary(rows: Trajectory) -> tf.Tensor:
    """A bandit's rows go from LAST to LAST, and each is a real step."""
    return tf.equal(rows.step_type, _padding.LAST) & tf.not_equal(
        rows.next_step_type, _padding.LAST
    )


def _per_row(weights: types.Tensor | None) -> tf.Tensor:
    """Weights that broadcast to `[B, T]`. Stock would lay `[B]` weights along time."""
    if weights is None:
        return tf.constant(1.0)
    return weights[:, None] if weights.shape.rank == 1 else weights


def _standardized(values: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
    """Mean 0 and variance 1 over the `kept` elements, whatever shift and scale came before."""
    mean, variance = tf.nn.weighted_moments(values, [0, 1], tf.cast(kept, values.dtype))
    return (values - mean) * tf.math.rsqrt(variance + 1e-8)
