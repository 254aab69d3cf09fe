"""Reads a Minari dataset."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tf_agents.trajectories import Trajectory

from tfa_ext._system import _versions
from tfa_ext.datasets import _layouts, _spaces

DATA, METADATA, DRAFT_PREFIX = "data", "metadata.json", ".partial-"
DISCOUNTS = "tfa_ext_discount"
"""The entry of an episode's `infos` for discounts that its terminations do not imply."""

# HDF5 caches what it has seen of each episode for as long as the file is open.
_EPISODES_AN_OPENING = 128
# Without the spaces, Minari would import and build the environment that the file names.
_NEEDED = ("dataset_id", "total_episodes", "total_steps", "observation_space", "action_space")


def storage_module() -> Any:
    return _versions.require("minari.dataset.minari_storage", "minari")


def read(path: str | os.PathLike[str]) -> "Dataset":
    """Opens a Minari dataset. It imports nothing that the dataset names, and downloads nothing.

    Args:
      path: The dataset's folder, such as `~/.minari/datasets/D4RL/door/human-v2`.

    Returns:
      Its episodes, which are read one at a time, as often as you go through them.

    Raises:
      FileNotFoundError: If there is no dataset.
      ValueError: If it is damaged or unfinished. Damage inside an episode shows when that is read.
      ImportError: If the `minari` extra is not installed.
    """
    return Dataset(path)


class Dataset:
    """The episodes of a Minari dataset, as `[T, ...]` trajectories. `len` counts them.

    Args:
      path: The dataset's folder.

    Attributes:
      path: That folder.
      num_rows: The rows of all episodes: their steps, and a boundary row for each.
      observation_space: A gymnasium space.
      action_space: Another.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        storage, data = storage_module().MinariStorage, self._find_data()
        with self._explaining_damage():
            metadata = storage.read_raw_metadata(data)
            if missing := [name for name in _NEEDED if name not in metadata]:
                raise ValueError(f"{METADATA} has no {missing[0]}")
            self._storage = storage.read(data)
            self._episodes = len(range(metadata["total_episodes"]))
            self.num_rows = int(metadata["total_steps"]) + self._episodes
            if self._episodes:
                list(self._storage.get_episode_metadata([self._episodes - 1]))
        self.observation_space = self._storage.observation_space
        self.action_space = self._storage.action_space

    def __len__(self) -> int:
        return self._episodes

    def __iter__(self) -> Iterator[Trajectory]:
        rows = 0
        with contextlib.closing(iter(self._stored())) as stored:
            for number in range(self._episodes):
                with self._explaining_damage(f"episode {number}: "):
                    steps = next(stored)
                    rows += len(steps["rewards"]) + 1
                    episode = self._convert(steps)
                if episode is not None:
                    yield episode
        with self._explaining_damage():
            if rows != self.num_rows:
                raise ValueError(f"it holds {rows:,} rows, but {METADATA} counts {self.num_rows:,}")

    def _stored(self) -> Any:
        numbers = range(self._episodes)
        for start in numbers[::_EPISODES_AN_OPENING]:
            yield from self._storage.get_episodes(numbers[start : start + _EPISODES_AN_OPENING])

    def _convert(self, steps: dict[str, Any]) -> Trajectory | None:
        terminations = np.asarray(steps["terminations"], bool).reshape(len(steps["rewards"]))
        discounts = (steps.get("infos") or {}).get(DISCOUNTS)
        return _layouts.from_steps(
            _spaces.restored(self.observation_space, steps["observations"]),
            _spaces.restored(self.action_space, steps["actions"]),
            steps["rewards"],
            terminations[-1:].any(),
            ~terminations if discounts is None else discounts[1:],
        )

    def _find_data(self) -> Path:
        for data in (self.path / DATA, self.path):
            if (data / METADATA).is_file():
                return data
        if (self.path / DATA).is_dir() or any(self.path.glob(f"{DRAFT_PREFIX}*")):
            raise ValueError(
                f"The dataset {self.path} is unfinished: it has no {DATA}/{METADATA}. Wait for "
                "its writer, or record it again."
            )
        raise FileNotFoundError(
            f"{self.path} holds no Minari dataset: it has no {DATA}/{METADATA}. Give the folder of "
            "one. Minari keeps its downloads under ~/.minari/datasets."
        )

    @contextlib.contextmanager
    def _explaining_damage(self, where: str = "") -> Iterator[None]:
        """Minari and HDF5 report damage by errors of many kinds, which name no file."""
        try:
            yield
        except (ImportError, MemoryError, PermissionError):
            raise
        except Exception as error:
            raise ValueError(
                f"The dataset {self.path} is damaged or unfinished ({where}"
                f"{str(error) or type(error).__name__}). Record or download it again."
            ) from error
