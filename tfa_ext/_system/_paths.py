"""Paths as a run stores them, and as TensorFlow and Reverb need them."""

import functools
import os
import tempfile
from pathlib import Path
from typing import Any

# A backslash escapes, except where it separates folders.
_PATTERN_CHARACTERS = set("[]*?\\") - {os.sep}


def absolute(path: Any) -> Any:
    """So that a run can be resumed from anywhere. What is no path stays, for its own check."""
    is_path = path and isinstance(path, str | os.PathLike)
    return os.path.abspath(os.path.expanduser(path)) if is_path else path or ""


def literal(folder: Path) -> Path:
    """`folder` or, if TensorFlow could read its path as a pattern, a link with a plain name."""
    folder = Path(os.path.abspath(folder))
    if _PATTERN_CHARACTERS.isdisjoint(str(folder)):
        return folder
    return Path(_holder_of_link(folder).name, "link")


# Kept until the process ends, since TensorFlow reads an optimiser's slots only when they are made.
@functools.cache
def _holder_of_link(folder: Path) -> "tempfile.TemporaryDirectory[str]":
    holder = tempfile.TemporaryDirectory(prefix="tfa_ext-")
    try:
        Path(holder.name, "link").symlink_to(folder, target_is_directory=True)
    except OSError as error:
        raise OSError(
            f"TensorFlow would read {folder} as a pattern, and no link to it could be made "
            f"({error}). Choose a folder without [, ], * or ? in its path."
        ) from error
    return holder
