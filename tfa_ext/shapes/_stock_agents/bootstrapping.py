"""The adapters of the stock agents that learn from transitions."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnLossInfo
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _batching, _padding
from tfa_ext.shapes._stock_agents import base


class Dqn(base.Adapter):
    """Stock masks boundary rows, but its n-step return runs on past a time limit."""

    _gamma: Any

    def _call_on_sequences(
        self,
        method: Callable[..., LossInfo],
        experience: Trajectory,
        weights: types.Tensor | None,
        **kwargs: Any,
    ) -> LossInfo:
        skipped = tf.pad(~_batching.valid_before_last(experience)[:, :-1], [[0, 0], [0, 1]])
        step_type = _graph.where(skipped, _padding.LAST, experience.step_type)
        if (self.train_sequence_length or 0) > 2:
            experience = _stopped_at_episode_end(experience, self._gamma)
        return method(experience._replace(step_type=step_type), weights=weights, **kwargs)


class CategoricalDqn(base.Adapter):
    """Stock has no mask and ignores weights, so its loss is taken over parts of the batch."""

    _q_network: Any

    def _loss_on_sequences(self, experience: Trajectory, **options: Any) -> LossInfo:
        # Stock's `loss` calls the `_loss` that the agent had when it was built.
        return self._loss(experience, **options)

    @_graph.no_autograph
    def _loss(self, experience: Trajectory, **options: Any) -> LossInfo:
        if self._batch_in_hand() is None:
            return self._stock._loss(experience, **options)
        valid, given = _batching.valid_before_last(experience), options.pop("weights", None)
        weights = _per_sequence(self, given, valid)
        if (self.train_sequence_length or 0) > 2:
            experience = _stopped_at_episode_end(experience, options.get("gamma", 1.0))

        def loss_of(rows: Trajectory, weight: Any) -> tf.Tensor:
            penalty = tf.nn.scale_regularization_loss([0.0, *self._q_network.losses])
            return weight * self._stock._loss(rows, **options).loss + (1 - weight) * penalty

        if self.train_sequence_length is None:
            runs = _Runs(valid)
            of_runs = tf.gather(weights, runs.sequences)
            kinds = tf.unique(of_runs).idx * (tf.reduce_max(runs.lengths) + 1) + runs.lengths
            loss = _sum_by_kind(
                kinds,
                runs.shares,
                lambda chosen: loss_of(runs.cut(experience, chosen, 1), of_runs[chosen[0]]),
                self.trainable_variables,
            )
        elif given is None:
            any_valid = tf.reduce_any(valid[:, 0])
            chosen = tf.where(valid[:, 0] | ~any_valid)[:, 0]
            loss = loss_of(_part(experience, chosen), tf.cast(any_valid, tf.float32))
        else:
            loss = _sum_by_kind(
                weights,
                base.mean_weights(valid[:, 0]) / tf.cast(tf.size(weights), tf.float32),
                lambda chosen: loss_of(_part(experience, chosen), weights[chosen[0]]),
                self.trainable_variables,
            )
        return LossInfo(loss, DqnLossInfo((), ()))


class ActorCritic(base.Adapter):
    """Stock sums each loss over time before it applies weights, and masks nothing."""

    def critic_loss(self, *args: Any, **options: Any) -> tf.Tensor:
        """The stock loss. Within `train` and `loss` it covers the real transitions alone."""
        return self._without_padding(self._stock.critic_loss, args, options)

    def actor_loss(self, *args: Any, **options: Any) -> tf.Tensor:
        """The stock loss. Within `train` and `loss` it covers the real transitions alone."""
        return self._without_padding(self._stock.actor_loss, args, options)

    @_graph.no_autograph
    def _without_padding(
        self, loss: Callable[..., tf.Tensor], steps: tuple[Nest, ...], options: dict[str, Any]
    ) -> tf.Tensor:
        experience = self._batch_in_hand()
        if experience is None:
            return loss(*steps, **options)
        valid = _batching.valid_before_last(experience)
        weights = _per_sequence(self, options.pop("weights", None), valid)
        if self.train_sequence_length is not None:
            return loss(*steps, weights=weights * base.mean_weights(valid[:, 0]), **options)
        runs = _Runs(valid)

        def loss_of(chosen: tf.Tensor) -> tf.Tensor:
            of_runs = tf.gather(weights, tf.gather(runs.sequences, chosen))
            return loss(*runs.cut(steps, chosen), weights=of_runs, **options)

        return _sum_by_kind(runs.lengths, runs.shares, loss_of, self.trainable_variables)


class Sac(ActorCritic):
    def alpha_loss(self, *args: Any, **options: Any) -> tf.Tensor:
        """The stock loss. Within `train` and `loss` it covers the real transitions alone."""
        return self._without_padding(self._stock.alpha_loss, args, options)


class Ddpg(ActorCritic):
    action_spec: Any

    def actor_loss(self, *args: Any, **options: Any) -> tf.Tensor:
        """The stock loss. Within `train` and `loss` it covers the real transitions alone."""

        def loss(
            time_steps: TimeStep, weights: types.Tensor | None = None, *rest: Any, **others: Any
        ) -> tf.Tensor:
            weights = for_ddpg_actor(weights, self.action_spec)
            return self._stock.actor_loss(time_steps, weights, *rest, **others)

        return self._without_padding(loss, args, options)


def for_ddpg_actor(weights: types.Tensor | None, action_spec: Nest) -> Any:
    """Stock's actor loss is `[B, ...action]`, so `[B]` weights would land on the action's axis."""
    rank = tf.nest.flatten(action_spec)[0].shape.rank
    return None if weights is None else tf.reshape(weights, [-1] + [1] * rank)


def _per_sequence(agent: Any, weights: types.Tensor | None, valid: tf.Tensor) -> tf.Tensor:
    if weights is not None and weights.shape.rank > 1:
        raise ValueError(f"{type(agent).__name__} takes one weight for each sequence, [B].")
    return tf.ones(tf.shape(valid)[:1]) * (1.0 if weights is None else weights)


def _part(sequences: Nest, chosen: tf.Tensor) -> Nest:
    return tf.nest.map_structure(lambda field: tf.gather(field, chosen), sequences)


class _Runs:
    """The unbroken stretches of real transitions in a `[B, T]` batch.

    Attributes:
      sequences: The sequence of each.
      lengths: Its number of transitions.
      shares: Its part in a loss that sums over time and averages over the sequences in use.
    """

    def __init__(self, valid: tf.Tensor) -> None:
        before = tf.pad(valid[:, :-1], [[0, 0], [1, 0]])
        self.sequences, self._starts = tf.unstack(
            tf.cast(tf.where(valid & ~before), tf.int32), axis=1
        )
        self.lengths = tf.cast(tf.where(before & ~valid)[:, 1], tf.int32) - self._starts
        in_use = tf.math.count_nonzero(tf.reduce_any(valid, axis=1), dtype=tf.float32)
        self.shares = tf.ones_like(self.lengths, tf.float32) / in_use

    def cut(self, batch: Nest, chosen: tf.Tensor, more: int = 0) -> Nest:
        """The rows of some equally long runs, and `more` after each."""
        steps = tf.gather(self._starts, chosen)[:, None] + tf.range(self.lengths[chosen[0]] + more)
        sequences = _part(batch, tf.gather(self.sequences, chosen))
        return tf.nest.map_structure(lambda field: tf.gather(field, steps, batch_dims=1), sequences)


def _sum_by_kind(
    kinds: tf.Tensor,
    shares: tf.Tensor,
    loss_of: Callable[[tf.Tensor], tf.Tensor],
    variables: Sequence[Any],
) -> tf.Tensor:
    """The sum of some items' losses times their `shares`.

    `loss_of(indices)` gives the mean over some items of one kind. Those with no share stay out.
    """
    distinct = tf.unique(tf.boolean_mask(kinds, shares > 0)).y

    # The gradient of a loop around recurrent networks takes minutes to trace, so each turn takes
    # its own, and the result is joined to the variables afterwards.
    def add(index: tf.Tensor, sums: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        chosen = tf.where(tf.equal(kinds, distinct[index]) & (shares > 0))[:, 0]
        with tf.GradientTape() as tape:
            loss = loss_of(chosen) * tf.reduce_sum(tf.gather(shares, chosen))
        parts = [loss, *tape.gradient(loss, variables)]
        return index + 1, [
            total if part is None else total + tf.reshape(part, total.shape)
            for total, part in zip(sums, parts)
        ]

    zeros = [tf.constant(0.0), *(tf.zeros(v.shape, v.dtype) for v in variables)]
    sums = tf.while_loop(lambda index, _: index < tf.size(distinct), add, (0, zeros))[1]
    loss, *gradients = map(tf.stop_gradient, sums)
    for variable, gradient in zip(variables, gradients):
        loss += tf.cast(
            tf.reduce_sum(gradient * (variable - tf.stop_gradient(variable))), loss.dtype
        )
    return loss


def _stopped_at_episode_end(windows: Trajectory, gamma: Any) -> Trajectory:
    """Windows whose n-step return, as stock computes it, ends where their first episode does."""
    valid = tf.cast(_batching.valid_before_last(windows), tf.int32)
    transitions = tf.reduce_sum(tf.math.cumprod(valid, axis=1), axis=1, keepdims=True)
    steps = tf.range(_graph.dimension(windows.step_type, 1))
    beyond = steps >= transitions
    rows = tf.nest.map_structure(
        lambda field: tf.gather(field, tf.minimum(steps, transitions), batch_dims=1), windows
    )
    # Stock discounts by gamma once for each row, also for those that are no step.
    undo_gamma = tf.math.reciprocal_no_nan(tf.cast(gamma, tf.float32))
    return rows._replace(
        reward=_graph.where(beyond, 0, rows.reward),
        discount=_graph.where(beyond, undo_gamma, rows.discount),
    )
