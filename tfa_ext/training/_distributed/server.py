"""Holds a run's tables, and keeps them on disk."""

import contextlib
import socket
import time
from pathlib import Path

from tfa_ext._system import _signals, _stderr, _versions
from tfa_ext.training._components import RunComponents
from tfa_ext.training._config import RunConfig
from tfa_ext.training._distributed import tables
from tfa_ext.training._distributed.saved_tables import SavedTables
from tfa_ext.training._storage import files

# Writing stops every actor and the learner, so it may take only this share of the time.
_CHECKPOINT_SHARE = 0.05


def serve(config: RunConfig, folder: Path, port: int, samples_per_insert: float | None) -> None:
    """Serves until Ctrl-C or SIGTERM, from the tables in `folder` if it has any.

    These keep their rate limit, unless `samples_per_insert` or a new `updates_per_step` is given.
    """
    reverb = _versions.require_reverb()
    components = RunComponents(config)
    config = components.config
    new_tables = tables.build(components, samples_per_insert)
    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(_signals.deferred())
        stack.callback(files.lock(folder).release)
        changes = config.changes_from(files.find_server_config(folder))
        _check_free(port)
        files.remove_drafts(folder)
        saved = SavedTables(folder / "tables")
        if samples_per_insert is not None or "updates_per_step" in changes:
            saved.set_rate_limits(new_tables)
        files.write_config(
            folder / files.SERVER_CONFIG,
            config.agent,
            config.as_json(),
            recodes_actions=config.recodes_actions,
        )
        # Reverb logs each checkpoint to standard error.
        log = stack.enter_context((folder / "server.log").open("ab"))
        terminal = stack.enter_context(_stderr.redirected_to(log))
        server = reverb.Server(new_tables, port, saved.checkpointer(reverb))
        stack.callback(server.stop)
        client = server.localhost_client()
        held = client.server_info()[tables.EXPERIENCE].current_size
        print(
            f"Serving {held} windows or episodes on port {port}. Reverb listens on every network "
            "interface, with no authentication: let only trusted hosts reach this port.",
            file=terminal,
            flush=True,
        )
        pause = max(config.settings.checkpoint_seconds, 1)
        while not signals:
            due = time.monotonic() + pause
            while not signals and time.monotonic() < due:
                time.sleep(0.1)
            started = time.monotonic()
            try:
                client.checkpoint()
            except (RuntimeError, ValueError) as error:
                raise OSError(f"Could not save the tables in {folder}: {error}") from error
            finally:
                saved.collect()
            pause = max(pause, (time.monotonic() - started) / _CHECKPOINT_SHARE)


def _check_free(port: int) -> None:
    """gRPC would share the port with another server, and split the clients between the two."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            raise OSError(f"Cannot serve on port {port}: {error}. Choose another.") from error
