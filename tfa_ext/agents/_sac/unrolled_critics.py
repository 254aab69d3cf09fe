"""Runs a critic's memory once over a window, and then scores any actions against it."""

from typing import Any

import tensorflow as tf
from tf_agents.networks import Network
from tf_agents.typing import types

from tfa_ext._tf import _actions, _graph
from tfa_ext.agents._common.discounts import MultiDiscountTargets
from tfa_ext.agents._common.loss_window import LossWindow
from tfa_ext.networks import RecurrentCriticNetwork
from tfa_ext.networks._masked import Splitter


def check_critic(critic: Network, action_spec: types.NestedTensorSpec) -> None:
    has_parts = action_spec.dtype.is_integer and action_spec.shape.num_elements() > 1
    if has_parts and not isinstance(critic, RecurrentCriticNetwork):
        raise ValueError("An action of several integers needs a RecurrentCriticNetwork.")
    if tf.nest.flatten(critic.state_spec) and not isinstance(critic, RecurrentCriticNetwork):
        raise ValueError(
            f"{type(critic).__name__} feeds the action being scored into its memory, which would "
            "then hold actions that were never taken. Use RecurrentCriticNetwork, or a "
            "feed-forward critic."
        )


class UnrolledCritic:
    """A `RecurrentCriticNetwork` or a feed-forward critic, over the `[B, L]` rows of a window."""

    def __init__(
        self,
        critic: Network,
        window: LossWindow,
        action_spec: types.NestedTensorSpec,
        horizons: MultiDiscountTargets,
        splitter: Splitter | None,
        training: bool = False,
    ) -> None:
        self._critic = critic

        def seen(rows: Any) -> Any:
            return splitter(rows.observation)[0] if splitter else rows.observation

        self._rows = rows = window.rows._replace(observation=seen(window.rows))
        self._action_spec = action_spec
        self._horizons = horizons
        self._training = training
        self._features = self._all = None
        if isinstance(critic, RecurrentCriticNetwork):
            state = window.warm_up(
                lambda rows, cold: critic.features(seen(rows), rows.step_type, cold)[1],
                critic.get_initial_state(tf.shape(window.valid)[0]),
            )
            self._features, _ = critic.features(rows.observation, rows.step_type, state, training)
        if action_spec.dtype.is_integer:
            self._all = horizons.bands(self._outputs_for_all(), by_action=True)

    def score(self, actions: tf.Tensor) -> tf.Tensor:
        """The bands `[K, B, L]`, in learned units."""
        if self._all is not None:
            spec, outer = self._action_spec, _graph.dimensions(self._rows.step_type)
            chosen = _actions.indices(actions, spec, outer)
            return _actions.select(self._all, chosen, _actions.sizes(spec))
        return self._horizons.bands(self._outputs(actions), by_action=False)

    def score_all(self) -> tf.Tensor:
        """The bands `[K, B, L, A]` of all discrete actions."""
        return self._all

    def _outputs(self, actions: tf.Tensor) -> tf.Tensor:
        if self._features is not None:
            return self._critic.score(self._features, actions)
        inputs = tf.nest.map_structure(
            lambda field: tf.reshape(field, [-1, *field.shape[2:]]),
            (self._rows.observation, actions),
        )
        step_type = tf.reshape(self._rows.step_type, [-1])
        values, _ = self._critic(inputs, step_type=step_type, training=self._training)
        outer = [_graph.dimension(self._rows.step_type, axis) for axis in (0, 1)]
        return tf.reshape(values, [*outer, self._horizons.heads] if self._horizons.heads else outer)

    def _outputs_for_all(self) -> tf.Tensor:
        if self._features is not None:
            return self._critic.score(self._features)
        zeros = tf.zeros_like(self._rows.action)
        count = _actions.count(self._action_spec)
        return tf.stack([self._outputs(zeros + action) for action in range(count)], axis=-1)


def lower(horizons: MultiDiscountTargets, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Of two critics' bands, those with the lower sum, in plain units."""
    return horizons.plain(tf.where(horizons.total(first) <= horizons.total(second), first, second))
