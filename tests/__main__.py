"""Runs each test file in a process of its own: python -m tests [pytest's options]

TensorFlow never frees what it has traced and compiled, so one long process would grow past 5 GB.
On Linux the processes are forked after the package is imported, and so start at once. As many run
at a time as the usable cores and the free memory allow.
"""

import collections
import gc
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import tempfile
from pathlib import Path

import tests.tensorflow_setup  # noqa: F401

# isort: split
import pytest

import tfa_ext.training._run  # noqa: F401
from tests.one_file import run_file
from tfa_ext._system import _memory, _threads

ROOT = Path(__file__).parents[1]
BYTES_A_JOB = 3 * 2**30
JOBS = max(min(_threads.usable_cpus(), _memory.available() // BYTES_A_JOB), 1)
SLOWEST = 15
DURATION = re.compile(r"^([\d.]+)s (?:setup|call|teardown) +(\S.*)", re.M)
START = "fork" if sys.platform == "linux" else "spawn"
# The longest go first, so that short ones fill the gaps. The roles' processes and the other
# commands' stay apart, to spread the memory.
FIRST = (
    *("tests/cli/test_roles", "tests/test_examples", "tests/training", "tests/cli"),
    *("tests/stored", "tests/agents", "tests/networks", "tests/shapes", "tests/replay_buffers"),
)


def run_all(paths, options, folder):
    """Yields each file's path, exit status and output as it ends."""
    waiting, running = list(enumerate(paths)), {}
    while waiting or running:
        while waiting and len(running) < JOBS:
            number, path = waiting.pop(0)
            (scratch := folder / str(number)).mkdir()
            process = multiprocessing.get_context(START).Process(
                target=run_file, args=(path, options, scratch)
            )
            process.start()
            running[process.sentinel] = process, path, scratch
        for sentinel in multiprocessing.connection.wait(running):
            process, path, scratch = running.pop(sentinel)
            process.join()
            yield path, process.exitcode, (scratch / "output").read_text(errors="replace").strip()


def main(options):
    os.chdir(ROOT)
    gc.freeze()
    paths = [path.relative_to(ROOT).as_posix() for path in ROOT.glob("tests/**/test_*.py")]
    paths.sort(key=lambda path: ([not path.startswith(start) for start in FIRST], path))
    passed, failed, seconds = [], [], collections.Counter()
    options = [f"--durations={SLOWEST}", *options]
    with tempfile.TemporaryDirectory() as folder:
        for path, status, output in run_all(paths, options, Path(folder)):
            for taken, test in DURATION.findall(output):
                seconds[test] += float(taken)
            if status == pytest.ExitCode.OK:
                passed.append(path)
                print(f"{path}: {output.splitlines()[-1]}", flush=True)
            elif status != pytest.ExitCode.NO_TESTS_COLLECTED:
                failed.append(path)
                print(f"{output}\n{path}: FAILED with status {status}", flush=True)
    print(f"The slowest tests, with {JOBS} files at a time:")
    for test, taken in seconds.most_common(SLOWEST):
        print(f"{taken:8.1f} s  {test}")
    print(f"{len(passed)} files passed, and {len(failed)} failed.", *failed)
    return int(bool(failed) or not passed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
