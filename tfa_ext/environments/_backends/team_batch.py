"""A batch of environments that step in Python: gym's, gymnasium's or TF-Agents' own."""

import copy
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import TimeStep, time_step_spec
from tf_agents.utils import nest_utils

from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import (
    checks,
    frame_stacks,
    gym_spaces,
    minigrid_views,
    wrapping,
)
from tfa_ext.environments._backends.batch import Batch, task_of
from tfa_ext.environments._backends.members import FIRST, LAST, Member, Result, Team
from tfa_ext.environments._backends.validator import StepValidator


class _Ending(NamedTuple):
    """What an episode's last `info` told."""

    is_lost: bool = False
    success: bool | None = None
    metrics: Mapping[str, float] = {}
    attempt_returns: Sequence[float] = ()

    @classmethod
    def of(cls, member: Member) -> "_Ending":
        if member.is_lost or not isinstance(member.info, Mapping):
            return cls(member.is_lost)
        success, metrics = checks.success(member.info), member.info.get("metrics")
        pairs = metrics.items() if isinstance(metrics, Mapping) else ()
        return cls(
            success=None if success is None else bool(success),
            metrics={name: float(x) for name, x in pairs if isinstance(x, numbers.Real)},
            attempt_returns=member.info.get("attempt_returns", ()),
        )


class TeamBatch(Batch, PyEnvironment):
    """Never hands out its members' own arrays. `envs` are those at hand, and describe the rest."""

    team: Team[Member]

    def __init__(
        self,
        envs: Sequence[Any],
        team: Team[Member],
        seed: int | None,
        max_episode_steps: int | None,
        said: set[str],
    ) -> None:
        super().__init__()
        first = envs[0]
        wrapping.check_wrappers(first)
        self.members = self.envs = envs
        self.team = team
        self.time_limit = max_episode_steps or wrapping.own_limit(first)
        if isinstance(first, PyEnvironment):
            self._spec, self._action_spec = first.time_step_spec(), first.action_spec()
        else:
            self.code_grids = minigrid_views.raw_views(first)
            first = minigrid_views.adapted(first)
            self.action_space = first.action_space
            self._spec = time_step_spec(gym_spaces.to_spec(first.observation_space))
            self._action_spec = gym_spaces.to_spec(self.action_space)
            self.frame_stack = frame_stacks.depth(first)
        self.task = task_of([*wrapping.layers(first)][-1])
        self.compute_reward = wrapping.outermost(first, "compute_reward")
        self.compute_terminated = wrapping.outermost(first, "compute_terminated")
        self.validator = StepValidator(self._spec.observation, said)
        self._has_one_reward = not (tf.nest.is_nested(self._spec.reward) or self._spec.reward.shape)
        self._step_types = [LAST] * self.batch_size
        self._metrics: dict[str, tuple[float, int]] = {}
        self._first_endings: dict[int, _Ending] = {}
        self._share_arrays = False
        self.seed(seed)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return len(self.team.members)

    def time_step_spec(self) -> TimeStep:
        return self._spec

    def observation_spec(self) -> Nest:
        return self._spec.observation

    def reward_spec(self) -> Nest:
        return self._spec.reward

    def discount_spec(self) -> Nest:
        return self._spec.discount

    def action_spec(self) -> Nest:
        return self._action_spec

    def seed(self, seed: int | None) -> None:
        """Seeds environment `i` with `seed + i` at its next reset."""
        self.team.seed(seed)

    def member_infos(self) -> list[Any]:
        return [member.info for member in self.team.members]

    def get_info(self) -> Any:
        """A list for gym's and gymnasium's. TF-Agents' are stacked, as its own batches do."""
        infos = self.member_infos()
        if self.action_space is not None:
            return infos
        if any(info is None for info in infos):
            raise NotImplementedError("These environments give no info.")
        return nest_utils.stack_nested_arrays(infos)

    def take_metrics(self) -> dict[str, float]:
        self.validator.flush()
        metrics, self._metrics = self._metrics, {}
        return {name: total / count for name, (total, count) in metrics.items()}

    def first_losses(self) -> list[bool]:
        return [ending.is_lost for ending in self._endings()]

    def first_successes(self) -> list[bool | None]:
        return [ending.success for ending in self._endings()]

    def first_metrics(self) -> list[Mapping[str, float]]:
        return [ending.metrics for ending in self._endings()]

    def first_attempt_returns(self) -> list[Sequence[float]]:
        return [ending.attempt_returns for ending in self._endings()]

    def render(self, mode: str = "rgb_array") -> Any:
        """The first environment's picture."""
        return self.team.render(mode)

    def close(self) -> None:
        self.team.close()

    def _endings(self) -> list[_Ending]:
        return [self._first_endings.get(index, _Ending()) for index in range(self.batch_size)]

    def _reset(self) -> TimeStep:
        self.validator.flush()
        self._first_endings.clear()
        self._step_types = [LAST] * self.batch_size
        return self._time_step(self.team.reset())

    def _step(self, action: Nest) -> TimeStep:
        if self.action_space is None:
            rows = zip(*map(np.array, tf.nest.flatten(action)))
            actions = [tf.nest.pack_sequence_as(action, row) for row in rows]
        else:
            actions = gym_spaces.unstack(self.action_space, action)
        if len(actions) != self.batch_size:
            raise ValueError(f"Got {len(actions)} actions for {self.batch_size} environments.")
        return self._time_step(self.team.step(actions))

    def _time_step(self, results: Iterable[Result]) -> TimeStep:
        if self.batch_size > 1 and (self._share_arrays or self.validator.is_early):
            results = self._copied(results)
        kinds, rewards, discounts, observations = zip(*results)
        step_types = np.array(kinds, np.int32)
        self._follow(step_types.tolist())
        time_step = TimeStep(
            step_types,
            checks.one_reward_each(rewards)
            if self._has_one_reward
            else checks.stack(self._spec.reward, rewards, "reward"),
            checks.stack(self._spec.discount, discounts, "discount"),
            checks.stack(self._spec.observation, observations, "observation"),
        )
        self.validator.see(time_step, self.member_infos)
        return time_step

    def _follow(self, step_types: list[int]) -> None:
        """Holds each member's steps to their order, and notes the episodes that end."""
        earlier, self._step_types = self._step_types, step_types
        for index, (before, after) in enumerate(zip(earlier, step_types)):
            if (before == LAST and after != FIRST) or before == after == FIRST:
                checks.refuse_order(before, after)
            if after == LAST:
                ending = _Ending.of(self.team.members[index])
                self._first_endings.setdefault(index, ending)
                for name, value in ending.metrics.items():
                    total, count = self._metrics.get(name, (0.0, 0))
                    self._metrics[name] = total + value, count + 1

    def _copied(self, results: Iterable[Result]) -> Iterator[Result]:
        """Members that write into one array would all show the last one's observation, or mask."""
        before: list[Any] = []
        for index, result in enumerate(results):
            member = self.team.members[index]
            masks = {
                key: member.info[key] for key in checks.MASK_NAMES if key in (member.info or ())
            }
            if index < 2 and not self._share_arrays:
                leaves = checks.mutable_parts((*result, *masks.values()))
                self._share_arrays = any(map(checks.overlap, before, leaves))
                before = leaves
            if masks:
                member.info = {**member.info, **copy.deepcopy(masks)}
            yield copy.deepcopy(result)
