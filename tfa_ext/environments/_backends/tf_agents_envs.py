"""TF-Agents' own environments as a batch."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, PyEnvironment, TimeLimit
from tf_agents.trajectories import TimeStep
from tf_agents.utils import nest_utils

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import checks, wrapping
from tfa_ext.environments._backends.batch import Batch, task_of
from tfa_ext.environments._backends.members import FIRST, LAST, LocalMember, Member, Result, Team
from tfa_ext.environments._backends.validator import StepValidator


class AgentsMember(LocalMember):
    """It is seeded if it implements `seed`, and reset after LAST, since not all do that alone."""

    def __init__(self, env: PyEnvironment, limit: int | None) -> None:
        super().__init__()
        if limit:
            wrapping.lift_limits(env)
        self.env = TimeLimit(env, limit) if limit else env
        self._ended = True

    def reset(self) -> Result:
        seed, self.next_seed = self.next_seed, None
        if seed is not None:
            with contextlib.suppress(NotImplementedError):
                self.env.seed(seed)
        return self._noted(self.env.reset())

    def step(self, action: Nest) -> Result:
        return self.reset() if self._ended else self._noted(self.env.step(action))

    def _noted(self, step: TimeStep) -> TimeStep:
        self._ended, self.info = int(step.step_type) == LAST, info_of(self.env)
        return step


class AgentsBatch(Batch, BatchedPyEnvironment):
    """Never hands out its members' own arrays. `envs` are those at hand, and describe the rest."""

    team: Team[Member]

    def __init__(
        self,
        envs: Sequence[PyEnvironment],
        team: Team[Member],
        seed: int | None,
        limit: int | None,
        said: set[str],
    ) -> None:
        wrapping.check_wrappers(envs[0])
        self.members, self.team = envs, team
        self.time_limit = limit or wrapping.own_limit(envs[0])
        self.task = task_of([*wrapping.layers(envs[0])][-1])
        self.compute_reward = wrapping.outermost(envs[0], "compute_reward")
        self.compute_terminated = wrapping.outermost(envs[0], "compute_terminated")
        super().__init__(list(envs), multithreading=False)
        self._step_types = [LAST] * self.batch_size
        self.validator = StepValidator(self.observation_spec(), said)
        spec = self.time_step_spec()
        self._fields = list(zip(tf.nest.flatten(spec), _graph.field_names(spec)))
        self._first_infos: dict[int, Mapping[str, Any]] = {}
        self.seed(seed)

    @property
    def batch_size(self) -> int:
        return len(self.team.members)

    def seed(self, seed: int | None) -> None:
        self.team.seed(seed)

    def member_infos(self) -> list[Any]:
        return [member.info for member in self.team.members]

    def get_info(self) -> Any:
        if any(info is None for info in self.member_infos()):
            raise NotImplementedError("These environments give no info.")
        return nest_utils.stack_nested_arrays(self.member_infos())

    def render(self, mode: str = "rgb_array") -> Any:
        return self.team.render(mode)

    def close(self) -> None:
        self.team.close()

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
        return self._stacked(self.team.reset())

    def _step(self, actions: Nest) -> TimeStep:
        columns = [np.array(leaf) for leaf in tf.nest.flatten(actions)]
        if len(columns[0]) != self.batch_size:
            raise ValueError(f"Got {len(columns[0])} actions for {self.batch_size} environments.")
        rows = [tf.nest.pack_sequence_as(actions, row) for row in zip(*columns)]
        return self._stacked(self.team.step(rows))

    def _in_order(self, index: int, result: Result) -> TimeStep:
        step, before = TimeStep(*result), self._step_types[index]
        after = self._step_types[index] = int(step.step_type)
        if (before, after == FIRST) in ((LAST, False), (FIRST, True)):
            checks.refuse_order(before, after)
        info = self.team.members[index].info if after == LAST else None
        if isinstance(info, Mapping) and info.get("TimeLimit.truncated"):
            # Stock's GymWrapper takes gym's time limit for a true end.
            return step._replace(discount=np.ones_like(step.discount))
        return step

    def _stacked(self, results: Iterable[Result]) -> TimeStep:
        steps = itertools.starmap(self._in_order, enumerate(results))
        # Each is copied before the next member steps, since they may share an array.
        rows = [[np.array(leaf) for leaf in tf.nest.flatten(step)] for step in steps]
        if len(rows[0]) != len(self._fields):
            raise ValueError(f"The environment's steps do not fit {self.time_step_spec()}.")
        fields = [_column(values, *field) for values, field in zip(zip(*rows), self._fields)]
        time_step = tf.nest.pack_sequence_as(self.time_step_spec(), fields)
        for index in np.flatnonzero(time_step.step_type == LAST).tolist():
            info = self.team.members[index].info
            self._first_infos.setdefault(index, dict(info) if isinstance(info, Mapping) else {})
        self.validator.see(time_step, self.member_infos)
        return time_step


def _column(values: Sequence[np.ndarray], spec: Any, name: str) -> np.ndarray:
    if name == "reward" and not spec.shape:
        return checks.one_reward_each(values)
    for value in values:
        checks.check_shape(value.shape, spec.shape, name)
    return checks.as_declared(values, spec.dtype, name)


def info_of(env: PyEnvironment) -> Any:
    try:
        return env.get_info()
    except NotImplementedError:
        return None
