"""Opens a run's logs, and holds some of their episodes out."""

import collections
import hashlib
import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import Trajectory

from tfa_ext import datasets
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import gym_spaces
from tfa_ext.environments._wrappers import action_masks
from tfa_ext.shapes._padding import FIRST
from tfa_ext.training._demonstrations import fitting
from tfa_ext.training._log_files import spaces
from tfa_ext.training._reading.adapter import TaskAdapter
from tfa_ext.training.presets._offline import IN_MEMORY

# An estimate needs three for its interval, and a run makes two, on episodes of their own.
_FEWEST_HELD_OUT, _FEWEST_EPISODES = 3, 8
_EXAMPLE = '{"episode": "id", "observation": ["stock"], "action": "order", "reward": "profit"}'


class Part:
    """Whole episodes, as an agent sees them.

    Attributes:
      rows: `[N, ...]`, one episode after another.
      starts: Each episode's first row.
      lengths: Each one's rows, with its boundary row.
      returns: Each one's logged return, with the reward of a last step that was left out.
    """

    def __init__(self, rows: Trajectory, returns: np.ndarray) -> None:
        self.rows, self.returns = rows, returns
        self.starts = np.flatnonzero(self.rows.step_type == FIRST)
        self.lengths = np.diff(self.starts, append=len(self.rows.step_type))

    def places(self, episodes: np.ndarray) -> np.ndarray:
        """The rows of those episodes, in that order."""
        lengths = self.lengths[episodes]
        shifts = self.starts[episodes] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum(), dtype=np.int64) + np.repeat(shifts, lengths)

    def at_most(self, rows: int) -> "Part":
        """Its first episodes, which stand for all, since they are in no order."""
        count = max(int((np.cumsum(self.lengths) <= rows).sum()), _FEWEST_HELD_OUT)
        return Part(self.take(slice(self.lengths[:count].sum())), self.returns[:count])

    def take(self, places: np.ndarray | slice) -> Trajectory:
        return tf.nest.map_structure(lambda leaf: leaf[places], self.rows)


class Split(NamedTuple):
    """The episodes to learn from, those that choose the best policy, and those to report on."""

    learning: Part
    choosing: Part | None
    reporting: Part
    returns: np.ndarray
    """The logged return of every episode."""


