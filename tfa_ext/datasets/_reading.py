"""Reads a Minari dataset."""

import contextlib
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._system import _versions
from tfa_ext._tf._graph import Nest
from tfa_ext.datasets import _arrays, _draft, _pictures, _spaces
from tfa_ext.datasets._draft import ARRAYS, DATA, METADATA

DISCOUNTS = "tfa_ext_discount"
"""The entry of an episode's `infos` for discounts that its terminations do not imply."""
CHECKSUM = "tfa_ext_checksum"
"""An episode's attribute. HDF5's own would cover an array's bytes, but not how they are read."""
TRUE_SPACES = "tfa_ext_spaces"
"""The entry of the metadata for the spaces, where Minari is told others."""
SPACES = ("observation_space", "action_space")

# HDF5 caches what it has seen of each episode for as long as the file is open.
_EPISODES_AN_OPENING = 128


def storage_module() -> Any:
    return _versions.require("minari.dataset.minari_storage", "minari")


def checksum(episode: Trajectory, spaces: list[str]) -> int:
    """Of all that is stored about an episode, with its dataset's serialised `spaces`."""
    taken = episode.action, np.float32(episode.reward), np.float32(episode.discount)
    stored = episode.observation, tf.nest.map_structure(lambda leaf: leaf[:-1], taken)
    total = zlib.crc32("".join(spaces).encode())
    for leaf in tf.nest.flatten(stored):
        is_text = leaf.dtype.kind in "OUS"
        content = b"\0".join(map(_spaces.as_bytes, leaf)) if is_text else leaf.tobytes()
        total = zlib.crc32(content, total)
    return total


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
        storage, self._data = storage_module().MinariStorage, self._find_data()
        spaces = _versions.require("minari.serialization", "minari")
        with self._explaining_damage():
            metadata = storage.read_raw_metadata(self._data)
            if "dataset_id" not in metadata:
                raise ValueError(f"{METADATA} has no dataset_id")
            if missing := [name for name in SPACES if name not in metadata]:
                raise _pictures.UnreadableError(
                    f"it has no {missing[0]}, and code that a file names is not run. If you "
                    "trust it, load it with Minari and pass its episodes to datasets.episode."
                )
            self._spaces = metadata.get(TRUE_SPACES) or [metadata[name] for name in SPACES]
            self.observation_space, self.action_space = map(spaces.deserialize_space, self._spaces)
            self._is_hdf5 = metadata["data_format"] == "hdf5"
            self._episodes = len(range(metadata["total_episodes"]))
            self.num_rows = int(metadata["total_steps"]) + self._episodes
            list(self._stored(range(self._episodes)[-1:]))

    def __len__(self) -> int:
        return self._episodes

    def __iter__(self) -> Iterator[Trajectory]:
        return (episode for episode, _ in self._with_info(None))

    def _with_info(self, key: str | None) -> Iterator[tuple[Trajectory, Nest]]:
        """Each episode, and the rows of that entry of its `infos`, or `None`."""
        rows = 0
        with contextlib.closing(self._stored(range(self._episodes))) as stored:
            for number in range(self._episodes):
                with self._explaining_damage(f"episode {number}: "):
                    steps = next(stored)
                    rows += len(steps["rewards"]) + 1
                    episode, info = self._convert(steps), _info(steps, key)
                if episode is not None:
                    yield episode, info
        with self._explaining_damage():
            if rows != self.num_rows:
                raise ValueError(f"it holds {rows:,} rows, but {METADATA} counts {self.num_rows:,}")

    def _stored(self, numbers: range) -> Any:
        """Each episode's HDF5 group or, for another format, Minari's dict."""
        if not self._is_hdf5:
            yield from storage_module().MinariStorage.read(self._data).get_episodes(numbers)
            return
        for start in range(0, len(numbers), _EPISODES_AN_OPENING):
            with _versions.require("h5py", "minari").File(self._data / ARRAYS, "r") as file:
                for number in numbers[start : start + _EPISODES_AN_OPENING]:
                    yield file[f"episode_{number}"]

    def _convert(self, steps: Any) -> Trajectory | None:
        terminations = np.asarray(steps["terminations"][:], bool).reshape(len(steps["rewards"]))
        discounts = _info(steps, DISCOUNTS)
        episode = _arrays.from_steps(
            _spaces.restored(self.observation_space, steps["observations"], "observations"),
            _spaces.restored(self.action_space, steps["actions"], "actions"),
            steps["rewards"][:],
            terminations[-1:].any(),
            ~terminations if discounts is None else discounts[1:],
        )
        wanted = steps.attrs.get(CHECKSUM) if self._is_hdf5 else None
        if wanted is not None and wanted != (episode and checksum(episode, self._spaces)):
            raise ValueError("its checksum does not match")
        return episode

    def _find_data(self) -> Path:
        for data in (self.path / DATA, self.path / _draft.REPLACED, self.path):
            if (data / METADATA).is_file():
                return data
        if (self.path / DATA).is_dir() or any(self.path.glob(f"{_draft.PREFIX}*")):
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
        except _pictures.UnreadableError as error:
            raise ValueError(f"The dataset {self.path} cannot be read: {where}{error}") from None
        except NotImplementedError as error:
            raise ValueError(
                f"The dataset {self.path} cannot be read: {where}{error} Try a later Minari."
            ) from None
        except Exception as error:
            raise ValueError(
                f"The dataset {self.path} is damaged or unfinished ({where}"
                f"{str(error) or type(error).__name__}). Take another copy of it."
            ) from error


def _info(steps: Any, key: str | None) -> Nest:
    def arrays(stored: Any) -> Nest:
        if not isinstance(stored, Mapping | tuple):
            return _pictures.decoded(np.asarray(stored[:]), None, f"infos/{key}")
        is_dict = isinstance(stored, Mapping) and "_index_0" not in stored
        parts = [stored[name] for name in sorted(stored)] if is_dict else _spaces.members_of(stored)
        return tuple(map(arrays, parts))

    infos = steps.get("infos") if key else None
    return arrays(infos[key]) if infos and key in infos else None
