"""Lets a run finish its chunk and save before Ctrl-C or SIGTERM ends it."""

import contextlib
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

STOPS = (signal.SIGTERM, *filter(None, [getattr(signal, "SIGBREAK", None)]))
"""The requests to save and end. On Windows another process can only send Ctrl-Break."""
# When each signal came that `deferred` is holding back.
_held_since: list[float] = []


def seconds_since_stop() -> float:
    """Since a run in this process was told to stop, or 0."""
    now = time.monotonic()
    return now - min(_held_since, default=now)


def ignore_ctrl_c() -> None:
    """For a process that serves a run, which takes its last steps and saves before it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def start_stoppable(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Starts a process that `ask_to_stop` can reach."""
    own_group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    return subprocess.Popen(command, creationflags=own_group, **options)


def ask_to_stop(process: "subprocess.Popen[bytes]") -> None:
    """Windows' SIGTERM would kill it unsaved."""
    process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Yields the list of signals received, and delivers the first once the block is done."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, _: Any) -> None:
        # Whoever presses Ctrl-C again does not want to wait.
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        _held_since.append(time.monotonic())

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, *STOPS)}
    try:
        yield received
    finally:
        _held_since.clear()
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received and before[signal.Signals(received[0])] == signal.SIG_IGN:
        # A shell's background job ignores SIGINT, but the run has stopped and must say so.
        raise KeyboardInterrupt
    if received:
        signal.raise_signal(received[0])
