"""The members of a batch, wherever they step. A worker imports this, so it needs no TensorFlow."""

import abc
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import gym
import numpy as np

from tfa_ext.environments._backends import minigrid_views, wrapping

# TF-Agents' step types.
FIRST, MID, LAST = range(3)
_BOUNDS = ("n", "nvec", "start", "low", "high")
Result: TypeAlias = tuple[Any, Any, Any, Any]
"""One member's step type, reward, discount and observation."""


class Member:
    """What a batch knows of one environment: its last `info`, and its next reset's seed."""

    is_lost = False
    """Whether its latest episode was cut, because the process that held it died."""

    def __init__(self) -> None:
        self.info: Any = {}
        self.next_seed: int | None = None


class LocalMember(Member, abc.ABC):
    """One that steps in this process."""

    def __init__(self, env: Any) -> None:
        super().__init__()
        self.env = env
        self._first_outline = self.outline()

    @abc.abstractmethod
    def outline(self) -> dict[str, Any]:
        """The observation's shapes and all of the action's space, in a form that compares."""

    @abc.abstractmethod
    def reset(self) -> Result: ...

    @abc.abstractmethod
    def step(self, action: Any) -> Result:
        """After a LAST step, it resets."""

    def render(self, mode: str) -> Any:
        return self.env.render(mode)

    def traits(self) -> dict[str, Any]:
        """What tells one task from another without a step."""
        return {**self.outline(), "time limit": wrapping.own_limit(self.env)}

    def _check_spaces(self) -> None:
        for name, now in self.outline().items():
            if now != self._first_outline[name]:
                raise ValueError(
                    f"A reset changed the environment's {name} from {self._first_outline[name]} "
                    f"to {now}, but an agent is built for one. If it has just been configured, "
                    "reset it once in the function that builds it."
                )


_Kind = TypeVar("_Kind", bound=Member, covariant=True)


class Team(abc.ABC, Generic[_Kind]):
    """Steps all members. A result may share arrays with the next, until that is asked for."""

    members: Sequence[_Kind]
    steps_elsewhere = False
    """Whether this process is free while they step."""

    def seed(self, seed: int | None) -> None:
        for index, member in enumerate(self.members):
            member.next_seed = None if seed is None else int(seed) + index

    @abc.abstractmethod
    def reset(self) -> Iterable[Result]: ...

    @abc.abstractmethod
    def step(self, actions: Sequence[Any]) -> Iterable[Result]: ...

    @abc.abstractmethod
    def render(self, mode: str) -> Any:
        """The first member's picture."""

    @abc.abstractmethod
    def close(self) -> None: ...


class InTurn(Team[LocalMember]):
    def __init__(self, members: Sequence[LocalMember]) -> None:
        self.members = members

    def reset(self) -> Iterable[Result]:
        return (member.reset() for member in self.members)

    def step(self, actions: Sequence[Any]) -> Iterable[Result]:
        return (member.step(action) for member, action in zip(self.members, actions))

    def render(self, mode: str) -> Any:
        return self.members[0].render(mode)

    def close(self) -> None:
        for member in self.members:
            member.env.close()


def chained(wrap: Callable[[Any], Any], make: Callable[[], Any]) -> Callable[[], Any]:
    """`wrap(make())` as a function from this module, which a worker can load without TensorFlow."""
    return lambda: wrap(make())


class GymMember(LocalMember):
    """One environment of either library, stepped by TF-Agents' rule: a LAST step, then a reset."""

    def __init__(self, env: Any, limit: int | None) -> None:
        env = minigrid_views.adapted(env)
        if limit is not None:
            wrapping.lift_limits(env)
        super().__init__(env)
        self.is_old_gym = isinstance(env, gym.Env)
        self.limit = limit
        self._steps = 0
        self.ended = True

    def outline(self) -> dict[str, Any]:
        return {
            "observation space": _outline(self.env.observation_space, with_bounds=False),
            "action space": _outline(self.env.action_space, with_bounds=True),
        }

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
            if wrapping.has_seed_method(self.env):
                self.env.seed(seed)
            observation = self.env.reset()
        if self.is_old_gym and _has_info(observation, self.env.observation_space):
            observation, self.info = observation
        self._check_spaces()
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

    def render(self, mode: str) -> Any:
        if not self.is_old_gym:
            return self.env.render()
        core = self.env.unwrapped
        if isinstance(getattr(core, "last_u", None), np.float32):
            # gym's Pendulum sizes an arrow by it, and under NumPy 2 pygame refuses this type.
            core.last_u = float(core.last_u)
        return self.env.render(mode=mode)


def _outline(space: Any, with_bounds: bool) -> Any:
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return {key: _outline(part, with_bounds) for key, part in parts.items()}
    if parts is not None:
        return [_outline(part, with_bounds) for part in parts]
    names = [name for name in _BOUNDS if hasattr(space, name)] if with_bounds else ()
    bounds = {name: np.asarray(getattr(space, name)).tolist() for name in names}
    return {"shape": getattr(space, "shape", None), **bounds}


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
