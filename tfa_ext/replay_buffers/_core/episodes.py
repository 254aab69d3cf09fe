"""Whole episodes as `[T, ...]` NumPy arrays, on their way into and out of a buffer."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.shapes import _padding
from tfa_ext.shapes._padding import FIRST, LAST

Fields = list[np.ndarray]
"""A trajectory's leaves. The first is `step_type`."""

_BYTES_AT_ONCE = 2**21
# Rewards that are this much larger than the others are what the episodes were about.
_TELLING_RATIO = 5
OVERTAKEN = "Rows were overwritten while episodes() was being read. Finish that before adding."


def rows_at_once(spec: RowSpec) -> int:
    """Enough to spread the cost of a call into TensorFlow, and little beside the buffer."""
    return max(_BYTES_AT_ONCE // (spec.row_bytes + 16), 1)


def require_trajectories(spec: RowSpec) -> None:
    if not spec.is_trajectory:
        raise TypeError("data_spec is not a Trajectory, so this buffer cannot tell its episodes.")


def closed(rows: Trajectory) -> Trajectory:
    """One episode's rows, ending in a boundary row.

    Where that is missing, a true end gets a repeat of its last observation, from which nothing
    bootstraps. Any other episode loses its last action, whose outcome nobody knows.
    """
    if rows.step_type[-1] == LAST and (rows.next_step_type[-2:-1] == LAST).all():
        return rows
    steps = np.arange(len(rows.step_type), dtype=np.int64)
    if rows.step_type[-1] != LAST and _is_true_end(rows):
        steps = np.append(steps, steps[-1])
    rows = tf.nest.map_structure(lambda field: field[steps], rows)
    rows.step_type[-1], rows.next_step_type[-2:-1], rows.next_step_type[-1] = LAST, LAST, FIRST
    for field, value in ((rows.reward, 0), (rows.discount, 1)):
        for leaf in tf.nest.flatten(field):
            leaf[-1] = value
    return rows


def stands_out(lost: np.ndarray, others: np.ndarray) -> bool:
    """Whether leaving the `lost` rewards out would change what the data says."""
    if not (lost.any() and others.size):
        return False
    has_new_sign = not {*np.unique(np.sign(lost))} <= {0, *np.unique(np.sign(others))}
    sizes = [(size(np.abs(lost)), size(np.abs(others))) for size in (np.mean, np.max)]
    return has_new_sign or any(own > _TELLING_RATIO * usual for own, usual in sizes)


def check_last_reward(rows: Trajectory, any_reward: bool) -> None:
    """Refuses an episode whose last step has a reward that matters, and no known outcome.

    With `any_reward`, each reward matters on a step that claims to end the episode.
    """
    if rows.step_type[-1] == LAST or _is_true_end(rows):
        return
    for rewards in tf.nest.flatten(rows.reward):
        claims_end = any_reward and rows.next_step_type[-1] == LAST
        if rewards[-1].any() if claims_end else stands_out(rewards[-1:], rewards[:-1]):
            raise ValueError(
                "The episode's last step has neither a boundary row after it nor a discount of 0, "
                "so its reward would be lost. If it is a true end, give it the discount 0, which "
                "trajectory.from_episode does not do by itself. Otherwise add the final "
                "observation, as datasets.episode takes it, or set that reward to 0."
            )


def _is_true_end(rows: Trajectory) -> bool:
    stopped = not any(discount[-1].any() for discount in tf.nest.flatten(rows.discount))
    return bool(rows.next_step_type[-1] == LAST) and stopped


def spans(
    step_type: np.ndarray, next_step_type: np.ndarray, has_true_end: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops of the episodes that both begin and end in one environment's rows.

    `has_true_end` tells of the newest row, which then needs no boundary row.
    """
    if not len(step_type):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    cuts = 1 + np.flatnonzero(_padding.episode_breaks(step_type[:-1], step_type[1:]))
    starts, stops = np.append(0, cuts), np.append(cuts, len(step_type))
    has_ended = (stops < len(step_type)) | (step_type[-1] == LAST) | has_true_end
    has_step = (stops - starts > 1) | (next_step_type[starts] == LAST)
    whole = (step_type[starts] == FIRST) & has_ended & has_step
    return starts[whole], stops[whole]


def split(rows: Trajectory, lengths: Sequence[int] | np.ndarray) -> Iterator[Trajectory]:
    """The episodes that lie end to end in `rows`. Those without a transition are left out."""
    fields = [np.asarray(field) for field in tf.nest.flatten(rows)]
    for stop, length in zip(np.cumsum(lengths), lengths):
        own = [field[stop - length : stop].copy() for field in fields]
        episode = closed(tf.nest.pack_sequence_as(rows, own))
        if len(episode.step_type) > 1:
            yield episode


def groups(lengths: np.ndarray, rows: int) -> list[np.ndarray]:
    """The indices of neighbouring episodes that have about `rows` rows together."""
    cuts = 1 + np.flatnonzero(np.diff((np.cumsum(lengths) - lengths) // rows))
    return np.split(np.arange(len(lengths), dtype=np.int64), cuts) if len(lengths) else []


def checked(spec: RowSpec, episodes: Iterable[Any], most_rows: int, limit: str) -> Iterator[Fields]:
    """Each episode in the spec's dtypes. `limit` is the argument that sets `most_rows`."""
    require_trajectories(spec)
    for number, episode in enumerated(episodes):
        try:
            check_steps(episode)
            rows = spec.pack(spec.arrays(episode, lossless_casts=True))
            check_last_reward(rows, any_reward=True)
            fields = tf.nest.flatten(closed(rows))
            if len(fields[0]) > most_rows:
                raise ValueError(
                    f"It has {len(fields[0]):,} rows, but {most_rows:,} fit. Raise {limit}."
                )
        except ValueError as error:
            raise ValueError(f"Episode {number} cannot be added. {error}") from None
        if len(fields[0]) > 1:
            yield fields


def enumerated(episodes: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    if isinstance(episodes, Trajectory):
        raise ValueError("Give an iterable of episodes. For a single one, pass [episode].")
    return enumerate(episodes)


def check_steps(episode: Any) -> None:
    """That the rows are those of one episode, from its start."""
    if not isinstance(episode, Trajectory):
        raise ValueError(
            f"It is a {type(episode).__name__}, but must be a Trajectory. datasets.episode builds "
            "one from arrays."
        )
    step_type = np.asarray(episode.step_type)
    if step_type.ndim != 1 or not len(step_type):
        raise ValueError(
            f"`step_type` has shape {step_type.shape}, but must be [T], with no batch."
        )
    if step_type[0] != FIRST or _padding.episode_breaks(step_type[:-1], step_type[1:]).any():
        raise ValueError(
            "`step_type` must be FIRST in row 0 and nowhere else, and LAST only in the last row."
        )


def joined(episodes: Sequence[Fields]) -> Fields:
    return [np.concatenate(parts) for parts in zip(*episodes)]
