"""Runs a critic's memory once over a lesson, and then scores any actions against it."""

from typing import Any

import tensorflow as tf

from tfa_ext import _actions
from tfa_ext.agents._lesson import Lesson
from tfa_ext.networks import RecurrentCriticNetwork


def check_critic(critic: Any) -> None:
    if tf.nest.flatten(critic.state_spec) and not isinstance(critic, RecurrentCriticNetwork):
        raise ValueError(
            f"{type(critic).__name__} feeds the action being scored into its memory, which would "
            "then hold actions that were never taken. Use RecurrentCriticNetwork, or a "
            "feed-forward critic."
        )


class UnrolledCritic:
    """A `RecurrentCriticNetwork` or a feed-forward critic, over the `[B, L]` rows of a lesson."""

    def __init__(
        self, critic: Any, lesson: Lesson, action_spec: Any, training: bool = False
    ) -> None:
        self._critic = critic
        self._rows = lesson.rows
        self._action_spec = action_spec
        self._training = training
        self._features = None
        if isinstance(critic, RecurrentCriticNetwork):
            state = lesson.warm_up(
                lambda rows, cold: critic.remember(rows.observation, rows.step_type, cold)[1],
                critic.get_initial_state(tf.shape(lesson.valid)[0]),
            )
            self._features, _ = critic.remember(
                lesson.rows.observation, lesson.rows.step_type, state
            )

    def score(self, actions: tf.Tensor) -> tf.Tensor:
        """`[B, L]`."""
        if self._features is not None:
            return self._critic.score(self._features, actions)
        inputs = tf.nest.map_structure(
            lambda field: tf.reshape(field, [-1, *field.shape[2:]]),
            (self._rows.observation, actions),
        )
        step_type = tf.reshape(self._rows.step_type, [-1])
        values, _ = self._critic(inputs, step_type=step_type, training=self._training)
        return tf.reshape(values, tf.shape(self._rows.step_type))

    def score_all(self) -> tf.Tensor:
        """`[B, L, A]`, for discrete actions."""
        if self._features is not None:
            return self._critic.score(self._features)
        zeros = tf.zeros_like(self._rows.action)
        count = _actions.count(self._action_spec)
        return tf.stack([self.score(zeros + action) for action in range(count)], axis=-1)
