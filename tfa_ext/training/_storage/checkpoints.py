"""Checkpoints that are whole or absent, and that are checked before they are trusted."""

import contextlib
import json
import os
import shutil
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfa_ext._system import _paths
from tfa_ext.replay_buffers._core.base import Buffer
from tfa_ext.training._storage import files, migrations, records

_FORMAT_VERSION = 3
_KEPT = 2
_MANIFEST = "manifest.json"
_PREFIX = "variables"


class Contents:
    """A run's variables. The rows of its buffer go to files of their own, a piece at a time.

    TensorFlow would hold a second copy of them, both to write and to read.
    """

    def __init__(self, always: Mapping[str, Any], replay: Mapping[str, Any], keeps_replay: bool):
        self._replay = {name: part for name, part in replay.items() if part is not None}
        self._keeps_replay, self._agent = keeps_replay, always["agent"]
        self._checkpoints = {
            False: tf.train.Checkpoint(**always),
            True: tf.train.Checkpoint(**always, **self._replay),
        }

    def write(self, path: Path) -> dict[str, Any]:
        """Returns what `read` will need to know."""
        with self._rows_apart(self._keeps_replay) as tables:
            self._checkpoints[self._keeps_replay].write(_prefix(path))
            for name, table in tables.items():
                with (path / f"buffer.{name}").open("wb") as file:
                    table.write_to(file)
        return {"has_replay": self._keeps_replay, "rows_apart": bool(tables)}

    def read(self, path: Path, state: Mapping[str, Any]) -> None:
        has_replay = state.get("has_replay", True)
        with self._rows_apart(state.get("rows_apart", False)) as tables:
            with migrations.under_old_names(self._agent, _prefix(path)):
                status = self._checkpoints[has_replay].read(_prefix(path))
            # Optimiser slots are made, and then filled, at the first update.
            status.expect_partial().assert_existing_objects_matched()
            for name, table in tables.items():
                with (path / f"buffer.{name}").open("rb") as file:
                    table.read_from(file)

    @contextlib.contextmanager
    def _rows_apart(self, wanted: bool) -> Iterator[Mapping[str, Any]]:
        buffer = self._replay.get("buffer")
        if wanted and isinstance(buffer, Buffer):
            with buffer._rows_apart() as tables:
                yield tables
        else:
            yield {}


def save(folder: Path, contents: Contents, step: int, state: dict[str, Any]) -> None:
    """Writes the variables and the JSON `state`, and then deletes all but the newest two."""

    def write(draft: Path) -> None:
        state.update(contents.write(draft), format_version=_FORMAT_VERSION)
        checksums = {path.name: _checksum(path, sync=True) for path in draft.iterdir()}
        content = {"checksums": checksums, "state": state, "state_checksum": _of_state(state)}
        records.write_versioned(draft / _MANIFEST, content, _FORMAT_VERSION)

    try:
        files.replace_directory(folder / "checkpoints" / f"step-{step:012d}", write)
    except (OSError, tf.errors.OpError) as error:
        raise OSError(
            f"Could not write a checkpoint in {folder}: {getattr(error, 'message', error)}. The "
            "earlier ones are intact, so free some disk space and run the same command again."
        ) from error
    for path in _newest_first(folder)[_KEPT:]:
        shutil.rmtree(path)


def restore(folder: Path, contents: Contents) -> dict[str, Any] | None:
    """Loads the newest good checkpoint and returns its state, or `None` if there is none."""
    damaged = []
    for path in _newest_first(folder):
        state = _verified_state(path)
        if state is None:
            damaged.append(path)
            continue
        for other in damaged:
            warnings.warn(f"{other} is damaged. Resuming from {path.name}.", stacklevel=1)
            # Out of the rotation, or it would displace a good checkpoint.
            aside = other.with_name("damaged")
            shutil.rmtree(aside, ignore_errors=True)
            other.rename(aside)
        contents.read(path, state)
        return state
    if damaged:
        raise ValueError(
            f"Every checkpoint in {folder} is damaged. Restore one from a backup, or delete "
            f"{folder / 'checkpoints'}: a run that has exported a policy then opens with that."
        )
    return None


def read_weights(folder: Path, contents: Contents) -> dict[str, Any] | None:
    """As `restore`, but without the buffer, and it leaves the folder as it is."""
    for path in _newest_first(folder):
        if (state := _verified_state(path)) is not None:
            contents.read(path, {**state, "has_replay": False, "rows_apart": False})
            return state
    return None


def newest_intact(folder: Path) -> str | None:
    """The prefix of the newest good checkpoint, for a reader that leaves the folder as it is."""
    intact = (path for path in _newest_first(folder) if _verified_state(path) is not None)
    return next(map(_prefix, intact), None)


def newest_step(folder: Path) -> int:
    """The step of the newest checkpoint, or -1."""
    return max((int(path.name.partition("-")[2]) for path in _newest_first(folder)), default=-1)


def _prefix(path: Path) -> str:
    return str(_paths.literal(path.parent) / path.name / _PREFIX)


def _newest_first(folder: Path) -> list[Path]:
    return sorted((folder / "checkpoints").glob("step-" + "[0-9]" * 12), reverse=True)


def _verified_state(path: Path) -> dict[str, Any] | None:
    try:
        manifest = records.read_versioned(path / _MANIFEST, _FORMAT_VERSION)
        intact = manifest["state_checksum"] == _of_state(manifest["state"]) and all(
            _checksum(path / name) == value for name, value in manifest["checksums"].items()
        )
    # A newer release would have given config.json a newer version too, so that is damage.
    except (OSError, ValueError, KeyError, NotImplementedError):
        return None
    return manifest["state"] if intact else None


def _of_state(state: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(state, sort_keys=True).encode())


def _checksum(path: Path, sync: bool = False) -> int:
    value = 0
    with path.open("r+b" if sync else "rb") as file:
        while block := file.read(2**22):
            value = zlib.crc32(block, value)
        if sync:
            os.fsync(file.fileno())
    return value
