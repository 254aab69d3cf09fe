"""What lies behind a greedy policy's action: an actor's distribution, or a network's values."""

import abc
import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions.utils import SquashToSpecNormal
from tf_agents.policies import GreedyPolicy, TFPolicy, categorical_q_policy, q_policy
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext._tf import _actions, _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.policies._q import QPolicy
from tfa_ext.policies._wrapping import with_core

# A normal's draws lie within this many deviations of its mean nine times in ten.
_NINE_IN_TEN = 1.6449
_STOCK_Q = q_policy.QPolicy, categorical_q_policy.CategoricalQPolicy


def drawing(policy: TFPolicy) -> TFPolicy:
    """Draws from the distribution that the actor has learned. Without one, it acts as `policy`."""
    return with_core(policy, lambda core: _Drawing(core) if _has_actor(core) else core)


def scored(policy: TFPolicy) -> TFPolicy:
    """Acts as `policy`, which may be `drawing`, and its info is a dict of `[B, n]` scores.

    Q-learning has `values`, an actor's integers `probabilities`, and its floats `low` and `high`.
    """

    def change(core: TFPolicy) -> TFPolicy:
        greedy = core.inner if isinstance(core, _Drawing) else core
        return _WithValues(core) if _has_values(greedy) else _WithSpread(core, greedy)

    return with_core(policy, change)


def _has_values(core: TFPolicy) -> bool:
    is_stock = isinstance(core, GreedyPolicy) and isinstance(core.wrapped_policy, _STOCK_Q)
    return is_stock or isinstance(core, QPolicy)


def _has_actor(core: TFPolicy) -> bool:
    return isinstance(core, GreedyPolicy) and not _has_values(core)


class _Beside(TFPolicy):
    """Has the specs and the state of `inner`."""

    def __init__(self, inner: TFPolicy, info_spec: Nest = (), clip: bool = False) -> None:
        specs = inner.time_step_spec, inner.action_spec, inner.policy_state_spec, info_spec
        super().__init__(*specs, clip=clip, automatic_state_reset=False)
        self.inner = inner

    def _get_initial_state(self, batch_size: types.Int | None) -> Nest:
        return self.inner.get_initial_state(batch_size)


class _Drawing(_Beside):
    def __init__(self, greedy: TFPolicy) -> None:
        super().__init__(greedy, clip=True)

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        step = self.inner.wrapped_policy.distribution(time_step, policy_state)
        draws = [
            tf.cast(_draws.sample(part, seed), spec.dtype)
            for part, spec in zip(tf.nest.flatten(step.action), tf.nest.flatten(self.action_spec))
        ]
        return PolicyStep(tf.nest.pack_sequence_as(self.action_spec, draws), step.state, ())


class _Scored(_Beside):
    def __init__(self, inner: TFPolicy, widths: dict[str, int]) -> None:
        super().__init__(inner, {name: tf.TensorSpec([n]) for name, n in widths.items() if n})

    @abc.abstractmethod
    def _scores(self, time_step: TimeStep, state: Nest) -> dict[str, tf.Tensor]: ...

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        step = self.inner.action(time_step, policy_state, seed)
        return step._replace(info=self._scores(time_step, policy_state))


class _WithValues(_Scored):
    def __init__(self, greedy: TFPolicy) -> None:
        super().__init__(greedy, {"values": _actions.count(greedy.action_spec)})

    def _scores(self, time_step: TimeStep, state: Nest) -> dict[str, tf.Tensor]:
        greedy = self.inner
        if isinstance(greedy, QPolicy):
            values, mask, _ = greedy._values(time_step, state)
            mask = True if mask is None else mask
        else:
            # Stock's logits are the values, with the lowest float for what is masked.
            values = greedy.wrapped_policy.distribution(time_step, state).action.logits
            mask = values > values.dtype.min
        values = tf.where(tf.cast(mask, tf.bool), tf.cast(values, tf.float32), -np.inf)
        return {"values": tf.reshape(values, [-1, *self.info_spec["values"].shape])}


class _WithSpread(_Scored):
    """It has no scores for a policy without an actor's distribution."""

    def __init__(self, inner: TFPolicy, greedy: TFPolicy) -> None:
        specs = tf.nest.flatten(greedy.action_spec) if _has_actor(greedy) else []
        choices = sum(_actions.count(spec) for spec in specs if spec.dtype.is_integer)
        floats = sum(math.prod(spec.shape) for spec in specs if spec.dtype.is_floating)
        super().__init__(inner, {"probabilities": choices, "low": floats, "high": floats})
        self._greedy = greedy

    def _scores(self, time_step: TimeStep, state: Nest) -> dict[str, tf.Tensor]:
        if not self.info_spec:
            return {}
        parts = self._greedy.wrapped_policy.distribution(time_step, state).action
        rows = _graph.dimension(time_step.step_type, 0)
        columns: dict[str, list[tf.Tensor]] = {name: [] for name in self.info_spec}
        for part, spec in zip(tf.nest.flatten(parts), tf.nest.flatten(self.action_spec)):
            if spec.dtype.is_integer:
                found = {"probabilities": _probabilities(part, spec)}
            else:
                found = {"low": _edge(part, spec, -1), "high": _edge(part, spec, 1)}
            for name, scores in found.items():
                columns[name].append(tf.cast(tf.reshape(scores, [rows, -1]), tf.float32))
        return {name: tf.concat(column, 1) for name, column in columns.items()}


def _probabilities(distribution: Any, spec: types.BoundedTensorSpec) -> tf.Tensor:
    """Of each integer's values, side by side."""
    if isinstance(distribution, tfp.distributions.Independent):
        distribution = distribution.distribution
    sizes = np.array(_actions.sizes(spec))
    exists = np.arange(sizes.max()) < sizes[:, None]
    padded = tf.reshape(distribution.probs_parameter(), [-1, exists.size])
    return tf.gather(padded, np.flatnonzero(exists), axis=1)


def _edge(distribution: Any, spec: types.BoundedTensorSpec, side: int) -> tf.Tensor:
    is_squashed = isinstance(distribution, SquashToSpecNormal)
    normal = distribution.input_distribution if is_squashed else distribution
    edge = normal.mean() + side * _NINE_IN_TEN * normal.stddev()
    if is_squashed:
        edge = distribution.action_means + distribution.action_magnitudes * tf.tanh(edge)
    return tf.clip_by_value(edge, spec.minimum, spec.maximum)
