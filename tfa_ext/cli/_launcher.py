"""Runs a server, a learner and actors on this machine, and ends them together."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

_LAUNCHED = "TFA_EXT_LAUNCHED"
_PAUSE_SECONDS = 0.1
_MOST_DEATHS_A_MINUTE = 5

_Process = subprocess.Popen[bytes]


def launch(arguments: Sequence[str], actors: int, threads: int) -> int:
    """Gives each role these `tfa-train` arguments, and returns the run's exit status."""
    port = free_port()
    started: dict[str, list[_Process]] = {"actor": [], "learner": [], "server": []}

    def start(role: str) -> _Process:
        command = [sys.executable, "-m", "tfa_ext.cli.train", *arguments, f"--role={role}"]
        command += [f"--address=127.0.0.1:{port}", f"--threads={1 if role == 'actor' else threads}"]
        # In a session of its own, Ctrl-C reaches it only through us, and so in the right order.
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            start_new_session=True,
            env={**os.environ, _LAUNCHED: "1"},
        )
        started[role].append(process)
        return process

    try:
        server = start("server")
        while not answers(port):
            if server.poll() is not None:
                return _failure("server", server)
            time.sleep(_PAUSE_SECONDS)
        learner, team = start("learner"), [start("actor") for _ in range(actors)]
        deaths: list[float] = []
        while learner.poll() is None:
            for index, actor in enumerate(team):
                if not actor.poll():
                    continue
                deaths = [time.monotonic(), *(at for at in deaths if at > time.monotonic() - 60)]
                # An actor that raised an error would raise it again.
                if actor.returncode > 0 or len(deaths) > _MOST_DEATHS_A_MINUTE * actors:
                    return _failure("actor", actor)
                print("An actor was killed. Starting another.", file=sys.stderr, flush=True)
                team[index] = start("actor")
            time.sleep(_PAUSE_SECONDS)
        return learner.returncode and _failure("learner", learner)
    finally:
        _stop(started)


def end_with_launcher() -> None:
    """In a launched process: stops when the launcher is gone, however it died."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(_LAUNCHED, None):
        threading.Thread(target=watch, daemon=True).start()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _failure(role: str, process: _Process) -> int:
    print(f"The {role} ended with status {process.returncode}.", file=sys.stderr)
    return 1


def _stop(started: dict[str, list[_Process]]) -> None:
    """The learner and then the server save first, unless Ctrl-C comes again."""
    try:
        for role, processes in started.items():
            for process in processes:
                process.send_signal(signal.SIGKILL if role == "actor" else signal.SIGTERM)
                process.wait()
    finally:
        for processes in started.values():
            for process in processes:
                process.kill()
                process.wait()
