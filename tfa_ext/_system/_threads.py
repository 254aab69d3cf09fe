"""How many threads to use, those whose calls may never return, and a safe exit beside them."""

import atexit
import concurrent.futures
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import loky

_Result = TypeVar("_Result")
_NAME = "tfa_ext background call"


def usable_cpus() -> int:
    """Within the process's affinity and its container's quota."""
    return loky.cpu_count()


def keep_a_second_thread() -> None:
    """An environment steps on one of TensorFlow's threads, and its own call would wait for that."""
    if usable_cpus() == 1:
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "2")


def in_background(function: Callable[[], _Result]) -> "concurrent.futures.Future[_Result]":
    """Calls `function` on a thread that can be abandoned."""
    future: concurrent.futures.Future[_Result] = concurrent.futures.Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    # Unlike an executor's thread, this one does not hold up the exit.
    threading.Thread(target=call, name=_NAME, daemon=True).start()
    return future


def is_done(future: "concurrent.futures.Future[Any]", seconds: float) -> bool:
    return bool(concurrent.futures.wait([future], seconds).done)


@contextlib.contextmanager
def exit_status_kept() -> Iterator[None]:
    """For a whole command. While such a thread lives, the process ends before Python's teardown.

    Python kills a thread that returns during the teardown, and inside C++ that aborts the process.
    """
    status = 1

    # Registered first, so that it runs after the handlers of whatever the command imports.
    @atexit.register
    def leave() -> None:
        if any(thread.name == _NAME for thread in threading.enumerate()):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    try:
        yield
        status = 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise
