"""TF-Agents' own environments as a batch."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, PyEnvironment, TimeLimit
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import checks
from tfa_ext.environments._backends.batch import Batch, task_of
from tfa_ext.environments._backends.validator import StepValidator
from tfa_ext.shapes._padding import FIRST, LAST


class AgentsBatch(Batch, BatchedPyEnvironment):
    """Can be seeded where the members implement `seed`, and never hands out their own arrays."""

    def __init__(
        self, envs: list[PyEnvironment], seed: int | None, limit: int | None, said: set[str]
    ) -> None:
        if envs[0].batched:
            raise ValueError("The function must return one unbatched environment: use num_envs.")
        checks.check_wrappers(envs[0])
        self.members = envs
        self.time_limit = limit or checks.own_limit(envs[0])
        self.task = task_of([*checks.layers(envs[0])][-1])
        self.compute_reward = checks.outermost(envs[0], "compute_reward")
        self.compute_terminated = checks.outermost(envs[0], "compute_terminated")
        for env in envs if limit else ():
            checks.lift_limits(env)
        super().__init__(
            [TimeLimit(env, limit) for env in envs] if limit else envs, multithreading=False
        )
        self._step_types = [LAST] * len(envs)
        self.validator = StepValidator(self.observation_spec(), said)
        spec = self.time_step_spec()
        self._fields = list(zip(tf.nest.flatten(spec), _graph.field_names(spec)))
        self._first_infos: dict[int, Mapping[str, Any]] = {}
        self.seed(seed)

    def seed(self, seed: int | None) -> None:
        for index, env in enumerate(self.envs if seed is not None else []):
            with contextlib.suppress(NotImplementedError):
                env.seed((seed or 0) + index)

    def member_infos(self) -> list[Any]:
        return [_info(env) for env in self.envs]

    def render(self, mode: str = "rgb_array") -> Any:
        return self.envs[0].render(mode)

    def first_successes(self) -> list[bool | None]:
        flags = (checks.success(self._first_infos.get(i, {})) for i in range(self.batch_size))
        return [None if flag is None else bool(flag) for flag in flags]

    def first_attempt_returns(self) -> list[Sequence[float]]:
        infos = (self._first_infos.get(index, {}) for index in range(self.batch_size))
        return [info.get("attempt_returns", ()) for info in infos]

    def _reset(self) -> TimeStep:
        self.validator.flush()
        self._first_infos.clear()
        self._step_types = [LAST] * self.batch_size
        return self._stacked(self._advance(index, None) for index in range(self.batch_size))

    def _step(self, actions: Nest) -> TimeStep:
        columns = [np.array(leaf) for leaf in tf.nest.flatten(actions)]
        if len(columns[0]) != self.batch_size:
            raise ValueError(f"Got {len(columns[0])} actions for {self.batch_size} environments.")
        return self._stacked(
            self._advance(index, tf.nest.pack_sequence_as(actions, [c[index] for c in columns]))
            for index in range(self.batch_size)
        )

    def _advance(self, index: int, action: Nest) -> TimeStep:
        """Resets a member after its LAST step, since not every one does that by itself."""
        env, before = self.envs[index], self._step_types[index]
        step = env.reset() if before == LAST else env.step(action)
        after = self._step_types[index] = int(step.step_type)
        if (before, after == FIRST) in ((LAST, False), (FIRST, True)):
            checks.refuse_order(before, after)
        info = _info(env) if after == LAST else None
        if isinstance(info, Mapping) and info.get("TimeLimit.truncated"):
            # Stock's GymWrapper takes gym's time limit for a true end.
            return step._replace(discount=np.ones_like(step.discount))
        return step

    def _stacked(self, steps: Iterable[TimeStep]) -> TimeStep:
        # Each is copied before the next member steps, since they may share an array.
        rows = [[np.array(leaf) for leaf in tf.nest.flatten(step)] for step in steps]
        if len(rows[0]) != len(self._fields):
            raise ValueError(f"The environment's steps do not fit {self.time_step_spec()}.")
        fields = [_column(values, *field) for values, field in zip(zip(*rows), self._fields)]
        time_step = tf.nest.pack_sequence_as(self.time_step_spec(), fields)
        for index in np.flatnonzero(time_step.step_type == LAST).tolist():
            info = _info(self.envs[index])
            self._first_infos.setdefault(index, dict(info) if isinstance(info, Mapping) else {})
        self.validator.see(time_step, self.member_infos)
        return time_step


def _column(values: Sequence[np.ndarray], spec: Any, name: str) -> np.ndarray:
    if name == "reward" and not spec.shape:
        return checks.one_reward_each(values)
    for value in values:
        checks.check_shape(value.shape, spec.shape, name)
    return checks.as_declared(values, spec.dtype, name)


def _info(env: PyEnvironment) -> Any:
    try:
        return env.get_info()
    except NotImplementedError:
        return None
