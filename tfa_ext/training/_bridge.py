"""A batched Python environment as one op of a graph."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext import _graph
from tfa_ext._graph import Nest


class EnvironmentBridge:
    """Steps the environment from inside a graph, and keeps its errors intact."""

    def __init__(self, env: PyEnvironment) -> None:
        if not isinstance(env, PyEnvironment) or not env.batched:
            raise ValueError(
                "The environment must be a batched PyEnvironment. Use `environments.load`, or "
                "`BatchedPyEnvironment([env])`."
            )
        self.env = env
        self.batch_size: int = env.batch_size
        self._spec = tensor_spec.from_spec(env.time_step_spec())
        self._names = _graph.field_names(self._spec)
        self._dtypes = [spec.dtype.as_numpy_dtype for spec in tf.nest.flatten(self._spec)]
        self._action_spec = env.action_spec()
        self._nested_action = tf.nest.is_nested(self._action_spec)
        self._error: BaseException | None = None

    def batched_spec(self) -> TimeStep:
        return tensor_spec.add_outer_dims_nest(self._spec, [self.batch_size])

    def reset(self) -> TimeStep:
        return tf.nest.pack_sequence_as(self._spec, self._checked(self.env.reset()))

    def step(self, action: Nest) -> TimeStep:
        """Steps the environment, inside a graph."""
        specs = tf.nest.flatten(self._spec)
        fields = tf.numpy_function(self._step, tf.nest.flatten(action), [s.dtype for s in specs])
        for field, spec in zip(fields, specs):
            field.set_shape([self.batch_size, *spec.shape])
        return tf.nest.pack_sequence_as(self._spec, fields)

    def call(self, function: Any, *args: Any) -> Any:
        """Calls a graph that uses `step`. If the environment raised, that error comes out."""
        try:
            return function(*args)
        except tf.errors.OpError:
            error, self._error = self._error, None
            if error is None:
                raise
        raise error

    def _step(self, *actions: np.ndarray) -> list[np.ndarray]:
        try:
            action = actions[0]
            if self._nested_action:
                action = tf.nest.pack_sequence_as(self._action_spec, actions)
            return self._checked(self.env.step(action))
        except BaseException as error:
            self._error = error
            # TensorFlow logs any other exception as a warning, with its traceback.
            raise StopIteration from error

    def _checked(self, time_step: TimeStep) -> list[np.ndarray]:
        # TensorFlow reads these arrays in place, so the environment must not reuse them.
        fields = list(map(np.array, tf.nest.flatten(time_step), self._dtypes))
        for name, field in zip(self._names, fields):
            if field.dtype.kind == "f" and not np.isfinite(field).all():
                raise FloatingPointError(
                    f"The environment returned NaN or infinity in `{name}`. Fix the environment; "
                    "no such row was stored."
                )
        return fields
