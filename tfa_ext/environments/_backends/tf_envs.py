"""Environments written in TensorFlow as a batch: any size, seeds, and checks inside the graph."""

import contextlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import checks
from tfa_ext.environments._backends.batch import Batch, task_of
from tfa_ext.environments._backends.validator import StepValidator
from tfa_ext.shapes._padding import FIRST, LAST

# Each copy adds its own ops to the graph.
_MOST_COPIES = 64


def with_batch_size(make: Callable[..., Any], size: int) -> Callable[..., Any]:
    """Gives the size to a `TFEnvironment` class that takes one."""
    kind = getattr(make, "func", make)
    is_class = inspect.isclass(kind) and issubclass(kind, TFEnvironment)
    if not is_class or "batch_size" not in inspect.signature(kind.__init__).parameters:
        return make
    return lambda **options: make(**{"batch_size": size, **options})


class TensorBatch(Batch, TFEnvironment):
    """Nothing can raise inside a graph. So the first step that breaks the contract is kept."""

    def __init__(self, spec: TimeStep, action_spec: Nest, size: int, said: set[str]) -> None:
        super().__init__(spec, action_spec, size)
        self.validator = StepValidator(tensor_spec.to_nest_array_spec(spec.observation), said)
        # All int64, since TensorFlow keeps int32 variables on the host.
        self._kind = _graph.local_variable("kind", np.full(size, LAST), tf.int64)
        self._has_fault = _graph.local_variable("has_fault", False, tf.bool)
        self._evidence = [
            _graph.local_variable("evidence", np.zeros([size, *leaf.shape]), tf.float64)
            for leaf in (spec.step_type, *self._checked_fields(spec))
        ]

    def has_fault(self) -> tf.Tensor:
        return self._has_fault.read_value()

    def raise_for_fault(self) -> None:
        if not self._has_fault.numpy():
            return
        self._has_fault.assign(False)
        before, after, discount, *fields = (variable.numpy() for variable in self._evidence)
        for pair in zip(before[wrong := _is_out_of_order(before, after)], after[wrong]):
            checks.refuse_order(*map(int, pair))
        self.validator.refuse_categories(fields, discount)

    def _checked(self, step: TimeStep, is_reset: bool = False) -> TimeStep:
        before = tf.fill([self.batch_size], np.int64(LAST)) if is_reset else self._kind.read_value()
        after = self._kind.assign(tf.cast(step.step_type, tf.int64))
        wrong = tf.reduce_any(_is_out_of_order(before, after)) | self.validator.refusals(step)

        def keep() -> tf.Tensor:
            for variable, value in zip(self._evidence, (before, *self._checked_fields(step))):
                variable.assign(tf.cast(value, tf.float64), read_value=False)
            return self._has_fault.assign(True)

        _xla.once(wrong & ~self._has_fault, keep, False)
        return step

    def _checked_fields(self, step: TimeStep) -> list[Any]:
        integers = [leaf for leaf in tf.nest.flatten(step.observation) if leaf.dtype.is_integer]
        return [step.step_type, step.discount, *integers]


def _is_out_of_order(before: Any, after: Any) -> Any:
    return ((before >= LAST) & (after > FIRST)) | ((before <= FIRST) & (after <= FIRST))


class Copies(TensorBatch):
    """As many of a user's `TFEnvironment` as it takes to fill a batch."""

    def __init__(
        self, first: Any, make: Callable[[], Any], size: int, seed: int | None, said: set[str]
    ) -> None:
        super().__init__(first.time_step_spec(), first.action_spec(), size, said)
        count = math.ceil(size / first.batch_size)
        if count > _MOST_COPIES:
            raise ValueError(
                f"num_envs={size} would take {count} copies of {type(first).__name__}, and "
                f"{_MOST_COPIES} are the most. Give it a larger batch, or lower num_envs."
            )
        self._envs = [first, *(make() for _ in range(count - 1))]
        if len(set(map(id, self._envs))) < count:
            raise ValueError("The function returned the same environment twice. Build a new one.")
        self.task = task_of(first)
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        for index, env in enumerate(self._envs):
            if seed is not None and hasattr(env, "seed"):
                with contextlib.suppress(NotImplementedError):
                    env.seed(seed + index * env.batch_size)

    def render(self) -> Any:
        return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs:
            getattr(env, "close", lambda: None)()

    def _current_time_step(self) -> TimeStep:
        return self._joined([env.current_time_step() for env in self._envs])

    def _reset(self) -> TimeStep:
        return self._checked(self._joined([env.reset() for env in self._envs]), is_reset=True)

    def _step(self, action: Nest) -> TimeStep:
        def share(index: int, width: int) -> Nest:
            # Spare members repeat the last action.
            rows = tf.minimum(index * width + tf.range(width), self.batch_size - 1)
            return tf.nest.map_structure(lambda part: tf.gather(part, rows), action)

        steps = [env.step(share(at, env.batch_size)) for at, env in enumerate(self._envs)]
        return self._checked(self._joined(steps))

    def _joined(self, time_steps: list[TimeStep]) -> TimeStep:
        step = tf.nest.map_structure(lambda *p: tf.concat(p, 0)[: self.batch_size], *time_steps)
        spec = self.time_step_spec()
        for name, field, declared in zip(
            _graph.field_names(spec), *map(tf.nest.flatten, (step, spec))
        ):
            if not field.shape[1:].is_compatible_with(declared.shape):
                checks.check_shape(tuple(field.shape[1:]), tuple(declared.shape), name)
        return step