class Logs:
    """Episodes in memory, each with a key that its content decides.

    A run stores the two keys at which it cut them into a `Split`. So an episode stays on its side
    when the file is sorted, converted or grows, and none that was learned from is reported on.
    """

    def __init__(
        self,
        source: Any,
        columns: Mapping[str, Any],
        action_spec: Nest = None,
        categories: Mapping[str, Any] | None = None,
    ) -> None:
        """A table's actions and categories are read as the last two say, if they are known."""
        if isinstance(source, str) and source == IN_MEMORY:
            raise ValueError("This run's logs were no file. Pass them again, as logs=.")
        is_path = isinstance(source, str | os.PathLike)
        if is_path and not source:
            raise ValueError("There are no logs. Give a table or a dataset as logs (--logs).")
        self.name = str(source) if is_path else "the logs"
        if is_path and not Path(source).expanduser().exists():
            raise FileNotFoundError(f"There are no logs at {source}. Give their place as --logs.")
        if is_path and Path(source).expanduser().is_dir():
            source = datasets.read(source)
        elif is_path or isinstance(source, pd.DataFrame):
            source = _table(source, columns, action_spec, categories)
        if isinstance(source, datasets.Table):
            self._episodes, self._categories = list(source), source.categories
            self._specs = source.observation_spec, source.action_spec
            self._returns = source.returns
        elif isinstance(source, datasets.Dataset):
            self._episodes = list(fitting.with_masks(source, action_masks.FIELD))
            self._categories, self._specs = {}, _specs_of(source, self._episodes[:1])
            self._returns = np.array([e.reward[:-1].sum(dtype=float) for e in self._episodes])
        else:
            raise ValueError(
                "logs must be a path, a data frame, a datasets.Table or a datasets.Dataset, not a "
                f"{type(source).__name__}."
            )
        if len(self._episodes) < _FEWEST_EPISODES:
            raise ValueError(
                f"At least {_FEWEST_EPISODES} episodes are needed, since some are held out, and "
                f"{self.name} has {len(self._episodes)}. Cut a long log into pieces, such as weeks."
            )
        self._keys = _keys(self._episodes)

    def spaces(self, held_out: float) -> dict[str, Any]:
        """What a run stores, as JSON."""
        rows, count = _joined(self._episodes), len(self._episodes)
        reporting = max(round(count * held_out * 2 / 3), _FEWEST_HELD_OUT)
        learning = max(count - reporting - max(round(count * held_out / 3), _FEWEST_HELD_OUT), 1)
        cuts = learning, max(count - reporting, learning + _FEWEST_HELD_OUT)
        return {
            "observation": spaces.described(self._specs[0], rows.observation, is_action=False),
            "action": spaces.described(self._specs[1], rows.action, is_action=True),
            "categories": self._categories,
            "cuts": np.sort(self._keys)[list(cuts)].tolist(),
        }

    def count_from(self, cut: int) -> int:
        return int((self._keys >= cut).sum())

    def split(self, adapter: TaskAdapter, cuts: Sequence[int] | None) -> Split:
        """Without `cuts`, the policy has seen none of the episodes, so half are reported on."""
        cuts = cuts or [np.sort(self._keys)[len(self._keys) // 2]] * 2
        order = np.argsort(self._keys)
        sides = np.split(order, np.searchsorted(self._keys[order], cuts))
        if not len(sides[0]) or len(sides[2]) < _FEWEST_HELD_OUT:
            raise ValueError(
                f"The run holds out {len(sides[2])} of the {len(order)} episodes of {self.name}. "
                f"An estimate needs {_FEWEST_HELD_OUT} of those, and some others. Give more."
            )
        fitted = list(fitting.Fitter(adapter).each(self._episodes, self.name))

        def part(side: np.ndarray) -> Part:
            return Part(_joined(fitted[at] for at in side), self._returns[side])

        choosing = part(sides[1]) if len(sides[1]) >= _FEWEST_HELD_OUT else None
        return Split(part(sides[0]), choosing, part(sides[2]), self._returns)


def _table(
    source: Any, columns: Mapping[str, Any], action_spec: Nest, categories: Mapping[str, Any] | None
) -> datasets.Table:
    try:
        inspect.signature(datasets.from_table).bind(source, **columns)
    except TypeError as error:
        raise ValueError(
            f"columns must hold the keywords of datasets.from_table: {error}. For example, "
            f"--columns='{_EXAMPLE}'."
        ) from None
    known: dict[str, Any] = {"categories": categories}
    if isinstance(action_spec, BoundedArraySpec):
        known["action_bounds"] = np.ravel(action_spec.minimum), np.ravel(action_spec.maximum)
    return datasets.from_table(source, **{**known, **columns})


def _specs_of(dataset: datasets.Dataset, episodes: Sequence[Trajectory]) -> tuple[Nest, Nest]:
    observation, action = map(gym_spaces.to_spec, (dataset.observation_space, dataset.action_space))
    for seen in (episode.observation for episode in episodes):
        if len(tf.nest.flatten(seen)) > len(tf.nest.flatten(observation)):
            mask = BoundedArraySpec(seen[action_masks.FIELD].shape[1:], np.int32, 0, 1)
            observation = action_masks.with_mask(observation, mask)
    return observation, action


def _joined(episodes: Iterable[Trajectory]) -> Trajectory:
    return tf.nest.map_structure(lambda *leaves: np.concatenate(leaves), *episodes)


def _keys(episodes: Iterable[Trajectory]) -> np.ndarray:
    """Copies of an episode get different keys, or a task with few would be split unevenly."""
    seen, keys = collections.Counter[bytes](), []
    for episode in episodes:
        leaves = tf.nest.flatten((episode.observation, episode.action, episode.reward))
        digest = hashlib.sha256(
            b"".join(np.asarray(leaf, "<f4").tobytes() for leaf in leaves)
        ).digest()
        seen[digest] += 1
        digest = hashlib.sha256(digest + b"%d" % seen[digest]).digest()
        keys.append(int.from_bytes(digest[:6], "big"))
    return np.array(keys, np.int64)
