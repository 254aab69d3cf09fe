"""Teams for a function that builds a batch itself: gymnasium's vectors, and TF-Agents' batches."""

import contextlib
import copy
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import (
    BatchedPyEnvironment,
    ParallelPyEnvironment,
    PyEnvironment,
    PyEnvironmentBaseWrapper,
)
from tf_agents.utils import nest_utils

from tfa_ext._system import _signals, _versions
from tfa_ext.environments._backends import wrapping
from tfa_ext.environments._backends.agents_members import (
    info_of,
    seed_if_possible,
    with_true_discount,
)
from tfa_ext.environments._backends.members import FIRST, LAST, MID, Member, Result, Team


def is_batch(env: Any) -> bool:
    return env.batched if isinstance(env, PyEnvironment) else hasattr(env, "single_action_space")


class Vector(Team[Member]):
    """A gymnasium vector environment, in any of its modes of resetting.

    A member must stand still for one step after its LAST. Only the mode `NextStep` does that. In
    the others it takes that step in an episode which is then thrown away by a reset.
    """

    def __init__(self, env: Any) -> None:
        wrapping.check_wrappers(env)
        self._env, self.members = env, [Member() for _ in range(env.num_envs)]
        self._utils = _versions.require("gymnasium.vector.utils", "gymnasium")
        self._mode = getattr(env.metadata.get("autoreset_mode"), "value", "NextStep")
        self._ended = np.zeros(env.num_envs, bool)
        vectors, core = _versions.require("gymnasium.vector", "gymnasium"), env.unwrapped
        if isinstance(core, vectors.SyncVectorEnv):
            for member in core.envs:
                wrapping.check_wrappers(member)
        elif isinstance(core, vectors.AsyncVectorEnv):
            # Its members are out of reach, so a copy is looked at, as it did for their spaces.
            with contextlib.closing(core.env_fns[0]()) as member:
                wrapping.check_wrappers(member)
            # Ctrl-C reaches its processes too, and the run needs them for its last steps.
            core.set_attr("ignore_ctrl_c", _signals.ignore_ctrl_c)
            core.call("ignore_ctrl_c")

    def one_member(self) -> Any:
        """Describes them all."""
        return types.SimpleNamespace(
            observation_space=self._env.single_observation_space,
            action_space=self._env.single_action_space,
        )

    def reset(self) -> Iterable[Result]:
        seed = self.members[0].next_seed
        self.seed(None)
        self._ended[:] = False
        return [(FIRST, 0.0, 1.0, seen) for seen in self._noted(*self._env.reset(seed=seed))]

    def step(self, actions: Sequence[Any]) -> Iterable[Result]:
        space = self._env.single_action_space
        empty = self._utils.create_empty_array(space, len(actions))
        joined = self._utils.concatenate(space, actions, empty)
        observations, rewards, terminated, truncated, info = self._env.step(joined)
        seen, starts = self._noted(observations, info), self._ended
        ends = np.logical_or(terminated, truncated)
        self._ended = ends & ~starts
        shown, rewards, terminated = list(seen), np.array(rewards), np.array(terminated)
        if self._mode == "SameStep":
            for index in np.flatnonzero(self._ended):
                member = self.members[index]
                shown[index], member.info = (
                    member.info["final_obs"],
                    member.info.get("final_info", {}),
                )
        anew = {"NextStep": np.zeros_like(starts), "SameStep": starts}.get(
            self._mode, starts | ends
        )
        if anew.any():
            firsts, info = self._reset_some(anew, seen)
            for index in np.flatnonzero(starts):
                shown[index], self.members[index].info = (
                    firsts[index],
                    _share(info, index, len(anew)),
                )
        kinds = np.where(starts, FIRST, np.where(ends, LAST, MID))
        return zip(kinds, np.where(starts, 0, rewards), 1.0 - (terminated & ~starts), shown)

    def render(self, mode: str) -> Any:
        return (self._env.render() or [None])[0]

    def close(self) -> None:
        self._env.close()

    def _reset_some(self, chosen: np.ndarray, before: Sequence[Any]) -> tuple[list[Any], Any]:
        observations, info = self._env.reset(options={"reset_mask": chosen})
        after = self._apart(observations)
        for index in np.flatnonzero(~chosen):
            pairs = zip(tf.nest.flatten(before[index]), tf.nest.flatten(after[index]))
            if not all(np.array_equal(*pair) for pair in pairs):
                raise ValueError(
                    f"{type(self._env).__name__} ignores the option reset_mask, which its mode "
                    f"{self._mode} needs. Build it with autoreset_mode='NextStep'."
                )
        return after, info

    def _noted(self, observations: Any, info: Mapping[str, Any]) -> list[Any]:
        for index, member in enumerate(self.members):
            member.info = _share(info, index, len(self.members))
        return self._apart(observations)

    def _apart(self, observations: Any) -> list[Any]:
        return list(self._utils.iterate(self._env.observation_space, copy.deepcopy(observations)))


def _share(info: Mapping[str, Any], index: int, size: int) -> dict[str, Any]:
    """One member's part of a vector's `info`, in which `_key` flags those that have `key`.

    All have an entry without such flags.
    """
    shared = {}
    for key, values in info.items():
        is_flags = str(key).startswith("_") and key[1:] in info
        if is_flags or (f"_{key}" in info and not info[f"_{key}"][index]):
            continue
        if isinstance(values, Mapping):
            shared[key] = _share(values, index, size)
        else:
            is_for_each = isinstance(values, list | tuple) or np.ndim(values)
            shared[key] = values[index] if is_for_each and len(values) == size else values
    return shared


class Batched(Team[Member]):
    """A batched `PyEnvironment`, which resets each member on the step after its LAST."""

    def __init__(self, env: PyEnvironment) -> None:
        self._env, self.members = env, [Member() for _ in range(env.batch_size)]
        self._core = [*wrapping.layers(env)][-1]

    def one_member(self) -> PyEnvironment:
        """Describes them all."""
        return _AsOne(self._env)

    def reset(self) -> Iterable[Result]:
        seeds = [member.next_seed for member in self.members]
        self.seed(None)
        if seeds[0] is not None:
            self._seed_now(seeds)
        return self._apart(self._env.reset())

    def step(self, actions: Sequence[Any]) -> Iterable[Result]:
        return self._apart(self._env.step(nest_utils.stack_nested_arrays(actions)))

    def render(self, mode: str) -> Any:
        return self._env.render(mode)[0]

    def close(self) -> None:
        self._env.close()

    def _seed_now(self, seeds: Sequence[int | None]) -> None:
        if isinstance(self._core, ParallelPyEnvironment):
            with contextlib.suppress(NotImplementedError):
                self._core.seed(seeds)
        else:
            envs = self._core.envs if _is_stock_batch(self._core) else [self._env]
            for env, seed in zip(envs, seeds):
                seed_if_possible(env, seed)

    def _apart(self, step: Any) -> Iterable[Result]:
        if _is_stock_batch(self._core):
            for member, env in zip(self.members, self._core.envs):
                member.info = info_of(env)
        steps = nest_utils.unstack_nested_arrays(step)
        return map(with_true_discount, steps, [member.info for member in self.members])


def _is_stock_batch(env: PyEnvironment) -> bool:
    return type(env) is BatchedPyEnvironment


class _AsOne(PyEnvironmentBaseWrapper):
    """A batch's specs, which are those of one member."""

    @property
    def batched(self) -> bool:
        return False

    def time_step_spec(self) -> Any:
        return self._env.time_step_spec()
