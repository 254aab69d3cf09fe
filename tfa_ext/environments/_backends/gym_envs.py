"""gym and gymnasium environments as TF-Agents `PyEnvironment`s."""

import copy
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import TimeStep

from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import (
    checks,
    frame_stacks,
    gym_spaces,
    minigrid_views,
    wrapping,
)
from tfa_ext.environments._backends.batch import Batch, task_of
from tfa_ext.environments._backends.members import LAST, GymMember, InTurn, Member, Result, Team
from tfa_ext.environments._backends.validator import StepValidator


class GymBatch(Batch, PyEnvironment):
    """Several gym or gymnasium environments. `envs` are those at hand, and describe the rest."""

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
        wrapping.check_wrappers(envs[0])
        self.members = self.envs = envs
        self.team = team
        self.time_limit = max_episode_steps or wrapping.own_limit(envs[0])
        self.code_grids = minigrid_views.raw_views(envs[0])
        first = minigrid_views.adapted(envs[0])
        self.action_space = first.action_space
        self._observation_spec = gym_spaces.to_spec(first.observation_space)
        self._action_spec = gym_spaces.to_spec(self.action_space)
        self._metrics: dict[str, tuple[float, int]] = {}
        self._first_successes: dict[int, Any] = {}
        self.frame_stack = frame_stacks.depth(first)
        self.task = task_of([*wrapping.layers(first)][-1])
        self.compute_reward = wrapping.outermost(first, "compute_reward")
        self.compute_terminated = wrapping.outermost(first, "compute_terminated")
        self.validator = StepValidator(self._observation_spec, said)
        self._share_arrays = False
        self.seed(seed)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return len(self.team.members)

    def observation_spec(self) -> Nest:
        return self._observation_spec

    def action_spec(self) -> Nest:
        return self._action_spec

    def seed(self, seed: int | None) -> None:
        """Seeds environment `i` with `seed + i` at its next reset."""
        self.team.seed(seed)

    def get_info(self) -> Any:
        return [member.info for member in self.team.members]

    def member_infos(self) -> Sequence[Any]:
        return self.get_info()

    def take_metrics(self) -> dict[str, float]:
        self.validator.flush()
        metrics, self._metrics = self._metrics, {}
        return {name: total / count for name, (total, count) in metrics.items()}

    def first_successes(self) -> list[bool | None]:
        flags = map(self._first_successes.get, range(self.batch_size))
        return [None if flag is None else bool(flag) for flag in flags]

    def render(self, mode: str = "rgb_array") -> Any:
        """The first environment's picture."""
        return self.team.render(mode)

    def close(self) -> None:
        self.team.close()

    def _reset(self) -> TimeStep:
        self.validator.flush()
        self._first_successes.clear()
        return self._time_step(self.team.reset())

    def _step(self, action: Nest) -> TimeStep:
        actions = gym_spaces.unstack(self.action_space, action)
        if len(actions) != self.batch_size:
            raise ValueError(f"Got {len(actions)} actions for {self.batch_size} environments.")
        return self._time_step(self.team.step(actions))

    def _time_step(self, results: Iterable[Result]) -> TimeStep:
        if self.batch_size > 1 and (self._share_arrays or self.validator.is_early):
            results = self._copied(results)
        step_types, rewards, discounts, observations = zip(*results)
        if LAST in step_types:
            for index, member in enumerate(self.team.members):
                if step_types[index] == LAST:
                    self._first_successes.setdefault(index, checks.success(member.info))
                    self._record(member.info.get("metrics"))
        time_step = TimeStep(
            np.array(step_types, np.int32),
            checks.one_reward_each(rewards),
            np.array(discounts, np.float32),
            gym_spaces.stack(self._observation_spec, list(observations)),
        )
        self.validator.see(time_step, self.member_infos)
        return time_step

    def _copied(self, results: Iterable[Result]) -> Iterator[Result]:
        """Members that write into one array would all show the last one's observation, or mask."""
        before: list[Any] = []
        for index, (step_type, reward, discount, observation) in enumerate(results):
            member = self.team.members[index]
            masks = {
                key: member.info[key] for key in checks.MASK_NAMES if key in (member.info or ())
            }
            if index < 2 and not self._share_arrays:
                leaves = checks.mutable_parts((observation, *masks.values()))
                self._share_arrays = any(map(checks.overlap, before, leaves))
                before = leaves
            if masks:
                member.info = {**member.info, **copy.deepcopy(masks)}
            yield step_type, reward, discount, copy.deepcopy(observation)

    def _record(self, metrics: Any) -> None:
        for name, value in metrics.items() if isinstance(metrics, dict) else ():
            if isinstance(value, numbers.Real):
                total, count = self._metrics.get(name, (0.0, 0))
                self._metrics[name] = total + float(value), count + 1


@gin.configurable(module="tfa_ext.environments")
class GymnasiumWrapper(PyEnvironment):
    """One gymnasium (or gym) environment as an unbatched `PyEnvironment`.

    Termination gives discount 0 and truncation keeps discount 1. The step after a LAST resets.

    Args:
      env: The environment. The wrapper steps it, and with `max_episode_steps` removes its limit.
      seed: Seeds its first reset.
      max_episode_steps: Replaces the environment's own time limit, be it longer or shorter.

    Raises:
      ValueError: If a space is not made of `Box`, `Discrete`, `MultiDiscrete`, `MultiBinary`,
        `Dict` and `Tuple`. A step raises it for a reward that is not one number, or a value that
        the declared dtype cannot hold.
    """

    def __init__(
        self, env: Any, seed: int | None = None, max_episode_steps: int | None = None
    ) -> None:
        super().__init__()
        team = InTurn([GymMember(env, max_episode_steps)])
        self._batch = GymBatch([env], team, seed, max_episode_steps, set())

    def observation_spec(self) -> Nest:
        """Returns: The observation space as a nest of array specs, with float64 as float32."""
        return self._batch.observation_spec()

    def action_spec(self) -> Nest:
        """Returns: The action space as a nest of array specs, with float64 as float32."""
        return self._batch.action_spec()

    def seed(self, seed: int | None) -> None:
        """Seeds the next reset.

        Args:
          seed: The seed, or `None` to go on with the environment's own random numbers.
        """
        self._batch.seed(seed)

    def get_info(self) -> Any:
        """Returns: The `info` dict of the last step."""
        return self._batch.get_info()[0]

    def render(self, mode: str = "rgb_array") -> Any:
        """Draws the present state.

        Args:
          mode: gym's mode. A gymnasium environment keeps the `render_mode` that it was made with.

        Returns:
          What the environment draws: for `'rgb_array'`, uint8 `[height, width, 3]`.
        """
        return self._batch.render(mode)

    def close(self) -> None:
        """Closes the wrapped environment."""
        self._batch.close()

    def _reset(self) -> TimeStep:
        return _unbatched(self._batch.reset())

    def _step(self, action: Nest) -> TimeStep:
        return _unbatched(self._batch.step(action))


def _unbatched(time_step: TimeStep) -> TimeStep:
    return tf.nest.map_structure(lambda field: field[0, ...], time_step)
