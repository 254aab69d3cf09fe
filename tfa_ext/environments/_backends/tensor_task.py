"""The base of a task that is written in TensorFlow, and the environment that runs one."""

import abc
import secrets
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep, time_step_spec

from tfa_ext._tf import _draws, _graph
from tfa_ext._tf._draws import Draws
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends.batch import task_of
from tfa_ext.environments._backends.tf_envs import TensorBatch
from tfa_ext.shapes._batching import leaves_for
from tfa_ext.shapes._padding import FIRST, LAST, MID

_NOT_ENDED = -1


class TensorTask(abc.ABC):
    """A task's rules as pure functions of a batch, so that XLA compiles them with the agent.

    `load` makes a `TFEnvironment` of it, which holds the state, resets, seeds and keeps the time
    limit. The state is any nest of `[B, ...]` tensors whose shapes never change.

    Attributes:
      observation_spec: The nest of specs of one environment's observation.
      action_spec: The same for its action.
      max_episode_steps: The time limit, or `None`.
    """

    observation_spec: Nest
    action_spec: Nest
    max_episode_steps: int | None = None

    @abc.abstractmethod
    def start(self, random: Draws) -> Nest:
        """Begins an episode in every environment.

        Args:
          random: The source of all chance, since XLA ignores the seeds of `tf.random`.

        Returns:
          The state. A part that is the same for all may be a scalar.
        """

    @abc.abstractmethod
    def advance(self, state: Nest, action: Nest, random: Draws) -> tuple[Nest, Any, Any]:
        """Takes a step. It is also called after an episode's end, and that result is dropped.

        Args:
          state: From before the step.
          action: `[B, ...]`.
          random: As for `start`.

        Returns:
          The next state, the reward and whether the episode has truly ended. The last two are
          `[B]`, or scalars.
        """

    def observe(self, state: Nest) -> Nest:
        """Shows a state to the agent.

        Args:
          state: As `start` or `advance` gave it.

        Returns:
          The observation, `[B, ...]`. By default, the state itself.
        """
        return state

    def succeeded(self, state: Nest) -> tf.Tensor | None:
        """Judges an episode, for an evaluation's `success_rate`.

        Args:
          state: The episode's last.

        Returns:
          Bool `[B]` or, by default, `None` for a task that has no success.
        """
        return None


