"""Starts and kills processes, and has one that kills the workers when the run is gone.

loky starts a process without the user's script, and so without that script's import of TensorFlow.
"""

import contextlib
import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import loky.backend
import psutil

from tfa_ext._system import _signals


def started(target: Callable[..., None], *args: Any, env: dict[str, str] | None = None) -> Any:
    context = loky.backend.get_context("loky")
    (process := context.Process(target=target, args=args, env=env, daemon=True)).start()
    return process


def kill_with_children(process: psutil.Process) -> None:
    for each in (*process.children(recursive=True), process):
        with contextlib.suppress(psutil.Error):
            each.kill()


class Guardian:
    """A thread inside a worker would not do, since a simulator may hang with Python's lock held."""

    def __init__(self) -> None:
        self._process: Any = None

    def watch(self, pid: int) -> None:
        if self._process is None or not self._process.is_alive():
            theirs, self._pipe = multiprocessing.Pipe(duplex=False)
            with theirs:
                self._process = started(_guard, theirs)
        self._pipe.send(pid)

    def end(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.terminate()
            process.join()
            self._pipe.close()


def _guard(pids: Connection) -> None:
    """The pipe closes however the run ends."""
    _signals.ignore_ctrl_c()
    workers = []
    with contextlib.suppress(EOFError, OSError):
        while True:
            with contextlib.suppress(psutil.Error):
                workers.append(psutil.Process(pids.recv()))
    for worker in workers:
        # psutil refuses if another process has taken its number since.
        with contextlib.suppress(psutil.Error):
            kill_with_children(worker)
