"""The adapters of the stock agents that learn from transitions."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnLossInfo
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Trajectory

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _batching, _padding
from tfa_ext.shapes._stock_agents import base


class Dqn(base.Adapter):
    """Stock masks boundary rows, but its n-step return runs on past a time limit."""

    _gamma: Any

    def _call_on_sequences(
        self, method: Callable[..., LossInfo], experience: Trajectory, weights: Any, **kwargs: Any
    ) -> LossInfo:
        skipped = tf.pad(~_batching.valid_mask(experience)[:, :-1], [[0, 0], [0, 1]])
        step_type = _graph.where(skipped, _padding.LAST, experience.step_type)
        if (self.train_sequence_length or 0) > 2:
            experience = _stopped_at_episode_end(experience, self._gamma)
        return method(experience._replace(step_type=step_type), weights=weights, **kwargs)


class CategoricalDqn(base.Adapter):
    """Stock has no mask and ignores weights, so its loss must not be shown the other rows."""

    @_graph.no_autograph
    def _loss(self, experience: Trajectory, **options: Any) -> LossInfo:
        if self._batch_in_hand() is None:
            return self._stock._loss(experience, **options)

        def loss_of(rows: Trajectory) -> tf.Tensor:
            return self._stock._loss(rows, **options).loss

        valid = _batching.valid_mask(experience)
        if self.train_sequence_length is None:
            loss = _by_length(
                valid,
                lambda chosen, length: loss_of(_part(experience, chosen, length + 1)),
                self.trainable_variables,
            )
        else:
            if self.train_sequence_length > 2:
                experience = _stopped_at_episode_end(experience, options.get("gamma", 1.0))
            any_valid = tf.reduce_any(valid[:, 0])
            chosen = tf.where(valid[:, 0] | ~any_valid)[:, 0]
            loss = loss_of(_part(experience, chosen)) * tf.cast(any_valid, tf.float32)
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
        valid, given = _batching.valid_mask(experience), options.pop("weights", None)
        weights = tf.ones(tf.shape(valid)[:1])
        if given is not None:
            if given.shape.rank > 1:
                raise ValueError(f"{type(self).__name__} takes one weight for each sequence, [B].")
            weights *= given
        if self.train_sequence_length is not None:
            return loss(*steps, weights=weights * base.mean_weights(valid[:, 0]), **options)

        def loss_of(chosen: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
            part = _part(steps, chosen, length)
            return loss(*part, weights=tf.gather(weights, chosen), **options)

        return _by_length(valid, loss_of, self.trainable_variables)


class Sac(ActorCritic):
    def alpha_loss(self, *args: Any, **options: Any) -> tf.Tensor:
        """The stock loss. Within `train` and `loss` it covers the real transitions alone."""
        return self._without_padding(self._stock.alpha_loss, args, options)


class Ddpg(ActorCritic):
    action_spec: Any

    def actor_loss(self, *args: Any, **options: Any) -> tf.Tensor:
        """The stock loss. Within `train` and `loss` it covers the real transitions alone."""

        def loss(time_steps: TimeStep, weights: Any = None, *rest: Any, **others: Any) -> tf.Tensor:
            # The stock loss is `[B, ...action]`, so `[B]` weights would land on the action's axis.
            if weights is not None:
                rank = tf.nest.flatten(self.action_spec)[0].shape.rank
                weights = tf.reshape(weights, [-1] + [1] * rank)
            return self._stock.actor_loss(time_steps, weights, *rest, **others)

        return self._without_padding(loss, args, options)


def _part(sequences: Nest, chosen: tf.Tensor, length: Any = None) -> Nest:
    return tf.nest.map_structure(lambda field: tf.gather(field[:, :length], chosen), sequences)


def _by_length(
    valid: tf.Tensor, loss_of: Callable[[tf.Tensor, tf.Tensor], Any], variables: Sequence[Any]
) -> tf.Tensor:
    """The mean loss of a batch whose sequences are cut after their last real transition.

    `loss_of(indices, transitions)` gives the mean over some sequences that are equally long.
    """
    lengths = tf.reduce_max(tf.where(valid, tf.range(tf.shape(valid)[1]) + 1, 0), axis=1)
    shares = base.mean_weights(lengths > 0) / tf.cast(tf.size(lengths), tf.float32)
    distinct = tf.unique(lengths).y

    # The gradient of a loop around recurrent networks takes minutes to trace, so each turn takes
    # its own, and the result is joined to the variables afterwards.
    def add(index: tf.Tensor, sums: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        chosen = tf.where(tf.equal(lengths, distinct[index]))[:, 0]
        with tf.GradientTape() as tape:
            loss = loss_of(chosen, tf.maximum(distinct[index], 1))
            loss *= tf.reduce_sum(tf.gather(shares, chosen))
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
    valid = tf.cast(_batching.valid_mask(windows), tf.int32)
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
