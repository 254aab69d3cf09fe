"""Lets a run finish its chunk and save before Ctrl-C or SIGTERM ends it."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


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

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received and before[signal.Signals(received[0])] == signal.SIG_IGN:
        # A shell's background job ignores SIGINT, but the run has stopped and must say so.
        raise KeyboardInterrupt
    if received:
        signal.raise_signal(received[0])
