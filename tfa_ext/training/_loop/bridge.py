"""A batched Python environment as one op of a graph."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext import _connection, _graph
from tfa_ext._graph import Nest

_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_WIND_DOWN = 2.0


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
        self._abandoned: Any = None

    def batched_spec(self) -> TimeStep:
        return tensor_spec.add_outer_dims_nest(self._spec, [self.batch_size])

    def reset(self) -> TimeStep:
        if self._abandoned is not None:
            _wait_for(self._abandoned)
            self._abandoned = self._error = None
        return tf.nest.pack_sequence_as(self._spec, self._checked(self.env.reset()))

    def step(self, action: Nest) -> TimeStep:
        """Steps the environment, inside a graph."""
        specs = tf.nest.flatten(self._spec)
        fields = _graph.on_host(self._step, tf.nest.flatten(action), [s.dtype for s in specs])
        for field, spec in zip(fields, specs):
            field.set_shape([self.batch_size, *spec.shape])
        return tf.nest.pack_sequence_as(self._spec, fields)

    def call(self, function: Any, *args: Any) -> Any:
        """Calls a `tf.function` that uses `step`. If the environment raised, that comes out.

        Python handles Ctrl-C only on the main thread, and not while that is inside TensorFlow.
        So the graph runs on another. After an interrupt, `reset` must come first.
        """
        # Traced here, where the caller's device scope and summary writer hold.
        eager = tf.config.functions_run_eagerly()
        graph = function if eager else function.get_concrete_function(*args)
        pending = _connection.in_background(lambda: graph(*args))
        try:
            _wait_for(pending)
        except BaseException:
            # The graph ends at its next step. One that hangs is left behind.
            self._abandoned = pending
            _connection.is_done(pending, _SECONDS_TO_WIND_DOWN)
            raise
        error, self._error = self._error, None
        if error is not None:
            raise error
        return pending.result()

    def _step(self, *actions: np.ndarray) -> list[np.ndarray]:
        try:
            if self._abandoned is not None:
                raise InterruptedError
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


def _wait_for(pending: Any) -> None:
    """In short waits, since a signal that reaches another thread does not end one."""
    while not _connection.is_done(pending, _SECONDS_BETWEEN_LOOKS):
        pass
