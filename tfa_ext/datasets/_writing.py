"""Writes a Minari dataset.

Minari makes the folder and its metadata. The arrays go in through h5py, in Minari's layout, since
its own writer turns images into JPEG, and in 0.5.3 any other uint8 array of two or three axes too.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._system import _versions
from tfa_ext._tf._graph import Nest
from tfa_ext.datasets import _draft, _pictures, _reading, _spaces
from tfa_ext.datasets._table import Table
from tfa_ext.replay_buffers._core import episodes as whole

# Minari refuses a version that is newer than itself, and reads picture files from 0.5.3 on.
_PLAIN_VERSION, _PICTURES_VERSION = "0.5.0", "0.5.3"
# From this format on, HDF5 has checksums on its own structures.
_HDF5_FORMAT = ("v110", "v110")


def write(
    path: str | os.PathLike[str],
    episodes: Iterable[Trajectory],
    *,
    overwrite: bool = False,
    observation_spec: Nest = None,
    action_spec: Nest = None,
) -> int:
    """Saves episodes as a Minari dataset, one at a time. It appears whole or not at all.

    Observations, actions, rewards and discounts come back bit for bit. `policy_info` is left out.

    Args:
      path: The dataset's folder. Minari finds it by name if it lies in Minari's own folder and
        ends in a version, as in `~/.minari/datasets/mine-v0`.
      episodes: `[T, ...]` trajectories, as `buffer.episodes()` or `read` gives them.
      overwrite: Whether to replace a dataset that is there.
      observation_spec: Gives the dataset's space its bounds. By default, those of the dtype, or
        of the dataset or table that `episodes` is.
      action_spec: The same for actions. A bounded int64 scalar becomes `Discrete`.

    Returns:
      The number of episodes.

    Raises:
      FileExistsError: If a dataset is there and `overwrite` is not set, or something else is.
      ValueError: If there is no episode, or one has other fields, shapes or dtypes than the first,
        or a field that Minari cannot hold.
      OSError: If the disk is full. A dataset that was there stays.
      ImportError: If the `minari` extra is not installed.
    """
    folder, storages = Path(path).expanduser(), _reading.storage_module().MinariStorage
    _draft.check_free(folder, overwrite)
    closed = _closed(episodes)
    if isinstance(episodes, Table):
        observation_spec = observation_spec or episodes.observation_spec
        action_spec = action_spec or episodes.action_spec
    first = next(closed, None)
    if first is None:
        raise ValueError(f"There is no episode to write to {folder}.")
    spaces = [
        _space(values, spec, getattr(episodes, name, None))
        for values, spec, name in (
            (first.observation, observation_spec, "observation_space"),
            (first.action, action_spec, "action_space"),
        )
    ]
    declared = list(map(_spaces.for_minari, spaces))
    texts = list(map(_versions.require("minari.serialization", "minari").serialize_space, spaces))
    with _draft.drafting(folder, overwrite) as draft:
        storage = storages.new(draft.absolute(), *declared)
        count, steps = _write_all(
            draft / _draft.ARRAYS, itertools.chain([first], closed), spaces, texts
        )
        leaves = [leaf for pair in zip(spaces, first[1:3]) for leaf in _spaces.leaves(*pair, "")]
        has_pictures = any(_pictures.is_picture_to_all(space) for _, space, _ in leaves)
        storage.update_metadata(
            {
                "dataset_id": _dataset_id(folder),
                "minari_version": _PICTURES_VERSION if has_pictures else _PLAIN_VERSION,
                "total_episodes": count,
                "total_steps": steps,
                "dataset_size": storage.get_size(),
                **({} if declared == spaces else {_reading.TRUE_SPACES: texts}),
            }
        )
        # The first episode shows whether the layout can be read. To replace a dataset, all must.
        for _ in itertools.islice(
            _reading.read(draft), count if _draft.holds_dataset(folder) else 1
        ):
            pass
    return count


def _dataset_id(folder: Path) -> str:
    """Inside Minari's own folder, its path there, since Minari lists it only under that name."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    folder = folder.resolve()
    parts = folder.relative_to(root).parts if root in folder.parents else (folder.name,)
    name = "/".join(re.sub(r"[^-\w]", "_", part) for part in parts)
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"


