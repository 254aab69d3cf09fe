"""Gives a policy's action for a caller's own arrays, once they have passed training's checks."""

from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import checks
from tfa_ext.shapes import _batching
from tfa_ext.shapes._padding import FIRST, MID


class Predictor:
    """`categories` names the fields whose values are lost if they leave their bounds."""

    def __init__(self, policy: TFPolicy, reads_reward: bool, categories: Collection[str]) -> None:
        self._policy, self._reads_reward, self._categories = policy, reads_reward, categories
        self._spec = _graph.plain(policy.time_step_spec.observation)
        self._fields = dict(
            zip(_graph.field_names(self._spec, "observation"), tf.nest.flatten(self._spec))
        )
        self._state_spec = _graph.plain(policy.policy_state_spec)
        self._state_specs = tf.nest.flatten(self._state_spec)
        self._graph: Any = None

    def predict(
        self, observation: Nest, state: Nest, reward: Any, episode_start: Any
    ) -> tuple[Nest, Nest]:
        leaves, size = self._leaves(observation)
        rows = size or 1
        starts = _for_each_row("episode_start", state is None or _or_zero(episode_start), rows)
        starts = starts.astype(bool)
        if reward is None and self._reads_reward and not starts.all():
            raise ValueError(
                "This policy reads the reward that came with the observation. Pass it as reward=."
            )
        rewards = _for_each_row("reward", _or_zero(reward), rows).astype(np.float32)
        _check_finite("reward", rewards)
        step_types = np.where(starts, FIRST, MID).astype(np.int32)
        action, after = self._act(step_types, rewards, *leaves, *self._parts(state, rows))
        return tf.nest.map_structure(lambda a: a.numpy() if size else a.numpy()[0], action), after

    def _leaves(self, observation: Nest) -> tuple[list[np.ndarray], int | None]:
        """Each as `[B, ...]`, and B if the caller gave a batch."""
        try:
            given = _batching.leaves_for(observation, self._spec, exact=False)
        except (ValueError, TypeError, KeyError):
            raise ValueError(
                f"An observation needs the fields {', '.join(self._fields)}. Give it as the "
                "environment does."
            ) from None
        leaves, outers = [], set()
        for leaf, (name, spec) in zip(given, self._fields.items()):
            values = checks.as_declared(leaf, np.dtype(spec.dtype.as_numpy_dtype), name)
            shape = tuple(spec.shape)
            outer = values.shape[: values.ndim - len(shape)]
            outers.add(outer)
            if values.shape[len(outer) :] != shape or len(outer) > 1 or len(outers) > 1:
                raise ValueError(
                    f"`{name}` has the shape {values.shape}. It must be {shape}, or that after one "
                    "batch dimension which all fields share."
                )
            _check_finite(name, values)
            if name in self._categories and isinstance(spec, tensor_spec.BoundedTensorSpec):
                _check_bounds(name, values, spec)
            leaves.append(values if outer else values[None])
        (outer,) = outers
        if outer == (0,):
            raise ValueError("The batch of observations is empty.")
        return leaves, outer[0] if outer else None

    def _parts(self, state: Nest, rows: int) -> list[Any]:
        if state is None:
            return tf.nest.flatten(self._policy.get_initial_state(rows))
        parts = tf.nest.flatten(state)
        found = [tuple(np.shape(part) if not tf.is_tensor(part) else part.shape) for part in parts]
        if found != (wanted := [(rows, *spec.shape) for spec in self._state_specs]):
            raise ValueError(
                f"The state has the shapes {found}, but a batch of {rows} needs {wanted}. Pass "
                "what predict last returned for these rows, or None."
            )
        return parts

    def _act(self, *flat: Any) -> tuple[Nest, Nest]:
        if self._graph is None:
            specs = [tf.TensorSpec([], tf.int32), tf.TensorSpec([]), *self._fields.values()]
            specs = [tf.TensorSpec([None, *s.shape], s.dtype) for s in specs + self._state_specs]
            # Flat arguments bind in a fraction of the time that nests take.
            self._graph = tf.function(self._flat, specs, autograph=False).get_concrete_function()
        return self._graph(*map(tf.convert_to_tensor, flat))

    def _flat(self, step_type: tf.Tensor, reward: tf.Tensor, *rest: tf.Tensor) -> tuple[Nest, Nest]:
        count = len(self._fields)
        observation = tf.nest.pack_sequence_as(self._spec, rest[:count])
        step = self._policy.action(
            TimeStep(step_type, reward, tf.ones_like(reward), observation),
            tf.nest.pack_sequence_as(self._state_spec, rest[count:]),
        )
        return _graph.plain(step.action), _graph.plain(step.state)


def _or_zero(value: Any) -> Any:
    return 0 if value is None else value


def _for_each_row(name: str, value: Any, rows: int) -> np.ndarray:
    if np.shape(value) not in ((), (rows,)):
        raise ValueError(f"{name} must be one value or {rows}, not of the shape {np.shape(value)}.")
    return np.full(rows, value)


def _check_finite(name: str, values: np.ndarray) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"`{name}` holds NaN or infinity, which would stay in the state. Fix it.")


def _check_bounds(name: str, values: np.ndarray, spec: tensor_spec.BoundedTensorSpec) -> None:
    if (outside := (values < spec.minimum) | (values > spec.maximum)).any():
        raise ValueError(
            f"`{name}` holds {values[outside][0]}, but is read as a category from {spec.minimum} "
            f"to {spec.maximum}."
        )