class TaskBatch(TensorBatch):
    """Steps a `TensorTask` by TF-Agents' rule: a LAST step, then a reset."""

    def __init__(
        self, rules: TensorTask, size: int, seed: int | None, limit: int | None, said: set[str]
    ) -> None:
        for name in ("observation_spec", "action_spec"):
            if callable(getattr(rules, name, len)):
                raise TypeError(f"{type(rules).__name__} needs the attribute {name}, a spec.")
        spec = time_step_spec(tensor_spec.from_spec(rules.observation_spec))
        super().__init__(spec, tensor_spec.from_spec(rules.action_spec), size, said)
        self.task = task_of(rules)
        self._rules, self.time_limit = rules, limit or rules.max_episode_steps
        self._key = _graph.local_variable("key", np.zeros(size), tf.uint64)
        self.seed(secrets.randbits(62) if seed is None else seed)
        start = self._start(Draws(self._key))
        self._judges = rules.succeeded(start) is not None
        self._state = tf.nest.map_structure(_variable, start)
        self._age, self._first_success = (
            _variable(tf.fill([size], np.int64(value))) for value in (0, _NOT_ENDED)
        )
        self._reward, self._discount = _variable(tf.zeros(size)), _variable(tf.ones(size))
        self._was_reset = False

    def seed(self, seed: int | None) -> None:
        """Seeds environment `i` with `seed + i`."""
        if seed is not None:
            self._key.assign(_draws.key(int(seed) + np.arange(self.batch_size, dtype=np.int64)))

    def first_successes(self) -> list[bool | None]:
        return [None if flag == _NOT_ENDED else bool(flag) for flag in self._first_success.numpy()]

    def close(self) -> None:
        pass

    @_graph.no_autograph
    def _current_time_step(self) -> TimeStep:
        if not self._was_reset:
            with tf.init_scope():
                self._reset()
        return self._time_step(self._read(), self._kind, self._reward, self._discount)

    @_graph.no_autograph
    def _reset(self) -> TimeStep:
        self._was_reset = True
        size = [self.batch_size]
        self._first_success.assign(tf.fill(size, np.int64(_NOT_ENDED)))
        self._age.assign(tf.zeros(size, tf.int64))
        state = self._start(self._random())
        step = self._keep(state, tf.fill(size, FIRST), tf.zeros(size), tf.ones(size))
        return self._checked(step, is_reset=True)

    @_graph.no_autograph
    def _step(self, action: Nest) -> TimeStep:
        self._was_reset = True
        spec = self.action_spec()
        parts = map(self._as_action, tf.nest.flatten(spec), leaves_for(action, spec, exact=True))
        action = tf.nest.pack_sequence_as(spec, list(parts))
        random, before, restarts = self._random(), self._read(), tf.equal(self._kind, LAST)
        start = self._start(random)
        state, reward, ended = self._rules.advance(before, action, random)
        state = tf.nest.map_structure(
            lambda new, moved: _graph.where(restarts, new, self._like(new, moved, "state")),
            start,
            state,
        )
        reward = self._like(self._reward, tf.cast(reward, tf.float32), "reward")
        ended = self._like(restarts, ended, "end") & ~restarts
        age = self._age.assign(tf.where(restarts, np.int64(0), self._age + 1))
        last = ended | (age >= self.time_limit) if self.time_limit else ended
        if self._judges:
            success = tf.cast(self._rules.succeeded(state), tf.int64)
            is_first = last & tf.equal(self._first_success, _NOT_ENDED)
            self._first_success.assign(tf.where(is_first, success, self._first_success))
        kind = tf.where(restarts, FIRST, tf.where(last, LAST, MID))
        reward, discount = tf.where(restarts, 0.0, reward), tf.cast(~ended, tf.float32)
        return self._checked(self._keep(state, kind, reward, discount))

    def _random(self) -> Draws:
        return Draws(_draws.key(self._key.assign_add(tf.ones_like(self._key))))

    def _start(self, random: Draws) -> Nest:
        def for_each(part: Any) -> tf.Tensor:
            part = tf.convert_to_tensor(part)
            if part.shape.rank and part.shape[0] != self.batch_size:
                raise ValueError(
                    f"{type(self._rules).__name__}.start gave a part of shape {part.shape}. Each "
                    f"must be a scalar, or [B, ...] as `random` draws it, with B={self.batch_size}."
                )
            return part if part.shape.rank else tf.fill([self.batch_size], part)

        return tf.nest.map_structure(for_each, self._rules.start(random))

    def _as_action(self, spec: tf.TensorSpec, action: Any) -> tf.Tensor:
        return tf.reshape(tf.cast(action, spec.dtype), [self.batch_size, *spec.shape])

    def _like(self, model: Any, value: Any, name: str) -> tf.Tensor:
        """Only a scalar is spread, since broadcasting `[B, 1]` would mix the environments up."""
        value = tf.convert_to_tensor(value, dtype_hint=model.dtype)
        if value.dtype != model.dtype or (value.shape.rank and value.shape != model.shape):
            raise ValueError(
                f"{type(self._rules).__name__} gave {value.dtype.name} {value.shape} as its "
                f"{name}, which must be {model.dtype.name} {model.shape}."
            )
        return tf.broadcast_to(value, model.shape)

    def _read(self) -> Nest:
        return tf.nest.map_structure(tf.convert_to_tensor, self._state)

    def _keep(self, state: Nest, kind: tf.Tensor, *rest: tf.Tensor) -> TimeStep:
        variables = tf.nest.flatten((self._state, self._reward, self._discount))
        for variable, value in zip(variables, tf.nest.flatten((state, *rest))):
            variable.assign(tf.cast(value, variable.dtype), read_value=False)
        return self._time_step(state, kind, *rest)

    def _time_step(self, state: Nest, kind: Any, reward: Any, discount: Any) -> TimeStep:
        def shown(spec: tf.TensorSpec, value: tf.Tensor) -> tf.Tensor:
            if value.dtype.is_floating and spec.dtype.is_floating:
                value = tf.cast(value, spec.dtype)
            model = tf.TensorSpec([self.batch_size, *spec.shape], spec.dtype)
            return self._like(model, value, "observation")

        fields = tf.nest.map_structure(shown, self.observation_spec(), self._rules.observe(state))
        return TimeStep(tf.cast(kind, tf.int32), tf.identity(reward), tf.identity(discount), fields)


def _variable(value: tf.Tensor) -> tf.Variable:
    return _graph.local_variable("state", value, value.dtype)
