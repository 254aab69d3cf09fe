"""EnvPool's batches as a `PyEnvironment`."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import TimeStep

from tfa_ext._system import _memory, _versions
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import checks, gym_spaces, minigrid_views
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.environments._backends.validator import StepValidator
from tfa_ext.environments._tasks import mujoco
from tfa_ext.shapes._padding import FIRST, LAST, MID

_TRIAL_SIZES = (64, 1024, 16_384)
_NO_LIMIT = 2**31 - 1


class EnvPoolBatch(Batch, PyEnvironment):
    """EnvPool resets on the step after an episode's end, as TF-Agents does.

    With the option `whole_games`, an Atari episode goes on through the resets with which
    `episodic_life` starts each life. Those press FIRE, as the agent is used to from training.
    """

    has_own_bounds = False

    def __init__(
        self,
        name: str,
        num_envs: int,
        seed: int | None,
        max_episode_steps: int | None,
        said: set[str],
        options: Mapping[str, Any],
    ) -> None:
        super().__init__()
        if max_episode_steps is not None:
            options = {**options, "max_episode_steps": max_episode_steps}
        options = dict(options)
        self._joins_lives = options.pop("whole_games", False) and options.get("episodic_life")
        self._part = mujoco.PARTS.get(name)
        self._name = self._part.whole if self._part else name
        self._options = {"num_envs": num_envs, **options}
        self._ended = np.zeros(num_envs, bool)
        self._steps = np.zeros(num_envs, np.int64)
        self._limit = max_episode_steps
        # The episodes that our limit has ended, and that the pool takes for unfinished.
        self._cut = np.zeros(0, np.int32)
        self._info: dict[str, Any] = {}
        self._successes: dict[int, bool] = {}
        self._is_minigrid = name.startswith(minigrid_views.PREFIXES)
        try:
            self._check_memory()
            self.seed(seed)
        except (ImportError, RuntimeError) as error:
            # A task may need a library of the system's, or data that is not installed.
            raise type(error)(f"EnvPool cannot build {name}: {error}") from error
        self.frame_stack = self._pool.config.get("stack_num", 1)
        if self._pool.config["max_num_players"] > 1:
            raise ValueError(
                f"envpool/{name} has {self._pool.config['max_num_players']} players, and an agent "
                "here plays alone. Wrap the game in an environment that plays the others."
            )
        own_limit = self._pool.config["max_episode_steps"]
        self.time_limit = own_limit if own_limit < _NO_LIMIT else None
        self.code_grids = (
            {"observation.image": minigrid_views.HIGHEST_CODE} if self._is_minigrid else {}
        )
        self._observation_spec = gym_spaces.to_spec(self._pool.observation_space)
        if self._part:
            self._observation_spec = _part_of(self._observation_spec, self._part, name)
        self.action_space = self._pool.action_space
        self._action_spec = gym_spaces.to_spec(self._pool.action_space)
        # Many of its float fields declare the smallest positive number as their lower bound.
        self.validator = StepValidator(self._observation_spec, said, floats=False)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return len(self._ended)

    def observation_spec(self) -> Nest:
        return self._observation_spec

    def action_spec(self) -> Nest:
        return self._action_spec

    def seed(self, seed: int | None) -> None:
        """Builds a new pool, since EnvPool takes a seed only then."""
        seed = int(np.random.default_rng().integers(2**30)) if seed is None else seed
        envpool = _versions.require("envpool", "envpool")
        self._pool = envpool.make_gymnasium(self._name, seed=seed, **self._options)
        self._current_time_step = None
        self._seed = seed

    def member_infos(self) -> list[Any]:
        """Only what may be a mask, since splitting up the rest would cost more than a step."""
        masks = {name: self._info[name] for name in checks.MASK_NAMES if name in self._info}
        return [{name: mask[i] for name, mask in masks.items()} for i in range(self.batch_size)]

    def first_successes(self) -> list[bool | None]:
        return [self._successes.get(index) for index in range(self.batch_size)]

    def render(self, mode: str = "rgb_array") -> Any:
        return self._pool.render()[0]

    def close(self) -> None:
        self._pool.close()

    def _check_memory(self) -> None:
        """A pool is built in one call that cannot be stopped, so smaller ones are tried first."""
        envpool = _versions.require("envpool", "envpool")
        for size in _TRIAL_SIZES:
            if 16 * size <= self.batch_size:
                projection = _memory.Projection(self.batch_size, "num_envs")
                trial = envpool.make_gymnasium(self._name, **{**self._options, "num_envs": size})
                with contextlib.closing(trial):
                    projection.check(size)

    def _reset(self) -> TimeStep:
        if self._joins_lives and self._current_time_step is not None:
            # The pool would go on with the game.
            self.seed(self._seed + self.batch_size)
        observation, self._info = self._pool.reset()
        self._ended[:] = True
        self._successes.clear()
        nothing = np.zeros_like(self._ended)
        return self._time_step(observation, nothing, nothing, nothing, nothing)

    def _step(self, action: Nest) -> TimeStep:
        space = self.action_space
        if space.shape is not None:
            action = gym_spaces.in_space(space, action)
        lives = self._info.get("lives")
        observation, reward, terminated, truncated, self._info = self._pool.step(action)
        stops = terminated.copy()

        def start_again(seen: Any, info: dict[str, Any]) -> None:
            rows = info["env_id"]
            for field, new in zip(*map(tf.nest.flatten, ((observation, self._info), (seen, info)))):
                field[rows] = new
            terminated[rows] = truncated[rows] = stops[rows] = False

        if self._options.get("zero_discount_on_life_loss"):
            # Only the pool's own discount shows it, and its gymnasium interface drops that.
            stops |= (self._info["lives"] < lives) & ~self._ended
        if self._cut.size:
            start_again(*self._pool.reset(self._cut))
        if self._joins_lives:
            rows = np.flatnonzero(terminated & ~truncated & (self._info["terminated"] == 0))
            if rows.size:
                # A step starts the next life, where a reset would start a new game.
                seen, *_, info = self._pool.step(action[rows], rows.astype(np.int32))
                start_again(seen, info)
        return self._time_step(observation, reward, terminated, truncated, stops)

    def _time_step(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, stops: Any
    ) -> TimeStep:
        first, self._ended = self._ended, terminated | truncated
        if self._limit:
            # Some tasks ignore the limit that they were given.
            self._steps = np.where(first, 0, self._steps + 1)
            self._cut = np.flatnonzero((self._steps >= self._limit) & ~self._ended).astype(np.int32)
            self._ended[self._cut] = True
        if len(self._successes) < self.batch_size:
            flags = terminated & (reward > 0) if self._is_minigrid else checks.success(self._info)
            for index in () if flags is None else np.flatnonzero(self._ended).tolist():
                self._successes.setdefault(index, bool(flags[index]))
        time_step = TimeStep(
            np.where(first, FIRST, np.where(self._ended, LAST, MID)).astype(np.int32),
            np.where(first, 0, reward).astype(np.float32),
            (~stops).astype(np.float32),
            _cast(
                self._observation_spec,
                observation[:, self._part.kept] if self._part else observation,
            ),
        )
        self.validator.see(time_step, self.member_infos)
        return time_step


def _cast(spec: Nest, values: Any) -> Nest:
    if isinstance(spec, dict):
        return {key: _cast(member, values[key]) for key, member in spec.items()}
    if isinstance(spec, tuple):
        return tuple(map(_cast, spec, values))
    return np.asarray(values, spec.dtype).reshape(-1, *spec.shape)


def _part_of(spec: Any, part: mujoco.Part, name: str) -> Any:
    if spec.shape != (part.size,):
        raise ValueError(
            f"{name} keeps a part of {part.size} numbers, but these options give {spec.shape}. "
            f"Leave out those that change the observation, or use {part.whole}."
        )
    low, high = (np.broadcast_to(b, spec.shape)[part.kept] for b in (spec.minimum, spec.maximum))
    return spec.replace(shape=low.shape, minimum=low, maximum=high)
