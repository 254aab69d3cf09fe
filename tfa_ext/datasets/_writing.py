"""Writes a Minari dataset.

Minari makes the folder and its metadata. The arrays go in through h5py, in Minari's layout, since
its own writer turns images into JPEG, and in 0.5.3 any other uint8 array of two or three axes too.
"""

import contextlib
import io
import itertools
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from tf_agents.trajectories import Trajectory

from tfa_ext._system import _versions
from tfa_ext._tf._graph import Nest
from tfa_ext.datasets import _spaces
from tfa_ext.datasets._reading import DATA, DISCOUNTS, DRAFT_PREFIX, METADATA, storage_module
from tfa_ext.replay_buffers._core import episodes as whole

# Of the layout that is written. Minari refuses a version that is newer than itself.
_MINARI_VERSION = "0.5.3"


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
        of the dataset that `episodes` is.
      action_spec: The same for actions. A bounded int64 scalar becomes `Discrete`.

    Returns:
      The number of episodes.

    Raises:
      FileExistsError: If a dataset is there and `overwrite` is not set, or something else is.
      ValueError: If there is no episode, or one has other fields, shapes or dtypes than the first.
      ImportError: If the `minari` extra is not installed.
    """
    folder, h5py = Path(path).expanduser(), _versions.require("h5py", "minari")
    storages = storage_module().MinariStorage
    _check_free(folder, overwrite)
    closed = _closed(episodes)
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
    with _draft(folder, overwrite) as draft:
        storage, count, steps = storages.new(draft.absolute(), *spaces), 0, 0
        with h5py.File(draft / "main_data.hdf5", "w", track_order=True) as file:
            for count, episode in enumerate(itertools.chain([first], closed), 1):
                with _naming(count - 1):
                    steps += _write_episode(file, count - 1, episode, *spaces)
        name = re.sub(r"[^-\w]", "_", folder.resolve().name)
        storage.update_metadata(
            {
                "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
                "minari_version": _MINARI_VERSION,
                "total_episodes": count,
                "total_steps": steps,
                "dataset_size": storage.get_size(),
            }
        )
    return count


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
        if len((episode := whole.closed(episode)).step_type) > 1:
            yield episode


def _write_episode(file: Any, number: int, episode: Trajectory, *spaces: Any) -> int:
    group, steps = file.create_group(f"episode_{number}"), len(episode.step_type) - 1
    group.attrs.update(id=number, total_steps=steps)
    for name, space, leaf in _spaces.leaves(spaces[0], episode.observation, "observations"):
        _write_field(group, name, space, leaf)
    for name, space, leaf in _spaces.leaves(spaces[1], episode.action, "actions"):
        _write_field(group, name, space, leaf[:-1])
    discounts, last = episode.discount[:-1], np.arange(steps) == steps - 1
    terminations = last & (discounts == 0)
    arrays = {"rewards": episode.reward[:-1], "terminations": terminations}
    arrays["truncations"] = last & ~terminations
    if (discounts != ~terminations).any():
        arrays[f"infos/{DISCOUNTS}"] = np.insert(discounts, 0, 1)
    for name, values in arrays.items():
        group.create_dataset(name, data=values, fletcher32=True)
    return steps


def _write_field(group: Any, name: str, space: Any, values: np.ndarray) -> None:
    h5py = _versions.require("h5py", "minari")
    if space.shape is None:
        group.create_dataset(name, data=values.tolist(), dtype=h5py.string_dtype())
    elif (values.shape[1:], values.dtype) != (space.shape, space.dtype):
        raise ValueError(
            f"`{name}` is {values.dtype}{list(values.shape[1:])}, but in the first episode it is "
            f"{space.dtype}{list(space.shape)}."
        )
    elif storage_module().is_image_space(space):
        pictures = group.create_dataset(name, len(values), h5py.vlen_dtype(np.uint8))
        for row, pixels in enumerate(values):
            pictures[row] = _png(pixels)
    else:
        group.create_dataset(name, data=values, fletcher32=bool(values.size))


def _png(pixels: np.ndarray) -> np.ndarray:
    """Minari expects a picture file here, and reads a lossless one just as well."""
    if pixels.shape[2:] not in ((2,), (3,), (4,)):
        pixels = pixels.reshape(len(pixels), -1)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return np.frombuffer(file.getvalue(), np.uint8)


@contextlib.contextmanager
def _naming(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Episode {number} cannot be written. {error}") from None


def _check_free(folder: Path, overwrite: bool) -> None:
    is_dataset = (folder / DATA / METADATA).is_file()
    if is_dataset and not overwrite:
        raise FileExistsError(f"{folder} holds a dataset. Choose another path, or set overwrite.")
    if not is_dataset and (folder.is_file() or (folder / DATA).exists()):
        raise FileExistsError(f"{folder} holds something that is no dataset. Choose another path.")


@contextlib.contextmanager
def _draft(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A new directory, which becomes the dataset's `data` if nothing goes wrong."""
    is_new, data = not folder.exists(), folder / DATA
    draft, old = (folder / f"{DRAFT_PREFIX}{uuid.uuid4().hex}" for _ in range(2))
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in draft.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        _check_free(folder, overwrite)
        if overwrite and data.exists():
            data.rename(old)
        draft.rename(data)
    finally:
        if old.exists() and not data.exists():
            old.rename(data)
        for path in (draft, old):
            shutil.rmtree(path, ignore_errors=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
