"""Trajectories whose observations say where each row came from."""

import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import Trajectory

FIRST, MID, LAST = 0, 1, 2

SPEC = Trajectory(
    step_type=tf.TensorSpec([], tf.int32),
    observation=tf.TensorSpec([3], tf.float32),
    action=BoundedTensorSpec([], tf.int64, 0, 1),
    policy_info=(),
    next_step_type=tf.TensorSpec([], tf.int32),
    reward=tf.TensorSpec([], tf.float32),
    discount=tf.TensorSpec([], tf.float32),
)


class Row(NamedTuple):
    env: int
    episode: int
    step: int
    step_type: int
    next_step_type: int
    reward: float
    discount: float

    def as_padding(self):
        return self._replace(step_type=LAST, next_step_type=FIRST, reward=0.0)

    @property
    def true_end(self):
        return self.next_step_type == LAST and self.discount == 0


def episode(actions, end="terminal", env=0, number=0):
    """`end` is 'terminal', 'limit', 'cut' (no end at all) or 'no_boundary'."""
    rows = [
        Row(env, number, step, MID if step else FIRST, MID, 1.0, 1.0) for step in range(actions)
    ]
    if end != "cut":
        rows[-1] = rows[-1]._replace(next_step_type=LAST, discount=float(end == "limit"))
    if end in ("terminal", "limit"):
        rows.append(Row(env, number, actions, LAST, FIRST, 0.0, 1.0))
    return rows


def stream(plan, env=0):
    """Endless rows of one environment, cycling through `plan`: lengths or (length, end)."""
    for number, item in enumerate(itertools.cycle(plan)):
        actions, end = item if isinstance(item, tuple) else (item, "terminal")
        yield from episode(actions, end, env, number)


def columns(plans, count):
    """`count` lists of one row for each environment."""
    streams = [stream(plan, env) for env, plan in enumerate(plans)]
    return [[next(rows) for rows in streams] for _ in range(count)]


def to_trajectory(rows):
    """A `Row`, or nested lists of them, as NumPy arrays."""
    table = np.asarray(rows, np.float32)
    return Trajectory(
        step_type=table[..., 3].astype(np.int32),
        observation=table[..., :3],
        action=table[..., 2].astype(np.int64) % 2,
        policy_info=(),
        next_step_type=table[..., 4].astype(np.int32),
        reward=table[..., 5],
        discount=table[..., 6],
    )


def to_rows(trajectory):
    """The inverse of `to_trajectory`, as nested tuples."""
    scalars = (
        trajectory.step_type,
        trajectory.next_step_type,
        trajectory.reward,
        trajectory.discount,
    )
    table = np.concatenate([trajectory.observation, np.stack(scalars, -1)], -1)

    def convert(values):
        if values.ndim == 1:
            return Row(*map(int, values[:5]), *map(float, values[5:]))
        return tuple(convert(value) for value in values)

    return convert(table)


def padded(rows, length):
    """The padding rule, in plain Python."""
    rows = list(rows[:length])
    if len(rows) < length and not rows[-1].true_end:
        rows[-1] = rows[-1].as_padding()
    return tuple(rows + [rows[-1].as_padding()] * (length - len(rows)))


def fill(buffer, plans, count):
    added = columns(plans, count)
    for column in added:
        buffer.add_batch(to_trajectory(column))
    return added
