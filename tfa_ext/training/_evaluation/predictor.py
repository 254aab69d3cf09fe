"""Gives a policy's action for a caller's own arrays, once they have passed training's checks."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _draws, _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import checks
from tfa_ext.policies import _scores
from tfa_ext.policies._wrapping import with_previous_action
from tfa_ext.shapes import _batching
from tfa_ext.shapes._padding import FIRST, MID


class _Asked(NamedTuple):
    """Each has a graph of its own."""

    is_one_row: bool
    is_overruled: bool
    is_drawn: bool
    is_scored: bool


class _Fields:
    """Reads a caller's observations or actions."""

    def __init__(self, spec: Nest, root: str) -> None:
        self.spec, self._root = _graph.plain(spec), root
        self.by_name = dict(zip(_graph.field_names(self.spec, root), tf.nest.flatten(self.spec)))

    def read(self, value: Nest) -> tuple[list[np.ndarray], int | None]:
        """Each leaf as `[B, ...]`, and B if the caller gave a batch."""
        try:
            given = _batching.leaves_for(value, self.spec, exact=False)
        except (ValueError, TypeError, KeyError):
            raise ValueError(
                f"The {self._root} needs the fields {', '.join(self.by_name)}. Give it in the "
                "environment's own form."
            ) from None
        leaves, outers = [], set()
        for leaf, (name, spec) in zip(given, self.by_name.items()):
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
            leaves.append(values if outer else values[None])
        (outer,) = outers
        if outer == (0,):
            raise ValueError(f"The batch of {self._root}s is empty.")
        return leaves, outer[0] if outer else None

    def check_categories(self, leaves: Sequence[np.ndarray], names: Collection[str]) -> None:
        for values, (name, spec) in zip(leaves, self.by_name.items()):
            if name not in names or not isinstance(spec, BoundedTensorSpec):
                continue
            if (outside := (values < spec.minimum) | (values > spec.maximum)).any():
                raise ValueError(
                    f"`{name}` holds {values[outside][0]}, but is read as a category from "
                    f"{spec.minimum} to {spec.maximum}."
                )


class Predictor:
    """`categories` names the fields whose values are lost if they leave their bounds.

    With `compiles`, XLA serves a single row. It would compile anew for each size of a batch.
    """

    def __init__(
        self,
        policy: TFPolicy,
        reads_reward: bool,
        categories: Collection[str],
        compiles: bool = False,
    ) -> None:
        self._policy, self._reads_reward, self._categories = policy, reads_reward, categories
        self._compiles = compiles
        self._observations = _Fields(policy.time_step_spec.observation, "observation")
        self._actions = _Fields(policy.action_spec, "previous_action")
        self._state_spec = _graph.plain(policy.policy_state_spec)
        self._state_specs = tf.nest.flatten(self._state_spec)
        self._graphs: dict[_Asked, Any] = {}
        self._calls = itertools.count()

    def predict(
        self,
        observation: Nest,
        state: Nest,
        reward: Any,
        episode_start: Any,
        previous_action: Nest = None,
        deterministic: bool = True,
        with_scores: bool = False,
    ) -> tuple[Any, ...]:
        leaves, size = self._observations.read(observation)
        self._observations.check_categories(leaves, self._categories)
        rows = size or 1
        starts = _for_each_row("episode_start", state is None or _or_zero(episode_start), rows)
        starts = starts.astype(bool)
        if reward is None and self._reads_reward and not starts.all():
            raise ValueError(
                "This policy reads the reward that came with the observation. Pass it as reward=."
            )
        rewards = _for_each_row("reward", _or_zero(reward), rows).astype(np.float32)
        _check_finite("reward", rewards)
        applied = [] if previous_action is None else self._applied(previous_action, starts)
        step_types = np.where(starts, FIRST, MID).astype(np.int32)
        asked = _Asked(self._compiles and rows == 1, bool(applied), not deterministic, with_scores)
        if asked not in self._graphs:
            self._graphs[asked] = self._traced(asked)
        flat = [np.int64(next(self._calls)), step_types, rewards, *leaves, *applied]
        action, scores, after = self._graphs[asked](
            *map(tf.convert_to_tensor, flat + self._parts(state, rows))
        )
        action, scores = tf.nest.map_structure(
            lambda leaf: leaf.numpy() if size else leaf.numpy()[0], (action, scores)
        )
        return (action, after, scores) if with_scores else (action, after)

    def _applied(self, action: Nest, starts: np.ndarray) -> list[np.ndarray]:
        leaves, size = self._actions.read(action)
        if (size or 1) != len(starts):
            raise ValueError(
                f"previous_action must hold an action for each of {len(starts)} observations, but "
                f"it holds {size or 1}."
            )
        integers = [name for name, spec in self._actions.by_name.items() if spec.dtype.is_integer]
        self._actions.check_categories([leaf[~starts] for leaf in leaves], integers)
        return leaves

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

    def _traced(self, asked: _Asked) -> Any:
        policy = _scores.drawing(self._policy) if asked.is_drawn else self._policy
        policy = _scores.scored(policy) if asked.is_scored else policy
        if asked.is_scored and not policy.info_spec:
            raise ValueError(
                "This policy gives its action directly, with no values or distribution behind it. "
                "Leave with_scores out."
            )
        seed = _graph.pick_seed(None) if asked.is_drawn else 0
        applied_spec = self._actions.spec if asked.is_overruled else ()
        scalars = tf.TensorSpec([], tf.int32), tf.TensorSpec([])
        nest = *scalars, self._observations.spec, applied_spec, self._state_spec

        # Flat arguments bind in a fraction of the time that nests take.
        def act(call: tf.Tensor, *flat: tf.Tensor) -> tuple[Nest, Nest, Nest]:
            step_type, reward, observation, applied, state = tf.nest.pack_sequence_as(nest, flat)
            if asked.is_overruled:
                state = with_previous_action(policy, state, applied)
            time_step = TimeStep(step_type, reward, tf.ones_like(reward), observation)
            with _draws.keyed(_draws.key(seed, call)):
                step = policy.action(time_step, state)
            return _graph.plain((step.action, step.info if asked.is_scored else (), step.state))

        rows = 1 if asked.is_one_row else None
        specs = [tf.TensorSpec([rows, *spec.shape], spec.dtype) for spec in tf.nest.flatten(nest)]
        specs.insert(0, tf.TensorSpec([], tf.int64))
        graph = tf.function(act, specs, autograph=False).get_concrete_function()
        return _compiled_if_possible(graph, specs) if asked.is_one_row else graph


def _compiled_if_possible(graph: Any, specs: Sequence[tf.TensorSpec]) -> Any:
    if _xla.obstacle(graph):
        return graph
    compiled = tf.function(graph, specs, autograph=False, jit_compile=True).get_concrete_function()
    try:
        compiled(*(tf.zeros(spec.shape, spec.dtype) for spec in specs))
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
        # Only compiling shows that a user's layer has an op without a kernel.
        return graph
    return compiled


def _or_zero(value: Any) -> Any:
    return 0 if value is None else value


def _for_each_row(name: str, value: Any, rows: int) -> np.ndarray:
    if np.shape(value) not in ((), (rows,)):
        raise ValueError(f"{name} must be one value or {rows}, not of the shape {np.shape(value)}.")
    return np.full(rows, value)


def _check_finite(name: str, values: np.ndarray) -> None:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"`{name}` holds NaN or infinity, which would stay in the state. Fix it.")
