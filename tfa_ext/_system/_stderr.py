"""Redirects standard error, which C++ libraries write to past `sys.stderr`."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from typing import IO, Any, TextIO


@contextlib.contextmanager
def redirected_to(file: IO[Any]) -> Iterator[TextIO]:
    """Yields what standard error was before."""
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "w") as original:
        os.dup2(file.fileno(), 2)
        try:
            yield original
        finally:
            sys.stderr.flush()
            os.dup2(original.fileno(), 2)


@contextlib.contextmanager
def without_logs(level: int) -> Iterator[None]:
    """Drops Python's log records up to that level."""
    before = logging.root.manager.disable
    logging.disable(level)
    try:
        yield
    finally:
        logging.disable(before)