def _write_all(
    path: Path, episodes: Iterable[Trajectory], spaces: list[Any], texts: list[str]
) -> tuple[int, int]:
    """Returns the episodes and the steps."""
    h5py, count, steps = _versions.require("h5py", "minari"), 0, 0
    with _draft.PatientFile(path, "w+") as disk:
        try:
            with h5py.File(disk, "w", libver=_HDF5_FORMAT, track_order=True) as file:
                for count, episode in enumerate(episodes, 1):
                    group, length = (
                        file.create_group(f"episode_{count - 1}"),
                        len(episode.reward) - 1,
                    )
                    with _naming(count - 1):
                        _write_episode(group, episode, *spaces)
                    total = _reading.checksum(episode, texts)
                    group.attrs.update(
                        {"id": count - 1, "total_steps": length, _reading.CHECKSUM: total}
                    )
                    steps += length
                    disk.check()
        finally:
            disk.check()
    return count, steps


def _space(values: Nest, spec: Nest, known: Any) -> Any:
    """A dataset's own space, unless its arrays are of a wider dtype."""
    if known is not None and spec is None:
        leaves = _spaces.leaves(known, values, "")
        if all(space.shape is None or space.dtype == leaf.dtype for _, space, leaf in leaves):
            return known
    return _spaces.describing(values, spec)


def _closed(episodes: Iterable[Any]) -> Iterator[Trajectory]:
    for number, episode in whole.enumerated(episodes):
        with _naming(number):
            whole.check_steps(episode)
            episode = tf.nest.map_structure(np.asarray, episode._replace(policy_info=()))
            rows = len(episode.step_type)
            if any(leaf.shape[:1] != (rows,) for leaf in tf.nest.flatten(episode)):
                raise ValueError(f"Every field must have {rows} rows, as `step_type` has.")
            if np.shape(episode.reward) != (rows,) or np.shape(episode.discount) != (rows,):
                raise ValueError("Minari holds one reward and one discount for each step.")
            whole.check_last_reward(episode, any_reward=True)
        if len((episode := whole.closed(episode)).step_type) > 1:
            yield episode


def _write_episode(group: Any, episode: Trajectory, *spaces: Any) -> None:
    steps = len(episode.step_type) - 1
    for name, space, leaf in _spaces.leaves(spaces[0], episode.observation, "observations"):
        _write_field(group, name, space, leaf)
    for name, space, leaf in _spaces.leaves(spaces[1], episode.action, "actions"):
        _write_field(group, name, space, leaf[:-1])
    discounts, last = episode.discount[:-1], np.arange(steps) == steps - 1
    terminations = last & (discounts == 0)
    arrays = {"rewards": episode.reward[:-1], "terminations": terminations}
    arrays["truncations"] = last & ~terminations
    if (discounts != ~terminations).any():
        arrays[f"infos/{_reading.DISCOUNTS}"] = np.insert(discounts, 0, 1)
    for name, values in arrays.items():
        group.create_dataset(name, data=values)


def _write_field(group: Any, name: str, space: Any, values: np.ndarray) -> None:
    h5py = _versions.require("h5py", "minari")
    if space.shape is None:
        group.create_dataset(name, data=_texts(values, name), dtype=h5py.string_dtype())
    elif (values.shape[1:], values.dtype) != (space.shape, space.dtype):
        raise ValueError(
            f"`{name}` is {values.dtype}{list(values.shape[1:])}, but in the first episode it is "
            f"{space.dtype}{list(space.shape)}."
        )
    elif _pictures.is_picture_to_all(space):
        pictures = group.create_dataset(name, len(values), h5py.vlen_dtype(np.uint8))
        for row, pixels in enumerate(values):
            pictures[row] = _pictures.as_png(pixels)
    else:
        packing = "gzip" if _pictures.is_picture_to_some(space) else None
        group.create_dataset(name, data=values, compression=packing, compression_opts=packing and 1)


def _texts(values: np.ndarray, name: str) -> list[str]:
    if values.ndim == 1 and all(isinstance(text, str | bytes) for text in values):
        with contextlib.suppress(UnicodeError):
            return [_spaces.as_bytes(text).decode() for text in values]
    raise ValueError(
        f"Minari holds one UTF-8 string a step, and `{name}` is not that. Store it as uint8."
    )


@contextlib.contextmanager
def _naming(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Episode {number} cannot be written. {error}") from None
