"""gym and gymnasium environments as TF-Agents `PyEnvironment`s."""

import copy
import inspect
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gin
import gym
import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import TimeStep

from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import checks, frame_stacks, gym_spaces, minigrid_views
from tfa_ext.environments._backends.batch import Batch, task_of
from tfa_ext.environments._backends.validator import StepValidator
from tfa_ext.shapes._padding import FIRST, LAST, MID

Result = tuple[int, float, float, Any]


class _Stepper:
    """One environment of either library, stepped by TF-Agents' rule: a LAST step, then a reset."""

    def __init__(self, env: Any, max_episode_steps: int | None) -> None:
        if max_episode_steps is not None:
            checks.lift_limits(env)
        self.env = env
        self.is_old_gym = isinstance(env, gym.Env)
        self.next_seed: int | None = None
        self.info: dict[str, Any] = {}
        self.limit = max_episode_steps
        self._steps = 0
        self.ended = True

    def reset(self) -> Result:
        seed, self.next_seed = self.next_seed, None
        self._steps, self.ended = 0, False
        if not self.is_old_gym:
            if seed is not None:
                _forget_sticky_action(self.env)
            result = self.env.reset(seed=seed)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise ValueError("A gymnasium environment's reset must return (observation, info).")
            observation, self.info = result
        elif seed is None:
            observation = self.env.reset()
        elif "seed" in inspect.signature(self.env.unwrapped.reset).parameters:
            observation = self.env.reset(seed=seed)
        else:
            self.env.seed(seed)
            observation = self.env.reset()
        if self.is_old_gym and _has_info(observation, self.env.observation_space):
            observation, self.info = observation
        return FIRST, 0.0, 1.0, observation

    def step(self, action: Any) -> Result:
        if self.ended:
            return self.reset()
        observation, reward, terminated, *rest, self.info = self.env.step(action)
        truncated = rest[0] if rest else self.info.get("TimeLimit.truncated", False)
        self._steps += 1
        self.ended = terminated or truncated or self._steps == self.limit
        # gym reports a time limit as `done`, and says so only in `info`.
        true_end = terminated and (bool(rest) or not truncated)
        return LAST if self.ended else MID, reward, 0.0 if true_end else 1.0, observation


def _has_info(result: Any, space: Any) -> bool:
    """Whether a reset gave `(observation, info)`, as environments written for gym 0.26 do."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        return False
    is_pair = isinstance(space, gym.spaces.Tuple) and len(space.spaces) == 2
    last = space.spaces[1] if is_pair else None
    return not (isinstance(last, gym.spaces.Dict) and last.spaces.keys() == result[1].keys())


def _forget_sticky_action(env: Any) -> None:
    """MinAtar repeats the last action at random, also that of an episode before a new seed."""
    game = getattr(getattr(env, "unwrapped", env), "game", None)
    if type(game).__module__ == "minatar.environment":
        game.last_action = 0  # type: ignore[union-attr]


class GymBatch(Batch, PyEnvironment):
    """Several gym or gymnasium environments, stepped in turn."""

    def __init__(
        self,
        envs: Sequence[Any],
        seed: int | None,
        max_episode_steps: int | None,
        said: set[str],
    ) -> None:
        super().__init__()
        checks.check_wrappers(envs[0])
        self.members = self.envs = envs
        self.time_limit = max_episode_steps or checks.own_limit(envs[0])
        self.code_grids = minigrid_views.raw_views(envs[0])
        envs = [minigrid_views.adapted(env) for env in envs]
        self._steppers = [_Stepper(env, max_episode_steps) for env in envs]
        self.action_space = envs[0].action_space
        self._observation_spec = gym_spaces.to_spec(envs[0].observation_space)
        self._action_spec = gym_spaces.to_spec(self.action_space)
        self._metrics: dict[str, tuple[float, int]] = {}
        self._first_successes: dict[int, Any] = {}
        self.frame_stack = frame_stacks.depth(envs[0])
        self.task = task_of([*checks.layers(envs[0])][-1])
        self.compute_reward = checks.outermost(envs[0], "compute_reward")
        self.compute_terminated = checks.outermost(envs[0], "compute_terminated")
        self.validator = StepValidator(self._observation_spec, said)
        self._share_arrays = False
        self.seed(seed)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return len(self._steppers)

    def observation_spec(self) -> Nest:
        return self._observation_spec

    def action_spec(self) -> Nest:
        return self._action_spec

    def seed(self, seed: int | None) -> None:
        """Seeds environment `i` with `seed + i` at its next reset."""
        for index, member in enumerate(self._steppers):
            member.next_seed = None if seed is None else int(seed) + index

    def get_info(self) -> Any:
        return [member.info for member in self._steppers]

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
        member = self._steppers[0]
        if not member.is_old_gym:
            return member.env.render()
        core = member.env.unwrapped
        if isinstance(getattr(core, "last_u", None), np.float32):
            # gym's Pendulum sizes an arrow by it, and under NumPy 2 pygame refuses this type.
            core.last_u = float(core.last_u)
        return member.env.render(mode=mode)

    def close(self) -> None:
        for member in self._steppers:
            member.env.close()

    def _reset(self) -> TimeStep:
        self.validator.flush()
        self._first_successes.clear()
        return self._time_step(member.reset() for member in self._steppers)

    def _step(self, action: Nest) -> TimeStep:
        actions = gym_spaces.unstack(self.action_space, action)
        if len(actions) != len(self._steppers):
            raise ValueError(f"Got {len(actions)} actions for {len(self._steppers)} environments.")
        return self._time_step(map(_Stepper.step, self._steppers, actions))

    def _time_step(self, results: Iterable[Result]) -> TimeStep:
        if self.batch_size > 1 and (self._share_arrays or self.validator.is_early):
            results = self._copied(results)
        step_types, rewards, discounts, observations = zip(*results)
        if LAST in step_types:
            for index, member in enumerate(self._steppers):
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
            member = self._steppers[index]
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
        self._batch = GymBatch([env], seed, max_episode_steps, set())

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
