"""Episodes from plain arrays, and what the readers of other layouts share."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NoReturn

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import episodes as whole
from tfa_ext.shapes._padding import FIRST, LAST, MID

LastReward = Literal["keep", "drop"] | None


def episode(observations: Nest, actions: Nest, rewards: Any, *, terminated: bool) -> Trajectory:
    """Builds one episode of N steps from plain arrays.

    Args:
      observations: `[N + 1, ...]`, or dicts and tuples of such arrays. A list counts as one array.
        With only N, an episode that was not terminated loses its last step, whose outcome is
        unknown. So nothing ever bootstraps from an invented observation.
      actions: `[N, ...]`, nested in the same way.
      rewards: `[N]`. They become float32.
      terminated: Whether the episode came to a true end, and not to a time limit or a cut.

    Returns:
      A `[N + 1, ...]` trajectory of NumPy arrays. Its boundary row repeats the last action.

    Raises:
      ValueError: If the lengths do not agree, there is no step, or a step would be left out
        whose reward is far larger than the others, or of another sign.
    """
    if np.ndim(terminated) or terminated not in (True, False):
        raise ValueError("terminated must be one bool: whether the last step was a true end.")
    built = from_steps(observations, actions, rewards, terminated)
    paid = np.ravel(np.float32(rewards))
    if built and len(built.reward) == len(paid) and whole.stands_out(paid[-1:], paid[:-1]):
        raise ValueError(
            "This episode pays on its last step, which has no final observation and would be left "
            "out. Give that observation, or terminated=True, or leave the step out yourself."
        )
    if built is None:
        raise ValueError("This episode holds no step with a known outcome. Leave it out.")
    return built


def from_steps(
    observations: Nest, actions: Nest, rewards: Any, terminated: Any, discounts: Any = 1.0
) -> Trajectory | None:
    """As `episode`, but `None` where no step has a known outcome."""
    rewards = np.asarray(rewards, np.float32)
    if rewards.shape[1:] not in ((), (1,)) or not rewards.ndim:
        raise ValueError(f"`rewards` has shape {rewards.shape}, but must hold one number a step.")
    steps = len(rewards)
    observations, actions = nested(observations), nested(actions)
    length(actions, "actions", (steps,))
    has_final = length(observations, "observations", (steps + 1, steps)) > steps
    if steps < (1 if has_final or terminated else 2):
        return None
    step_type = np.full(steps + 2, MID, np.int32)
    step_type[[0, -1]], step_type[-2] = FIRST, LAST
    reward, discount = np.zeros(steps + 1, np.float32), np.ones(steps + 1, np.float32)
    reward[:-1], discount[:-1] = rewards.reshape(-1), discounts
    discount[-2] *= not terminated
    rows = steps + has_final
    if has_final:
        actions = tf.nest.map_structure(lambda leaf: np.concatenate([leaf, leaf[-1:]]), actions)
    outcomes = step_type[1 : rows + 1].copy(), reward[:rows], discount[:rows]
    return whole.closed(Trajectory(step_type[:rows], observations, actions, (), *outcomes))


def flags(values: Any, name: str, count: int) -> np.ndarray:
    """`[count]` bools. NaN and `None`, which blank cells become, are false."""
    try:
        return np.nan_to_num(np.asarray(values, float)).reshape(count) != 0
    except (TypeError, ValueError):
        raise ValueError(f"`{name}` must hold one bool or number for each step.") from None


def check_choice(last_reward: LastReward) -> None:
    if last_reward not in (None, "keep", "drop"):
        raise ValueError(f"last_reward must be 'keep' or 'drop', not {last_reward!r}.")


def refuse_losing(fact: str) -> NoReturn:
    raise ValueError(
        f"{fact}, where no outcome follows, so that reward would be lost. Pass last_reward='keep' "
        "to take such a step as a true end, or last_reward='drop' if the reward means nothing."
    )


def nested(nest: Nest, lazily: bool = False) -> Nest:
    """Dicts and tuples are structure, and anything else is one array."""
    if isinstance(nest, Mapping):
        return {key: nested(value, lazily) for key, value in nest.items()}
    if isinstance(nest, tuple):
        members = [nested(value, lazily) for value in nest]
        return type(nest)(*members) if hasattr(nest, "_fields") else tuple(members)
    if lazily and isinstance(getattr(nest, "dtype", None), np.dtype):
        return nest
    if isinstance(nest, list) and nest and isinstance(nest[0], Mapping):
        return nested(tf.nest.map_structure(lambda *steps: np.stack(steps), *nest))
    array = np.asarray(nest)
    return array.astype(object) if array.dtype.kind in "US" else array


def length(nest: Nest, name: str, allowed: tuple[int, ...]) -> int:
    """The rows that all fields have."""
    for field, leaf in zip(_graph.field_names(nest, name), tf.nest.flatten(nest)):
        if not leaf.shape or leaf.shape[0] not in allowed:
            raise ValueError(
                f"`{field}` has shape {leaf.shape}, but must have "
                f"{' or '.join(map(str, allowed))} rows to go with the other fields."
            )
        allowed = (leaf.shape[0],)
    return allowed[0]


def require(fields: Any, names: Iterable[str], owner: str) -> None:
    present = list(fields) if isinstance(fields, Mapping) else []
    if missing := [name for name in names if name not in present]:
        raise ValueError(f"{owner}: `{missing[0]}` is missing. The fields are {present}.")
