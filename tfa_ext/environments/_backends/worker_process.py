"""A process that holds some members, and does with them what it is asked through a pipe.

loky starts it without the user's script, and so without that script's import of TensorFlow.
"""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import loky.backend
import psutil

from tfa_ext.environments._backends import wrapping
from tfa_ext.environments._backends.members import InTurn

_SECONDS_TO_CLOSE = 5.0
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Worker:
    """One process, which a request starts if it is not running."""

    def __init__(self, recipe: bytes, size: int, threads: int) -> None:
        self._recipe, self._size, self._threads = recipe, size, threads
        self._process: Any = None
        self._is_busy = False

    def ask(self, work: Callable[..., Any], *arguments: Any) -> None:
        if self._is_busy:
            # An error or an interrupt came before its last answer.
            self.end(0)
        if self._process is None:
            self._start()
        self._is_busy = True
        # A death shows when the answer is read.
        with contextlib.suppress(ConnectionError):
            self._pipe.send_bytes(pickle.dumps((work, arguments)))

    def answer(self) -> Any:
        try:
            # A simulator's own process may hold the pipe open after the worker is gone.
            while not self._pipe.poll(1):
                if not (self._process.is_alive() or self._pipe.poll()):
                    raise EOFError
            failure, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"A worker ended with status {self.end(1)}") from None
        self._is_busy = False
        if failure:
            raise RuntimeError(f"The environment failed in a worker process:\n\n{failure}")
        return value

    def dismiss(self) -> None:
        if self._process is not None:
            self._pipe.close()

    def end(self, seconds: float) -> int | None:
        """Gives it that long to end by itself, and returns its status."""
        process, self._process, self._is_busy = self._process, None, False
        if process is None:
            return None
        self._pipe.close()
        process.join(seconds)
        self._lifeline.close()
        if process.is_alive():
            _kill_with_children(process.pid)
        process.join()
        return process.exitcode

    def _start(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        watched, self._lifeline = multiprocessing.Pipe(duplex=False)
        self._process = loky.backend.get_context("loky").Process(
            target=_serve,
            args=(self._recipe, self._size, theirs, watched),
            env={name: os.environ.get(name, str(self._threads)) for name in _THREAD_LIMITS},
            daemon=True,
        )
        with theirs, watched:
            self._process.start()


def close_all(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.dismiss()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for worker in workers:
        worker.end(max(deadline - time.monotonic(), 0))


def _kill_with_children(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        for each in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.Error):
                each.kill()


def _serve(recipe: bytes, size: int, pipe: Connection, lifeline: Connection) -> None:
    """A worker's whole life."""
    # Ctrl-C is for the run, which takes its last steps and saves.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Or a simulator could start no process of its own.
    multiprocessing.current_process().daemon = False
    threading.Thread(target=_end_with_the_run, args=(lifeline,), daemon=True).start()
    team = None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            work, arguments = pipe.recv()
            try:
                if team is None:
                    make = pickle.loads(recipe)
                    members = [make() for _ in range(size)]
                    wrapping.check_distinct([member.env for member in members])
                    team = InTurn(members)
                reply = "", work(team, *arguments)
            except Exception:
                reply = traceback.format_exc(), None
            pipe.send_bytes(pickle.dumps(reply))
    if team:
        team.close()


def _end_with_the_run(lifeline: Connection) -> None:
    """Also from inside a step that hangs. The pipe closes however the run ends."""
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv()
    _kill_with_children(os.getpid())
