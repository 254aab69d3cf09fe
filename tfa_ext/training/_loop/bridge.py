"""An environment as a part of a graph, be it written in Python or in TensorFlow."""

import abc
import functools
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext._system import _threads
from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._wrappers.unwrapping import batch_inside

_Result = TypeVar("_Result")
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_TO_WIND_DOWN = 2.0


def bridge_to(env: PyEnvironment | TFEnvironment) -> "Bridge":
    if isinstance(env, TFEnvironment):
        return _TensorBridge(env)
    if not isinstance(env, PyEnvironment) or not env.batched:
        raise ValueError(
            "The environment must be a batched PyEnvironment or a TFEnvironment. Use "
            "`environments.load`, or `BatchedPyEnvironment([env])`."
        )
    return _PythonBridge(env)


class Bridge(abc.ABC):
    is_interruptible: bool
    seconds = 0.0
    """The time that Python has spent in steps."""

    def __init__(self, env: PyEnvironment | TFEnvironment) -> None:
        self.env = env
        self.batch = batch_inside(env)
        self.batch_size: int = env.batch_size
        self._spec = _graph.plain(tensor_spec.from_spec(env.time_step_spec()))
        self._names = _graph.field_names(self._spec)

    def batched_spec(self) -> TimeStep:
        return tensor_spec.add_outer_dims_nest(self._spec, [self.batch_size])

    @abc.abstractmethod
    def reset(self) -> TimeStep:
        """Resets the environment from Python, and gives tensors."""

    @abc.abstractmethod
    def step(self, action: Nest) -> TimeStep:
        """Steps the environment, inside a graph."""

    @abc.abstractmethod
    def step_if(self, wanted: tf.Tensor, action: Nest, latest: TimeStep) -> TimeStep:
        """Steps it, or gives the `latest` time step again."""

    @property
    def steps_elsewhere(self) -> bool:
        return bool(self.batch and self.batch.team and self.batch.team.steps_elsewhere)

    def step_beside(self, action: Nest, work: Callable[[], _Result]) -> tuple[TimeStep, _Result]:
        """For one that `steps_elsewhere`: does `work` in the meantime."""
        raise NotImplementedError

    @abc.abstractmethod
    def fault(self, time_step: TimeStep) -> tf.Tensor | None:
        """What `raise_for` takes: 0, the first field that is not finite, counted from 1, or -1 for
        a fault that the batch has kept. `None` if `step` raises."""

    @abc.abstractmethod
    def obstacle(self, action_spec: Nest, beside: Any) -> str | None:
        """Why a step cannot be compiled together with a concrete function, or `None`."""

    @abc.abstractmethod
    def call(self, function: Any, *args: Any) -> Any:
        """Calls a `tf.function` that steps. If the environment raised, that comes out."""

    def raise_for(self, fault: int) -> None:
        if self.batch:
            self.batch.raise_for_fault()
        if fault > 0:
            _refuse(self._names[fault - 1])

    def _shaped(self, fields: list[tf.Tensor]) -> TimeStep:
        shapes = [spec.shape for spec in tf.nest.flatten(self.batched_spec())]
        for field, shape in zip(fields, shapes, strict=True):
            field.set_shape(shape)
        return tf.nest.pack_sequence_as(self._spec, fields)


class _TensorBridge(Bridge):
    is_interruptible = False

    def reset(self) -> TimeStep:
        time_step = self._as_specified(self.env.reset())
        self.raise_for(int(self.fault(time_step)))
        return time_step

    def step(self, action: Nest) -> TimeStep:
        return self._as_specified(self.env.step(action))

    def step_if(self, wanted: tf.Tensor, action: Nest, latest: TimeStep) -> TimeStep:
        return _xla.once(wanted, lambda: self.step(action), latest)

    def fault(self, time_step: TimeStep) -> tf.Tensor:
        fault = -tf.cast(self.batch.has_fault() if self.batch else False, tf.int64)
        for number, field in reversed(list(enumerate(tf.nest.flatten(time_step), 1))):
            if field.dtype.is_floating:
                is_finite = tf.reduce_all(tf.math.is_finite(field))
                fault = tf.where(is_finite, fault, tf.constant(number, tf.int64))
        return fault

    def obstacle(self, action_spec: Nest, beside: Any) -> str | None:
        step = _graph.compiled(self.step).get_concrete_function(action_spec)
        return (
            "lives on another device" if _xla.spans_devices(step, beside) else _xla.obstacle(step)
        )

    def call(self, function: Any, *args: Any) -> Any:
        return function(*args)

    def _as_specified(self, time_step: TimeStep) -> TimeStep:
        fields = list(map(tf.convert_to_tensor, tf.nest.flatten(time_step)))
        for name, field, spec in zip(self._names, fields, tf.nest.flatten(self.batched_spec())):
            if not spec.is_compatible_with(field):
                raise ValueError(
                    f"The environment gave `{name}` as {field.dtype.name} {field.shape}, but its "
                    f"spec and batch size ask for {spec.dtype.name} {spec.shape}. Make them agree."
                )
        return self._shaped(fields)


