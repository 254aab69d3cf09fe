"""Runs a critic's memory once over a window, and then scores any actions against it."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.networks import Network
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.agents._common.horizons import Horizons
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


class Scorer:
    """Scores actions for `[B, L]` rows, as `[K, B, L]` in the units that the critic learns in."""

    def __init__(
        self, outputs: Callable[[Any], tf.Tensor], spec: types.TensorSpec, horizons: Horizons
    ) -> None:
        """`outputs` gives the critic's for the rows' actions, or for `None` those of all."""
        self._outputs, self._spec, self._horizons = outputs, spec, horizons
        self.all = horizons.by_discount(outputs(None), True) if spec.dtype.is_integer else None

    def score(self, actions: tf.Tensor) -> tf.Tensor:
        if self.all is None:
            return self._horizons.by_discount(self._outputs(actions), by_action=False)
        chosen = _actions.indices(actions, self._spec, _graph.dimensions(actions)[:2])
        return _actions.select(self.all, chosen, _actions.sizes(self._spec))


def unrolled(
    critic: Network, window: LossWindow, splitter: Splitter | None, spec: Any, training: bool
) -> Callable[[Any], tf.Tensor]:
    """A `Scorer`'s `outputs`, for a `RecurrentCriticNetwork` or a feed-forward critic."""

    def seen(rows: Trajectory) -> Nest:
        return splitter(rows.observation)[0] if splitter else rows.observation

    rows = window.rows
    if isinstance(critic, RecurrentCriticNetwork):
        state = window.warm_up(
            lambda rows, cold: critic.features(seen(rows), rows.step_type, cold)[1],
            critic.get_initial_state(tf.shape(window.valid)[0]),
        )
        features, _ = critic.features(seen(rows), rows.step_type, state, training)
        return functools.partial(critic.score, features)

    def outputs(actions: tf.Tensor | None) -> tf.Tensor:
        if actions is None:
            zeros = tf.zeros_like(rows.action)
            return tf.stack([outputs(zeros + each) for each in range(_actions.count(spec))], -1)
        inputs = tf.nest.map_structure(
            lambda field: tf.reshape(field, [-1, *field.shape[2:]]), (seen(rows), actions)
        )
        values, _ = critic(inputs, step_type=tf.reshape(rows.step_type, [-1]), training=training)
        heads = [values.shape[1]] if values.shape.rank > 1 and values.shape[1] > 1 else []
        return tf.reshape(values, [*_graph.dimensions(rows.step_type), *heads])

    return outputs
