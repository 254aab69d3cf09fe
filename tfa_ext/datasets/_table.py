"""Episodes from a table with one row for each step."""

import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._tf._graph import Nest
from tfa_ext.datasets import _arrays, _fields, _frames
from tfa_ext.datasets._columns import Columns
from tfa_ext.datasets._fields import Names, listed
from tfa_ext.replay_buffers._core import episodes as whole


def from_table(
    table: str | os.PathLike[str] | pd.DataFrame,
    *,
    episode: Names,
    observation: Names | Mapping[str, Names],
    action: Names,
    reward: Names,
    terminated: Names | None = None,
    step: Names | None = None,
    mask: Names | None = None,
    action_bounds: _fields.Bounds | None = None,
    categories: Mapping[str, Sequence[Any]] | None = None,
    last_reward: _arrays.LastReward = None,
    decimal: Literal[".", ","] | None = None,
    date_format: str | None = None,
) -> "Table":
    """Reads a log with one row for each step, and prints what it found on standard error.

    A row holds an observation, the action that was taken on it, and the reward that followed. An
    episode's last row may leave the action blank, and then gives the final observation.

    Args:
      table: A CSV or Parquet file, or a data frame.
      episode: The column, or columns, whose values tell episodes apart.
      observation: Columns of numbers, which become one float32 vector. With a column of categories
        among them, each becomes an entry of a dict. A dict of names chooses the entries itself.
      action: Categories and whole numbers are discrete, and other numbers a float32 vector.
      reward: Several columns are summed.
      terminated: Marks a true end, with 1 or true. Any other episode was cut off.
      step: Numbers, dates or times that order an episode's rows. By default, the table does.
      mask: A flag for each discrete action, which becomes the observation's `action_mask`.
      action_bounds: `(low, high)`, each a number or a list. By default, those of the logged
        actions. Floats make whole numbers a float action.
      categories: The values of a column in the order of their codes, by the column's name. It also
        makes categories of numbers. By default, a column of words has its own, sorted.
      last_reward: For the last step of an episode that has neither a true end nor a final
        observation: `'keep'` takes it as a true end, and `'drop'` leaves it out. By default it is
        left out, but the table is refused where such rewards are far larger than the others, or of
        another sign.
      decimal: The decimal mark, where the numbers do not show it.
      date_format: For `step`, where day and month can be swapped, such as `'%d/%m/%Y'`.

    Returns:
      The episodes, in the order of their labels, with their specs.

    Raises:
      FileNotFoundError: If there is no such file.
      ValueError: If a column is missing, a cell is blank or unreadable, a step repeats or is
        missing, or `last_reward` is needed. The message gives the line and column.
      ImportError: For a Parquet file, if the `parquet` extra is not installed.
    """
    _arrays.check_choice(last_reward)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    needed = {"episode": episode, "observation": observation, "action": action, "reward": reward}
    for keyword, given in needed.items():
        if not listed(given):
            raise ValueError(f"{keyword} must name a column or several.")
    if unused := set(categories or ()) - {*listed(observation), *listed(action)}:
        raise ValueError(f"categories names {sorted(unused)}, which is no observation or action.")
    groups = (*needed.values(), terminated, step, mask)
    names = list(dict.fromkeys(name for group in groups for name in listed(group)))
    source = table if isinstance(table, pd.DataFrame) else Path(table).expanduser()
    title = str(source) if isinstance(source, Path) else "the data frame"
    try:
        frame, mark = _frames.read(source, names, listed(episode), decimal)
        if frame.empty:
            raise ValueError("it has no rows.")
        columns = Columns(frame, mark, date_format, categories or {})
        actions = _fields.action(columns, action, action_bounds)
        seen = _fields.observation(columns, observation)
        if mask is not None:
            seen = _fields.with_mask(seen, columns, mask, actions)
        order = _Order(columns, listed(episode), listed(step))
        steps = _steps(columns, order, seen, actions, listed(reward), listed(terminated))
        found = Table(_settled(steps, last_reward), seen.spec, actions.spec, columns.categories)
    except ValueError as error:
        raise ValueError(f"Cannot read {title}: {str(error).strip()}") from None
    print(f"Read {title}: {found}", file=sys.stderr)
    return found


@dataclasses.dataclass(frozen=True)
class _Steps:
    """A table's rows in order. The last four have an entry for each episode."""

    observation: Nest
    action: np.ndarray
    reward: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    has_final: np.ndarray
    terminated: np.ndarray

    @property
    def loses_last(self) -> np.ndarray:
        return ~(self.has_final | self.terminated)

    @property
    def lengths(self) -> np.ndarray:
        """The steps with a known outcome."""
        return self.stops - self.starts - self.has_final - self.loses_last


