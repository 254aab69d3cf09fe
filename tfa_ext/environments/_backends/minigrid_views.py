"""MiniGrid's observations in a form that networks can read, and its successes."""

import itertools
import warnings
from typing import Any

import numpy as np

from tfa_ext._system import _versions

PREFIXES = ("MiniGrid-", "BabyAI-")
# How many codes each channel of a view has: the cell's object, its colour, and its state.
_CODES = (11, 6, 3)
HIGHEST_CODE = max(_CODES) - 1
_CHANNEL_OF_PLANE = np.repeat(np.arange(len(_CODES)), _CODES)
_CODE_OF_PLANE = np.concatenate([np.arange(count, dtype=np.uint8) for count in _CODES])


def adapted(env: Any) -> Any:
    """Wraps an environment whose observation has MiniGrid's mission text, and no other."""
    return _MiniGrid(env) if _has_mission(env) else env


def _has_mission(env: Any) -> bool:
    fields = getattr(getattr(env, "observation_space", None), "spaces", None)
    return isinstance(fields, dict) and hasattr(fields.get("mission"), "mission_func")


def raw_views(env: Any) -> dict[str, int]:
    """The highest code of each field that is MiniGrid's view, which it declares as pixels."""
    core = getattr(env, "unwrapped", env)
    if not _has_mission(core) or _has_mission(env):
        return {}
    view, space = core.observation_space["image"], env.observation_space
    fields = {f"observation.{key}": field for key, field in getattr(space, "spaces", {}).items()}
    fields["observation"] = space
    return {name: HIGHEST_CODE for name, field in fields.items() if field is view}


class _MiniGrid:
    """Makes `image` one-hot planes, and `mission` the choices that its sentence was built from.

    Read as pixels, the codes of a key and a ball would differ by a 255th.
    """

    def __init__(self, env: Any) -> None:
        self.env, self.unwrapped, self.action_space = env, env.unwrapped, env.action_space
        self.render, self.close = env.render, env.close
        spaces = _versions.require("gymnasium.spaces", "minigrid")
        fields = dict(env.observation_space.spaces)
        mission = fields.pop("mission")
        words = mission.ordered_placeholders or []
        self._choices = {
            mission.mission_func(*chosen): [each.index(word) for each, word in zip(words, chosen)]
            for chosen in itertools.product(*words)
        }
        if words:
            fields["mission"] = spaces.MultiDiscrete(list(map(len, words)))
        self._unknown = [0] * len(words)
        # A wrapper may have made the image something else, such as a picture.
        self._has_codes = fields.get("image") is env.unwrapped.observation_space["image"]
        if self._has_codes:
            shape = (*fields["image"].shape[:2], sum(_CODES))
            fields["image"] = spaces.Box(0, 1, shape, np.uint8)
        self.observation_space = spaces.Dict(fields)

    def reset(self, *, seed: int | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        observation, info = self.env.reset(seed=seed)
        if observation["mission"] not in self._choices:
            warnings.warn(
                "This task words its missions freely, so the agent does not see them. If they "
                "matter, wrap it in one of MiniGrid's wrappers that encode the text.",
                stacklevel=1,
            )
        return self._observe(observation), info

    def step(self, action: int) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # MiniGrid pays only for the goal.
        info = {"is_success": terminated and reward > 0, **info}
        return self._observe(observation), reward, terminated, truncated, info

    def _observe(self, observation: dict[str, Any]) -> dict[str, Any]:
        seen = {**observation, "mission": self._choices.get(observation["mission"], self._unknown)}
        if self._has_codes:
            seen["image"] = observation["image"][..., _CHANNEL_OF_PLANE] == _CODE_OF_PLANE
        return seen
