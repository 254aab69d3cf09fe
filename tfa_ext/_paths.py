"""Paths for TensorFlow and Reverb, which read some characters of a name as a pattern."""

import functools
import os
import tempfile
from pathlib import Path

_PATTERN_CHARACTERS = set("[]*?\\")


def literal(folder: Path) -> Path:
    """`folder` itself or, if its path could be read as a pattern, a link with a plain name."""
    folder = Path(os.path.abspath(folder))
    if _PATTERN_CHARACTERS.isdisjoint(str(folder)):
        return folder
    return Path(_holder_of_link(folder).name, "link")


# Kept until the process ends, since TensorFlow reads an optimiser's slots only when they are made.
@functools.cache
def _holder_of_link(folder: Path) -> "tempfile.TemporaryDirectory[str]":
    holder = tempfile.TemporaryDirectory(prefix="tfa_ext-")
    Path(holder.name, "link").symlink_to(folder, target_is_directory=True)
    return holder
