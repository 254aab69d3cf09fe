"""Looks through an environment's wrappers. It knows classes by name, so needs no TensorFlow."""

import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

_AGENTS_WRAPPER = "PyEnvironmentBaseWrapper"
# The wrappers that take several steps for one, and the attribute that has their number.
_REPEATS = {
    "ActionRepeat": "_times",
    "AtariPreprocessing": "frame_skip",
    "MaxAndSkipEnv": "_skip",
    "MaxAndSkipObservation": "_skip",
}
_STATISTICS = {
    "obs_rms": "Remove it, and use normalize_observations, whose moments are saved.",
    "return_rms": "Remove it, so that scores are in the task's units, and use normalize_values, "
    "normalize_returns or reward_scale.",
}


def layers(env: Any) -> Iterable[Any]:
    """`env` and all that it wraps, outermost first."""
    while env is not None:
        yield env
        if _is_a(env, _AGENTS_WRAPPER):
            env = env.wrapped_env()
        elif _is_a(env, "GymWrapper") and hasattr(env, "time_step_spec"):
            env = env.gym
        else:
            is_wrapper = getattr(env, "unwrapped", env) is not env
            env = getattr(env, "__dict__", {}).get("env") if is_wrapper else None


def outermost(env: Any, name: str) -> Any:
    """That attribute of `env` or of the first that it wraps which has it, or `None`."""
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), None)


def has_seed_method(env: Any) -> bool:
    """Some keep a number under that name, and wrappers hand the call on to them."""
    return all(callable(layer.seed) for layer in layers(env) if hasattr(layer, "seed"))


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


def own_limit(env: Any) -> int | None:
    """The most steps of `env` itself that the libraries' limits inside it allow."""
    limits, repeats = [], 1
    for layer in layers(env):
        if _is_a(layer, "TimeLimit") and (limit := vars(layer).get(_limit_name(layer))):
            limits.append(math.ceil(limit / repeats))
        for kind, attribute in _REPEATS.items():
            if _is_a(layer, kind):
                repeats *= vars(layer).get(attribute, 1)
    return min(limits, default=None)


def lift_limits(env: Any) -> None:
    """So that a longer one can hold."""
    for layer in layers(env):
        if _is_a(layer, "TimeLimit"):
            setattr(layer, _limit_name(layer), sys.maxsize)


def _limit_name(wrapper: Any) -> str:
    return "_duration" if _is_a(wrapper, _AGENTS_WRAPPER) else "_max_episode_steps"


def _is_a(env: Any, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(env).__mro__)
