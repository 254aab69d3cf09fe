"""A dataset's folder while it is written: the new data appears whole, or the old stays."""

import contextlib
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

DATA, METADATA, ARRAYS = "data", "metadata.json", "main_data.hdf5"
PREFIX = ".partial-"
REPLACED = ".replaced"
"""Where the old data waits during the swap. If a writer is killed then, this is the dataset."""
_LOCK = ".lock"


def holds_dataset(folder: Path) -> bool:
    return any((folder / name / METADATA).is_file() for name in (DATA, REPLACED))


def check_free(folder: Path, overwrite: bool) -> None:
    if holds_dataset(folder) and not overwrite:
        raise FileExistsError(f"{folder} holds a dataset. Choose another path, or set overwrite.")
    if not holds_dataset(folder) and (folder.is_file() or (folder / DATA).exists()):
        raise FileExistsError(f"{folder} exists, and is not a dataset. Choose another path.")


@contextlib.contextmanager
def drafting(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A new directory, which becomes the dataset's `data` if nothing goes wrong."""
    is_new, holder = not folder.exists(), folder / f"{PREFIX}{uuid.uuid4().hex}"
    _remove_abandoned(folder)
    try:
        (draft := holder / DATA).mkdir(parents=True)
        with filelock.FileLock(holder / _LOCK):
            yield draft
            for path in draft.iterdir():
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            check_free(folder, overwrite)
            _swap_in(draft, folder / DATA, folder / REPLACED)
    finally:
        shutil.rmtree(holder, ignore_errors=True)
        if is_new and folder.exists() and not any(folder.iterdir()):
            folder.rmdir()


def _swap_in(draft: Path, data: Path, old: Path) -> None:
    try:
        if data.exists():
            shutil.rmtree(old, ignore_errors=True)
            data.rename(old)
        draft.rename(data)
    finally:
        if old.exists() and not data.exists():
            old.rename(data)
    shutil.rmtree(old, ignore_errors=True)


def _remove_abandoned(folder: Path) -> None:
    """The system lets go of a draft's lock when its writer dies, however it dies."""
    for holder in folder.glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):
            filelock.FileLock(holder / _LOCK).acquire(timeout=0).lock.release()
            shutil.rmtree(holder)


class PatientFile(io.FileIO):
    """Keeps a failed write to itself until `check`, since HDF5 crashes if it learns of one."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        with self._keeping_errors():
            while rest and not self._error:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._keeping_errors():
            super().truncate(size)
        return size or 0

    def check(self) -> None:
        if self._error:
            raise OSError(self._error.errno, self._error.strerror, self.name)

    @contextlib.contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = self._error or error
