"""Checkpoints that are whole or absent, and that are checked before they are trusted."""

import json
import os
import shutil
import warnings
import zlib
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfa_ext import _paths, _run_files
from tfa_ext.training._persistence import files

_FORMAT_VERSION = 1
_KEPT = 2
_MANIFEST = "manifest.json"
_PREFIX = "variables"


def save(folder: Path, checkpoint: tf.train.Checkpoint, step: int, state: dict[str, Any]) -> None:
    """Writes the variables and the JSON `state`, and then deletes all but the newest two."""

    def write(draft: Path) -> None:
        checkpoint.write(_prefix(draft))
        checksums = {path.name: _checksum(path, sync=True) for path in draft.iterdir()}
        content = {"checksums": checksums, "state": state, "state_checksum": _of_state(state)}
        _run_files.write_versioned(draft / _MANIFEST, content, _FORMAT_VERSION)

    try:
        files.replace_directory(folder / "checkpoints" / f"step-{step:012d}", write)
    except (OSError, tf.errors.OpError) as error:
        raise OSError(
            f"Could not write a checkpoint in {folder}: {getattr(error, 'message', error)}. The "
            "earlier ones are intact, so free some disk space and run the same command again."
        ) from error
    for path in _newest_first(folder)[_KEPT:]:
        shutil.rmtree(path)


def restore(folder: Path, checkpoint: tf.train.Checkpoint) -> dict[str, Any] | None:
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
        # Optimiser slots are made, and then filled, at the first update.
        checkpoint.read(_prefix(path)).expect_partial().assert_existing_objects_matched()
        return state
    if damaged:
        raise ValueError(
            f"Every checkpoint in {folder} is damaged. Restore one from a backup, or delete "
            f"{folder / 'checkpoints'} to start again."
        )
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
        manifest = _run_files.read_versioned(path / _MANIFEST, _FORMAT_VERSION)
        intact = manifest["state_checksum"] == _of_state(manifest["state"]) and all(
            _checksum(path / name) == value for name, value in manifest["checksums"].items()
        )
    except (OSError, ValueError, KeyError):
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
