"""Tells which gym environments stack their frames, so that a buffer can store each once."""

from typing import Any

_STACKS = {"FrameStackObservation": "stack_size", "FrameStack": "num_stack"}
_KEEP_OBSERVATIONS = {"TimeLimit", "OrderEnforcing", "RecordEpisodeStatistics", "PassiveEnvChecker"}
_KEEP_OBSERVATIONS |= {"RewardWrapper", "ActionWrapper"}


def depth(env: Any) -> int:
    """The frames in an observation. It is 1 unless each step is sure to bring one new frame."""
    kind = type(env)
    if kind.__name__ in _STACKS and kind.__module__.startswith(("gym.", "gymnasium.")):
        # Padding of the user's own costs a second frame in each episode, however short.
        is_plain = getattr(env, "padding_type", "reset") in ("reset", "zero")
        return int(getattr(env, _STACKS[kind.__name__])) if is_plain else 1
    passes_on = _KEEP_OBSERVATIONS & {base.__name__ for base in kind.__mro__}
    return depth(env.env) if passes_on else 1
