"""Holds a run's tables, and keeps them on disk."""

import contextlib
import os
import shutil
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from tfa_ext import _compat
from tfa_ext.training import _folder, _signals
from tfa_ext.training._assembly import Assembly
from tfa_ext.training._distributed import tables

_KEPT = 2
# Writing stops every actor and the learner, so it may take only this share of the time.
_CHECKPOINT_SHARE = 0.05


def serve(
    agent: str, settings: Any, folder: Path, port: int, samples_per_insert: float | None
) -> None:
    """Serves until Ctrl-C or SIGTERM, from the tables in `folder` if it has any."""
    reverb = _compat.require_reverb()
    parts = Assembly(settings.env, settings, local_buffer=False)
    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(_signals.deferred())
        stack.callback(_folder.lock(folder).release)
        _folder.check_same_run(folder, agent, settings, _folder.SERVER_CONFIG)
        _check_free(port)
        _folder.write_config(folder, agent, settings, _folder.SERVER_CONFIG)
        terminal = stack.enter_context(_errors_to(folder / "server.log"))
        saved = folder / "tables"
        _prune(saved)
        server = reverb.Server(
            tables.build(parts, samples_per_insert),
            port,
            reverb.checkpointers.DefaultCheckpointer(str(saved.absolute())),
        )
        stack.callback(server.stop)
        client = server.localhost_client()
        held = client.server_info()[tables.EXPERIENCE].current_size
        print(
            f"Serving {held} windows or episodes on port {port}. Reverb listens on every network "
            "interface, with no authentication: let only trusted hosts reach this port.",
            file=terminal,
            flush=True,
        )
        pause = max(settings.checkpoint_seconds, 1)
        while not signals:
            due = time.monotonic() + pause
            while not signals and time.monotonic() < due:
                time.sleep(0.1)
            started = time.monotonic()
            try:
                client.checkpoint()
            except (RuntimeError, ValueError) as error:
                raise OSError(f"Could not save the tables in {saved}: {error}") from error
            finally:
                _prune(saved)
            pause = max(pause, (time.monotonic() - started) / _CHECKPOINT_SHARE)


@contextlib.contextmanager
def _errors_to(log: Path) -> Iterator[TextIO]:
    """Reverb logs each checkpoint to standard error. Yields what that was before."""
    with os.fdopen(os.dup(2), "w") as original, log.open("ab") as file:
        os.dup2(file.fileno(), 2)
        try:
            yield original
        finally:
            os.dup2(original.fileno(), 2)


def _check_free(port: int) -> None:
    """gRPC would share the port with another server, and split the clients between the two."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise OSError(f"Cannot serve on port {port}: {error}. Choose another.") from error


def _prune(saved: Path) -> None:
    """Reverb names checkpoints by their time, and marks those that are whole."""
    checkpoints = sorted(path for path in saved.glob("*") if path.is_dir())
    kept = [path for path in checkpoints if (path / "DONE").exists()][-_KEPT:]
    for path in set(checkpoints) - set(kept):
        shutil.rmtree(path)
