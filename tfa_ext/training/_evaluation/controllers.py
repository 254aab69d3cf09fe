"""Whatever can be scored: a trained policy, a user's own class, or chance."""

import abc
import contextlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedArraySpec, tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext import environments
from tfa_ext._system import _paths
from tfa_ext._tf import _actions, _draws, _graph, _saved_models
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.environments._wrappers import action_masks, history
from tfa_ext.shapes import _batching
from tfa_ext.shapes._padding import FIRST, LAST
from tfa_ext.training._components import RunComponents
from tfa_ext.training._evaluation.values import Values, values_of
from tfa_ext.training._reading.adapter import Environment, TaskAdapter
from tfa_ext.training._storage import export
from tfa_ext.training.presets import Preset

# Wider bounds than this stand for none.
_UNBOUNDED = 1e30


class Controller(abc.ABC):
    """Its `name` is what the user called it."""

    name: str

    def __str__(self) -> str:
        return self.name

    def values(self) -> Values | None:
        """The returns that it predicts, if it does."""
        return None

    @abc.abstractmethod
    def acting_in(
        self, batch: Batch, action_mask: str
    ) -> contextlib.AbstractContextManager[tuple[Environment, Any]]:
        """Gives the batch as this controller reads it, and a policy for that."""


class Trained(Controller):
    """A run's policy, as a `TFPolicy` or as a loaded export.

    Attributes:
      step: The environment steps that it was trained for, or -1 if its export does not say.
      components: The run's, or `None` for an export.
    """

    def __init__(
        self, name: str, policy: Any, step: int, components: RunComponents | None = None
    ) -> None:
        self.name, self.policy, self.step, self.components = name, policy, step, components

    @classmethod
    def exported(cls, name: str, folder: Path, trust: bool) -> "Trained":
        if trust:
            policy = tf.saved_model.load(str(_paths.literal(folder)))
        else:
            way_out = "If you trust whoever made it, pass trust=True (--trust to a command)."
            policy = _saved_models.load_harmless(folder, way_out)
        if not {"action", "get_initial_state", "get_train_step"} <= vars(policy).keys():
            raise ValueError(f"{folder} holds no policy. Write one with policies.export.")
        return cls(name, policy, int(policy.get_train_step()))

    def __str__(self) -> str:
        return self.name if self.step < 0 else f"{self.name}, with its weights of step {self.step}"

    def values(self) -> Values | None:
        return values_of(self.components) if self.components else None

    def as_export(self) -> Any:
        is_live = isinstance(self.policy, TFPolicy)
        return export.twin(self.policy, self.step) if is_live else self.policy

    @contextlib.contextmanager
    def acting_in(self, batch: Batch, action_mask: str) -> Iterator[tuple[Environment, Any]]:
        """With the mask from `info`, if the policy takes one."""
        if isinstance(self.policy, TFPolicy):
            spec = self.policy.time_step_spec
        else:
            spec = self.policy.action.concrete_functions[0].structured_input_signature[0][0]
        env: Any = batch
        takes_mask = action_masks.FIELD in _graph.field_names(spec.observation)
        if takes_mask and action_masks.FIELD not in _graph.field_names(batch.observation_spec()):
            env = environments.InfoMaskWrapper(batch, "mask" if action_mask == "mask" else None)
        try:
            first = tf.nest.map_structure(tf.convert_to_tensor, env.reset())
            self.policy.action(first, self.policy.get_initial_state(env.batch_size))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The policy cannot read this task's observations, {env.observation_spec()}. "
                f"Use the environment that {self.name} was trained on."
            ) from error
        yield env, self.policy


class Chance(Controller):
    """Draws each legal action equally often, and a float without bounds from a standard normal."""

    name = "random"

    @contextlib.contextmanager
    def acting_in(self, batch: Batch, action_mask: str) -> Iterator[tuple[Environment, Any]]:
        adapter = TaskAdapter(batch, Preset(action_mask=action_mask, embed=False), True)
        yield adapter.bare_env, adapter.on_bare_env(_RandomPolicy(adapter))


class _RandomPolicy(TFPolicy):
    """Stock's cannot mask several integers, overflows without bounds, and follows no key."""

    def __init__(self, adapter: TaskAdapter) -> None:
        spec = tensor_spec.from_spec(adapter.code.spec)
        super().__init__(adapter.time_step_spec, spec, clip=False)
        self._split = adapter.splitter

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        rows = _graph.dimension(time_step.step_type, 0)
        mask = self._split(time_step.observation)[1] if self._split else None

        def drawn(spec: tensor_spec.BoundedTensorSpec) -> tf.Tensor:
            shape = [rows, *spec.shape]
            if spec.dtype.is_integer:
                sizes = _actions.sizes(spec)
                best = _actions.best(_draws.uniform([rows, sum(sizes)]), mask, sizes)
                return tf.cast(tf.reshape(best, shape), spec.dtype)
            spec = tensor_spec.BoundedTensorSpec.from_spec(spec)
            low, high = (np.clip(b, -_UNBOUNDED, _UNBOUNDED) for b in (spec.minimum, spec.maximum))
            uniform = low + (high - low) * _draws.uniform(shape, dtype=spec.dtype)
            normal = tf.clip_by_value(_draws.normal(shape, dtype=spec.dtype), low, high)
            return tf.where(np.maximum(-low, high) < _UNBOUNDED / 2, uniform, normal)

        return PolicyStep(tf.nest.map_structure(drawn, _graph.plain(self.action_spec)), ())