class Table:
    """The episodes that `from_table` has read, as `[T, ...]` trajectories. `len` counts them.

    Args:
      steps: Their rows.
      observation_spec: Array specs, nested as an observation is.
      action_spec: A bounded array spec.
      categories: The values of each column of categories, in the order of their codes.

    Attributes:
      observation_spec: As above.
      action_spec: As above.
      categories: As above.
      num_rows: The rows of all episodes: their steps, and a boundary row for each.
      returns: Each episode's logged return, with the reward of a last step that was left out.
    """

    def __init__(
        self,
        steps: _Steps,
        observation_spec: Nest,
        action_spec: Nest,
        categories: dict[str, list[Any]],
    ) -> None:
        self._steps, self._kept = steps, np.flatnonzero(steps.lengths > 0)
        self.observation_spec, self.action_spec = observation_spec, action_spec
        self.categories = categories
        self.num_rows = int((steps.lengths[self._kept] + 1).sum())
        self.returns = np.add.reduceat(steps.reward, steps.starts, dtype=float)[self._kept]

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[Trajectory]:
        return filter(None, map(self._episode, self._kept))

    def __str__(self) -> str:
        steps = self._steps
        lines = [
            f"{len(self):,} episodes with {self.num_rows - len(self):,} steps, and "
            f"{steps.terminated.sum():,} true ends.",
            f"observation: {_fields.described(self.observation_spec)}",
            f"action: {_fields.described(self.action_spec)}",
            *(f"categories of {name}: {values}" for name, values in self.categories.items()),
        ]
        if len(lost := steps.reward[steps.stops[steps.loses_last] - 1]):
            lines.append(
                f"left out: the last step of {len(lost):,} episodes, with rewards of "
                f"{lost.sum():g} in all, as neither a true end nor a final observation follows"
            )
        return "\n  ".join(lines)

    def _episode(self, number: int) -> Trajectory | None:
        steps = self._steps
        start, stop = steps.starts[number], steps.stops[number]
        seen = tf.nest.map_structure(lambda leaf: leaf[start:stop].copy(), steps.observation)
        taken = slice(start, stop - steps.has_final[number])
        return _arrays.from_steps(
            seen, steps.action[taken], steps.reward[taken], steps.terminated[number]
        )


class _Order:
    """Sorts a table's rows by episode, and then by step.

    Attributes:
      rows: The table's rows, in that order.
      is_last: For each of the table's rows, whether it is its episode's last.
      stops: Where in `rows` each episode stops.
    """

    def __init__(self, columns: Columns, episode: list[str], step: list[str]) -> None:
        labels, times = list(map(columns.ranks, episode)), list(map(columns.times, step))
        self.rows = np.lexsort([*labels, *times][::-1])
        goes_on = np.all([np.diff(label[self.rows]) == 0 for label in labels], axis=0)
        self.is_last = self.unsorted(np.append(~goes_on, True))
        self.stops = 1 + np.flatnonzero(np.append(~goes_on, True))
        if not step:
            return
        pauses = [np.diff(time[self.rows]) for time in times]
        repeats = goes_on & ~np.any(pauses, axis=0)
        problem = "repeats a step of its episode. Remove the row, or name more columns in episode."
        columns.require(self.unsorted(np.append(True, ~repeats)), step[-1], problem)
        is_counter = len(step) == 1 and 2 * (pauses[0][goes_on] == 1).sum() > goes_on.sum()
        skips = goes_on & (pauses[0] > 1) & is_counter
        problem = "follows a missing step. Add it, or start a new episode here."
        columns.require(self.unsorted(np.append(True, ~skips)), step[0], problem)

    def unsorted(self, values: np.ndarray) -> np.ndarray:
        """From this order to the table's."""
        result = np.empty_like(values)
        result[self.rows] = values
        return result


def _steps(
    columns: Columns,
    order: _Order,
    seen: _fields.Field,
    actions: _fields.Field,
    reward: list[str],
    terminated: list[str],
) -> _Steps:
    for name, blank in seen.blanks.items():
        columns.require(~blank, name, "is no observation. Fill it, or leave its episode out.")
    is_final = order.is_last & np.all(list(actions.blanks.values()), axis=0)
    for name, blank in actions.blanks.items():
        problem = "is no action. Only an episode's last row may have none."
        columns.require(is_final | ~blank, name, problem)
    rewards = np.zeros(len(is_final), np.float32)
    for name in reward:
        paid = columns.numbers(name)
        if paid.ndim > 1:
            raise ValueError(f"the column {name} holds arrays, but a reward is one number.")
        columns.require(is_final | ~np.isnan(paid), name, "is no reward. Write 0 for none.")
        problem = "has no action, and would be lost. Put a reward beside the action that earned it."
        columns.require(~is_final | (np.nan_to_num(paid) == 0), name, problem)
        rewards += np.nan_to_num(paid)

    starts, ends = np.append(0, order.stops[:-1]), np.zeros_like(is_final)
    may_end = order.is_last | order.unsorted(np.append(is_final[order.rows][1:], False))
    for name in terminated:
        flags = columns.flags(name).reshape(len(ends), -1).any(axis=1)
        problem = "ends an episode that has later rows. Name the columns that tell episodes apart."
        columns.require(may_end | ~flags, name, problem)
        ends |= flags
    in_order = tf.nest.map_structure(
        lambda v: v[order.rows], (seen.values, actions.values, rewards)
    )
    has_final = is_final[order.rows[order.stops - 1]]
    has_ended = np.logical_or.reduceat(ends[order.rows], starts)
    return _Steps(in_order[0], in_order[1], in_order[2], starts, order.stops, has_final, has_ended)


def _settled(steps: _Steps, last_reward: _arrays.LastReward) -> _Steps:
    """Decides about the last steps whose outcome is unknown."""
    if last_reward == "keep":
        return dataclasses.replace(steps, terminated=steps.terminated | steps.loses_last)
    is_other = np.ones(len(steps.reward), bool)
    is_other[steps.stops[steps.loses_last | steps.has_final] - 1] = False
    lost, others = steps.reward[steps.stops[steps.loses_last] - 1], steps.reward[is_other]
    if last_reward is None and whole.stands_out(lost, others):
        _arrays.refuse_losing("episodes pay on a last row that `terminated` does not mark")
    if not (steps.lengths > 0).any():
        raise ValueError(
            "no step has a known outcome. Check the columns of episode, and name terminated."
        )
    return steps
