"""A process that holds a `Crew`, and does with it what it is asked through a pipe."""

import contextlib
import multiprocessing
import os
import pickle
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import psutil

from tfa_ext._system import _signals
from tfa_ext.environments._backends.workers.crew import Crew
from tfa_ext.environments._backends.workers.guardian import Guardian, kill_with_children, started

_SECONDS_TO_END = 5.0
# Once the run is told to stop, an answer is late after this long, and ten times the slowest so far.
_LEAST_PATIENCE = 10.0
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Worker:
    """Its death shows when an answer is read, and again at each until `start`."""

    def __init__(self, threads: int, guardian: Guardian) -> None:
        self._threads, self._guardian = threads, guardian
        self._process: Any = None
        self._status: int | None = None
        self._is_busy = False
        self._slowest = 0.0

    @property
    def is_idle(self) -> bool:
        """It is not if an error or an interrupt came before its last answer."""
        return self._process is not None and not self._is_busy

    def start(self) -> None:
        self.end(0)
        self._pipe, theirs = multiprocessing.Pipe()
        self._closing, tells = multiprocessing.Pipe(duplex=False)
        limits = {name: str(_lower(os.environ.get(name), self._threads)) for name in _THREAD_LIMITS}
        with theirs, tells:
            self._process = started(_serve, theirs, tells, env=limits)
        self._guardian.watch(self._process.pid)

    def ask(self, work: Callable[..., Any], *arguments: Any) -> None:
        """`work` is a method of `Crew`."""
        self._is_busy, self._asked_at = True, time.monotonic()
        self._is_stepping = work is Crew.advance
        with contextlib.suppress(OSError):
            self._pipe.send_bytes(pickle.dumps((work, arguments)))

    def answer(self) -> Any:
        try:
            self._wait_for(self._pipe, self._give_up_if_hung)
            reply = self._pipe.recv_bytes()
        except (EOFError, OSError):
            if self._pipe.closed and self._process is not None:
                raise InterruptedError("The environments were closed during a step.") from None
            self.end(1)
            raise ChildProcessError(f"A worker ended with status {self._status}") from None
        self._is_busy = False
        if self._is_stepping:
            self._slowest = max(self._slowest, time.monotonic() - self._asked_at)
        failure, value = pickle.loads(reply)
        if failure:
            raise RuntimeError(f"The environment failed in a worker process:\n\n{failure}")
        return value

    def dismiss(self) -> None:
        if self._process is not None:
            self._pipe.close()

    def wait_until_closed(self, deadline: float) -> None:
        """One that has left its step by the deadline may take as long as its members need."""
        if self._process is None:
            return
        if self.is_idle or self._closing.poll(max(deadline - time.monotonic(), 0)):
            with contextlib.suppress(EOFError, OSError):
                for _ in ("begun", "done"):
                    self._wait_for(self._closing, lambda: None)
                    self._closing.recv()
            self.end(_SECONDS_TO_END)

    def end(self, seconds: float) -> None:
        """Gives it that long to end by itself."""
        process, self._process, self._is_busy = self._process, None, False
        if process is None:
            return
        self._pipe.close()
        self._closing.close()
        process.join(seconds)
        if process.is_alive():
            with contextlib.suppress(psutil.Error):
                kill_with_children(psutil.Process(process.pid))
        process.join()
        self._status = process.exitcode

    def _wait_for(self, pipe: Connection, meanwhile: Callable[[], None]) -> None:
        # A simulator's own process may hold the pipe open after the worker is gone.
        while not pipe.poll(1):
            if not ((self._process and self._process.is_alive()) or pipe.poll()):
                raise EOFError
            meanwhile()

    def _give_up_if_hung(self) -> None:
        waited = min(time.monotonic() - self._asked_at, _signals.seconds_since_stop())
        if self._is_stepping and waited > max(_LEAST_PATIENCE, 10 * self._slowest):
            self.end(0)
            raise RuntimeError(
                f"An environment hangs: its worker gave no answer in the {waited:.0f} seconds "
                "since the run was told to stop. The run resumes from its last checkpoint."
            )


def close_all(workers: Sequence[Worker], guardian: Guardian) -> None:
    try:
        for worker in workers:
            worker.dismiss()
        deadline = time.monotonic() + _SECONDS_TO_END
        for worker in workers:
            worker.wait_until_closed(deadline)
    finally:
        for worker in workers:
            worker.end(0)
        guardian.end()


def _lower(exported: str | None, share: int) -> int:
    """The run's own limit is for all of its cores, so it may only lower a worker's share."""
    return min(int(exported), share) if exported and exported.isdigit() else share


def _serve(pipe: Connection, closing: Connection) -> None:
    """A worker's whole life."""
    _signals.ignore_ctrl_c()
    # Or a simulator could start no process of its own.
    multiprocessing.current_process().daemon = False
    crew = Crew()
    with contextlib.suppress(EOFError, OSError):
        while True:
            work, arguments = pipe.recv()
            try:
                reply = pickle.dumps(("", work(crew, *arguments)))
            except Exception:
                reply = pickle.dumps((traceback.format_exc(), None))
            pipe.send_bytes(reply)
    with contextlib.suppress(OSError):
        closing.send("begun")
    crew.close()
    with contextlib.suppress(OSError):
        closing.send("done")