class _PythonBridge(Bridge):
    """One op steps the whole batch, and errors stay intact."""

    is_interruptible = True

    def __init__(self, env: PyEnvironment) -> None:
        super().__init__(env)
        self._dtypes = [spec.dtype.as_numpy_dtype for spec in tf.nest.flatten(self._spec)]
        self._action_spec = env.action_spec()
        self._nested_action = tf.nest.is_nested(self._action_spec)
        self._latest: list[np.ndarray] = []
        self._error: BaseException | None = None
        self._abandoned: Any = None
        self._stepping: Any = None

    def reset(self) -> TimeStep:
        if self._abandoned is not None:
            _wait_for(self._abandoned)
            self._abandoned = self._error = None
        if self._stepping is not None:
            # An update failed beside it.
            _wait_for(self._stepping)
            self._stepping = self._error = None
        fields = self._checked(self.env.reset())
        return tf.nest.pack_sequence_as(self._spec, list(map(tf.constant, fields)))

    def step(self, action: Nest) -> TimeStep:
        return self._shaped(_graph.on_host(self._step, tf.nest.flatten(action), self._dtypes))

    def step_if(self, wanted: tf.Tensor, action: Nest, latest: TimeStep) -> TimeStep:
        # Decided on the host, since a branch would cost the executor more than that.
        arguments = [wanted, *tf.nest.flatten(action)]
        return self._shaped(_graph.on_host(self._step_if, arguments, self._dtypes))

    def step_beside(self, action: Nest, work: Callable[[], _Result]) -> tuple[TimeStep, _Result]:
        begun = _graph.on_host(self._begin, tf.nest.flatten(action), [np.bool_])
        with tf.control_dependencies(begun):
            done = work()
        with tf.control_dependencies(tf.nest.flatten(done)):
            return self._shaped(_graph.on_host(self._finish, begun, self._dtypes)), done

    def fault(self, time_step: TimeStep) -> None:
        return None

    def obstacle(self, action_spec: Nest, beside: Any) -> str:
        return "is written in Python"

    def call(self, function: Any, *args: Any) -> Any:
        """Python handles Ctrl-C only on the main thread, and not while that is inside TensorFlow.

        So the graph runs on another. After an interrupt, `reset` must come first.
        """
        # Traced here, where the caller's device scope and summary writer hold.
        eager = tf.config.functions_run_eagerly()
        graph = function if eager else function.get_concrete_function(*args)
        device = _graph.current_device()

        def call_there() -> Any:
            with tf.device(device):
                return graph(*args)

        pending = _threads.in_background(call_there)
        try:
            _wait_for(pending)
        except BaseException:
            # The graph ends at its next step. One that hangs is left behind.
            self._abandoned = pending
            _threads.is_done(pending, _SECONDS_TO_WIND_DOWN)
            raise
        error, self._error = self._error, None
        if error is not None:
            raise error
        return pending.result()

    def _begin(self, *actions: np.ndarray) -> list[np.ndarray]:
        self._stepping = _threads.in_background(
            functools.partial(self._step, *map(np.array, actions))
        )
        return [np.array(True)]

    def _finish(self, _: np.ndarray) -> list[np.ndarray]:
        stepping, self._stepping = self._stepping, None
        return stepping.result()

    def _step_if(self, wanted: np.ndarray, *actions: np.ndarray) -> list[np.ndarray]:
        return self._step(*actions) if wanted else self._latest

    def _step(self, *actions: np.ndarray) -> list[np.ndarray]:
        try:
            if self._abandoned is not None:
                raise InterruptedError
            action = actions[0]
            if self._nested_action:
                action = tf.nest.pack_sequence_as(self._action_spec, actions)
            started = time.perf_counter()
            time_step = self.env.step(action)
            self.seconds += time.perf_counter() - started
            return self._checked(time_step)
        except BaseException as error:
            self._error = error
            # TensorFlow logs any other exception as a warning, with its traceback.
            raise StopIteration from error

    def _checked(self, time_step: TimeStep) -> list[np.ndarray]:
        # TensorFlow reads these arrays in place, so the environment must not reuse them.
        fields = list(map(np.array, tf.nest.flatten(time_step), self._dtypes))
        for name, field in zip(self._names, fields):
            if field.dtype.kind == "f" and not np.isfinite(field).all():
                _refuse(name)
        self._latest = fields
        return fields


def _refuse(name: str) -> NoReturn:
    raise FloatingPointError(
        f"The environment returned NaN or infinity in `{name}`. Fix the environment; "
        "no such row was stored."
    )


def _wait_for(pending: Any) -> None:
    """In short waits, since a signal that reaches another thread does not end one."""
    while not _threads.is_done(pending, _SECONDS_BETWEEN_LOOKS):
        pass