class Rule(Controller):
    """A user's class, which is built anew for each episode and called with each observation."""

    def __init__(self, name: str, build: Callable[[], Any]) -> None:
        try:
            inspect.signature(build).bind()
        except TypeError as error:
            raise ValueError(
                f"{name} must be a class that is built without arguments, and whose instances are "
                f"called with an observation: {error}."
            ) from None
        self.name, self._build = name, build

    @contextlib.contextmanager
    def acting_in(self, batch: Batch, action_mask: str) -> Iterator[tuple[Environment, Any]]:
        policy = _HostPolicy(self.name, self._build, batch)
        try:
            yield batch, policy
        except tf.errors.OpError:
            if policy.error is None:
                raise
            raise policy.error from policy.error.__cause__


class _HostPolicy:
    """Calls one instance for each member from inside the graph. It keeps their first `error`."""

    def __init__(self, name: str, build: Callable[[], Any], batch: Batch) -> None:
        self._name, self._build = name, build
        self._observation_spec = _graph.plain(batch.observation_spec())
        self._spec = tensor_spec.to_nest_array_spec(_graph.plain(batch.action_spec()))
        self._fields = dict(
            zip(_graph.field_names(self._spec, "action"), tf.nest.flatten(self._spec))
        )
        self._idle = tf.nest.flatten(history.no_action(self._spec))
        self._instances: dict[int, Callable[[Any], Any]] = {}
        self.error: BaseException | None = None

    def get_initial_state(self, batch_size: int) -> tuple[()]:
        return ()

    def action(self, time_step: TimeStep, state: tuple[()]) -> PolicyStep:
        inputs = [time_step.step_type, *tf.nest.flatten(_graph.plain(time_step.observation))]
        specs = self._fields.values()
        leaves = tf.nest.flatten(_graph.on_host(self._act, inputs, [s.dtype for s in specs]))
        for leaf, spec in zip(leaves, specs):
            leaf.set_shape([time_step.step_type.shape[0], *spec.shape])
        return PolicyStep(tf.nest.pack_sequence_as(self._spec, leaves), ())

    def _act(self, step_types: np.ndarray, *fields: np.ndarray) -> list[np.ndarray]:
        try:
            rows = []
            for member, step_type in enumerate(step_types):
                if step_type == FIRST:
                    self._instances[member] = self._instance()
                leaves = [field[member].copy() for field in fields]
                seen = tf.nest.pack_sequence_as(self._observation_spec, leaves)
                is_over = step_type == LAST
                rows.append(self._idle if is_over else self._checked(self._instances[member](seen)))
            return [np.stack(column) for column in zip(*rows)]
        except BaseException as error:
            self.error = error
            # TensorFlow logs any other exception as a warning, and keeps only its text.
            raise StopIteration from error

    def _instance(self) -> Callable[[Any], Any]:
        if not callable(instance := self._build()):
            raise ValueError(f"{self._name} needs a method __call__(self, observation).")
        return instance

    def _checked(self, action: Any) -> list[np.ndarray]:
        try:
            given = _batching.leaves_for(action, self._spec, exact=True)
            leaves = [
                np.asarray(leaf, float).reshape(spec.shape)
                for leaf, spec in zip(given, self._fields.values())
            ]
        except (ValueError, TypeError, KeyError):
            leaves = []
        if not (leaves and all(map(_fits, leaves, self._fields.values()))):
            raise ValueError(
                f"{self._name} gave the action {action!r}, but the task takes {self._spec}."
            )
        return [_inside(leaf, spec) for leaf, spec in zip(leaves, self._fields.values())]


def _fits(values: np.ndarray, spec: Any) -> bool:
    """A float may lie outside its bounds, and is then clipped as a policy's is."""
    is_float = np.dtype(spec.dtype).kind == "f"
    return np.isfinite(values).all() and (is_float or (_inside(values, spec) == values).all())


def _inside(values: np.ndarray, spec: Any) -> np.ndarray:
    if isinstance(spec, BoundedArraySpec):
        values = np.clip(values, spec.minimum, spec.maximum)
    return np.asarray(values, spec.dtype)
