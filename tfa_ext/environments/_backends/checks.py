"""Checks of single values and of wrappers, which the back ends share."""

import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from tf_agents.environments import PyEnvironmentBaseWrapper
from tf_agents.environments.gym_wrapper import GymWrapper

from tfa_ext.shapes._padding import FIRST

MASK_NAMES = ("action_mask", "mask")
_STATISTICS = {
    "obs_rms": "Remove it, and use normalize_observations, whose moments are saved.",
    "return_rms": "Remove it, so that scores are in the task's units, and use normalize_values, "
    "normalize_returns or reward_scale.",
}


def warn_once(said: set[str], topic: str, message: str) -> None:
    """`said` is shared by the batches of one run."""
    if topic not in said:
        said.add(topic)
        warnings.warn(message, stacklevel=1)


def as_declared(values: Any, dtype: np.dtype, name: str) -> np.ndarray:
    """A new array of `dtype`. Only floats may be rounded on the way."""
    if dtype.kind not in "iub":
        return np.array(values, dtype)
    given = np.array(values)
    if given.dtype == dtype:
        return given
    if given.dtype.kind in "iub":
        array = given.astype(dtype)
    else:
        with np.errstate(invalid="ignore"):
            array = given.astype(dtype)
    if (lost := array != given).any():
        raise ValueError(
            f"The environment gave {given[lost][0]} in `{name}`, whose declared dtype would turn "
            f"it into {array[lost][0]}. Declare a dtype that holds the values, such as float32."
        )
    return array


def one_reward_each(rewards: Sequence[Any]) -> np.ndarray:
    try:
        array = np.array(rewards, np.float32)
        if array.ndim == 1:
            return array
    except ValueError:
        # A reset's 0 beside arrays.
        pass
    for reward in rewards:
        if np.size(reward) != 1:
            raise ValueError(
                f"The environment gave the reward {reward}, but a reward must be one number. "
                "Weigh its parts and sum them in a wrapper."
            )
    return np.array([np.ravel(reward)[0] for reward in rewards], np.float32)


def success(info: Mapping[str, Any]) -> Any:
    return info.get("is_success", info.get("success"))


def mutable_parts(observation: Any) -> list[Any]:
    """Its containers and arrays."""
    if isinstance(observation, Mapping | tuple):
        members = observation.values() if isinstance(observation, Mapping) else observation
        own = [observation] if isinstance(observation, Mapping) else []
        return own + [part for member in members for part in mutable_parts(member)]
    return [observation] if isinstance(observation, np.ndarray | list) else []


def overlap(first: Any, second: Any) -> bool:
    are_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return np.may_share_memory(first, second) if are_arrays else first is second


def layers(env: Any) -> Iterable[Any]:
    """`env` and all that it wraps, outermost first."""
    while env is not None:
        yield env
        if isinstance(env, PyEnvironmentBaseWrapper):
            env = env.wrapped_env()
        elif isinstance(env, GymWrapper):
            env = env.gym
        else:
            is_wrapper = getattr(env, "unwrapped", env) is not env
            env = getattr(env, "__dict__", {}).get("env") if is_wrapper else None


def outermost(env: Any, name: str) -> Any:
    """That attribute of `env` or of the first that it wraps which has it, or `None`."""
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), None)


def check_distinct(envs: Sequence[Any]) -> None:
    if len({id([*layers(env)][-1]) for env in envs}) < len(envs):
        raise ValueError(
            "The function returned the same environment twice, so episodes would step each "
            "other's state. Build a new one in each call, as `lambda: gymnasium.make(...)` does."
        )


def check_wrappers(env: Any) -> None:
    for layer in layers(env):
        for attribute, advice in _STATISTICS.items():
            if attribute in getattr(layer, "__dict__", {}) and _keeps_counting(layer):
                raise ValueError(
                    f"The wrapper {type(layer).__name__} keeps running statistics. Each "
                    "environment has its own, and evaluation, resuming and exports would start "
                    f"them afresh. {advice}"
                )


def _keeps_counting(wrapper: Any) -> bool:
    """gymnasium's wrappers can be frozen."""
    return getattr(wrapper, "update_running_mean", True)


def time_limits(env: Any) -> list[tuple[Any, str]]:
    """Each library's limit around `env`, and the attribute that has its length."""
    return [
        (
            layer,
            "_duration" if isinstance(layer, PyEnvironmentBaseWrapper) else "_max_episode_steps",
        )
        for layer in layers(env)
        if any(kind.__name__ == "TimeLimit" for kind in type(layer).__mro__)
    ]


def own_limit(env: Any) -> int | None:
    return min(filter(None, (vars(w).get(name) for w, name in time_limits(env))), default=None)


def lift_limits(env: Any) -> None:
    """So that a longer one can hold."""
    for wrapper, name in time_limits(env):
        setattr(wrapper, name, sys.maxsize)


def check_shape(found: tuple[int, ...], declared: tuple[int, ...], name: str) -> None:
    if found != declared:
        raise ValueError(
            f"The environment gave an {name} of shape {found}, but declares {declared} in its "
            "space or spec. Make them agree."
        )


def refuse_order(before: int, after: int) -> NoReturn:
    if before == FIRST:
        raise ValueError(
            "The environment answered a step after FIRST with FIRST again, so no episode gets "
            "anywhere. Have its reset clear whatever marks the episode as ended."
        )
    raise ValueError(
        f"The environment gave the step type {after} where an episode must start. Have it answer a "
        "reset, and the step after a LAST, with FIRST."
    )
