"""Episodes from RLDS's steps."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext.datasets import _arrays
from tfa_ext.replay_buffers._core import episodes as whole

_KEYS = ("observation", "action", "reward")
_OPTIONAL = ("discount", "is_last", "is_terminal")


def from_rlds(
    episodes: Iterable[Mapping[str, Any]], *, last_reward: _arrays.LastReward = None
) -> Iterator[Trajectory]:
    """Converts RLDS's episodes of steps.

    As RLDS defines it, the first step that `is_last` or `is_terminal` holds the final observation.
    Its action and reward mean nothing, nor do the steps after it. Without `is_terminal`, an episode
    counts as cut by a time limit.

    Args:
      episodes: Dicts whose `steps` are an iterable of dicts, such as a `tf.data.Dataset`, or one
        dict of `[T, ...]` arrays. A step has `observation`, `action` and `reward`, and may have
        `discount`, `is_last` and `is_terminal`.
      last_reward: Many datasets pay on that last step all the same. `'keep'` takes it as a real
        step and a true end, and `'drop'` leaves it out. By default it is left out, but an episode
        is refused if that reward is far larger than its others, or of another sign.

    Returns:
      An iterator of episodes. Those that are `invalid`, or hold no transition, are left out.

    Raises:
      ValueError: If a field is missing, or `last_reward` is needed.
    """
    _arrays.check_choice(last_reward)
    converted = (_converted(each, number, last_reward) for number, each in enumerate(episodes))
    return filter(None, converted)


def _converted(episode: Any, number: int, last_reward: _arrays.LastReward) -> Trajectory | None:
    _arrays.require(episode, ["steps"], f"Episode {number}")
    if np.any(episode.get("invalid", False)):
        return None
    steps = _columns(episode["steps"], f"Episode {number}'s steps")
    if not (count := len(steps["reward"]) if steps else 0):
        return None
    _arrays.length(steps, "steps", (count,))
    is_last, is_terminal = (
        _arrays.flags(steps.get(name, np.zeros(count)), name, count)
        for name in ("is_last", "is_terminal")
    )
    final = int(np.argmax(np.append((is_last | is_terminal)[:-1], True)))
    rewards = np.nan_to_num(steps["reward"][: final + 1].astype(np.float32))
    if last_reward is None and whole.stands_out(rewards[-1:], rewards[:-1]):
        _arrays.refuse_losing(f"Episode {number} pays on its last step")
    is_kept = last_reward == "keep" and bool(is_terminal[final] or rewards[-1].any())

    def first(name: str, rows: int) -> Any:
        return tf.nest.map_structure(lambda leaf: leaf[:rows], steps[name])

    taken = final + is_kept
    return _arrays.from_steps(
        first("observation", final + 1),
        first("action", taken),
        first("reward", taken),
        is_kept or is_terminal[final],
        first("discount", taken).reshape(taken) if "discount" in steps else 1.0,
    )


def _columns(steps: Any, owner: str) -> dict[str, Any]:
    """The fields that matter, as `[T, ...]` arrays."""

    def fields(step: Any) -> dict[str, Any]:
        _arrays.require(step, _KEYS, owner)
        return {name: _arrays.nested(step[name]) for name in (*_KEYS, *_OPTIONAL) if name in step}

    if isinstance(steps, Mapping):
        return fields(steps) if steps else {}
    rows = list(map(fields, steps))
    return _arrays.nested(rows) if rows else {}
