"""tfa-sweep: trains every combination of agents, environments, seeds and flag values.

The same command again skips finished runs and resumes the others. Any setting of tfa-train
may be given too, and goes to the agents that have it.
"""

import concurrent.futures
import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from tfa_ext import _run_files
from tfa_ext.cli import _common, _setting_flags
from tfa_ext.training import _folder, _settings

_FLAGS = flags.FlagValues()
flags.DEFINE_list("agents", None, f"any of {', '.join(_settings.AGENTS)}", flag_values=_FLAGS)
flags.DEFINE_list("envs", None, "environment ids", flag_values=_FLAGS)
flags.DEFINE_list("seeds", ["0", "1", "2"], "the seeds", flag_values=_FLAGS)
flags.DEFINE_string(
    "steps",
    "20000",
    "steps of each run, as 1e6 or 1e6,reinforce=3e6",
    flag_values=_FLAGS,
)
flags.DEFINE_multi_string(
    "vary",
    [],
    "values to try, as gamma=0.9,0.99 or rnn_sizes=32/32,32; repeatable",
    flag_values=_FLAGS,
)
flags.DEFINE_string("root_dir", "runs", "holds ENV/AGENT/seed-N", flag_values=_FLAGS)
flags.DEFINE_integer(
    "jobs", None, "runs at a time; by default one a core", lower_bound=1, flag_values=_FLAGS
)
_OWN_FLAGS = list(_FLAGS)
_setting_flags.define(_FLAGS, skip=("env", "seed"))


class _Job(NamedTuple):
    folder: Path
    agent: str
    values: dict[str, Any]
    steps: int


def _steps() -> dict[str, int]:
    """Each agent's budget."""
    usual, *exceptions = _FLAGS.steps.split(",")
    steps = dict.fromkeys(_FLAGS.agents, _setting_flags.steps(usual))
    for agent, _, value in (text.partition("=") for text in exceptions):
        if agent not in _settings.AGENTS:
            raise ValueError(f"--steps takes N or N,AGENT=N, but {agent!r} is no agent.")
        steps[agent] = _setting_flags.steps(value)
    return steps


def _varied() -> dict[str, list[Any]]:
    grid = {}
    for text in _FLAGS.vary:
        name, equals, values = text.partition("=")
        if not equals or name not in _setting_flags.EXAMPLES or name in ("env", "seed"):
            raise ValueError(
                f"--vary takes SETTING=VALUE,VALUE with a setting's name, not {text!r}."
            )
        has_commas = isinstance(_setting_flags.EXAMPLES[name], tuple | dict)
        grid[name] = [
            _setting_flags.parse(name, v) for v in values.split("/" if has_commas else ",")
        ]
    return grid


def _jobs() -> list[_Job]:
    if not (_FLAGS.agents and _FLAGS.envs and _FLAGS.seeds):
        raise flags.Error("Give --agents and --envs")
    fixed, grid, steps = _setting_flags.given(_FLAGS), _varied(), _steps()
    known = {agent: _settings.defaults(agent) for agent in _FLAGS.agents}
    for name in {**fixed, **grid}:
        if not any(name in defaults for defaults in known.values()):
            raise ValueError(f"None of the agents has the setting {name}.")
    jobs = {}
    # Seeds change slowest, so that a sweep that is cut short has some of everything.
    for seed, env, agent in itertools.product(_FLAGS.seeds, _FLAGS.envs, known):
        names = [name for name in grid if name in known[agent]]
        for chosen in itertools.product(*(grid[name] for name in names)):
            values = {name: value for name, value in fixed.items() if name in known[agent]}
            values.update(zip(names, chosen), env=env, seed=_setting_flags.parse("seed", seed))
            _settings.build(agent, values)
            label = ",".join([agent, *(_setting_flags.as_flag(n, values[n])[2:] for n in names)])
            parts = map(_common.folder_name, [env, label, f"seed-{values['seed']}"])
            folder = Path(_FLAGS.root_dir, *parts).expanduser()
            jobs[folder] = _Job(folder, agent, values, steps[agent])
    return list(jobs.values())


class _Pool:
    """Runs `tfa-train` processes, and stops them all on request."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._stopping = False

    def train(self, job: _Job) -> tuple[bool, str]:
        """Returns whether the run succeeded, and a line about it."""
        try:
            _folder.check_same_run(job.folder, job.agent, _settings.build(job.agent, job.values))
            if self._is_finished(job):
                return True, "already finished"
            job.folder.mkdir(parents=True, exist_ok=True)
            log = job.folder / "train.log"
            status = self._run(job, log)
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        except (ValueError, OSError, NotImplementedError) as error:
            return False, f"FAILED: {error}"
        if status:
            return False, f"FAILED with status {status} (see {log.name}): {last_line}"
        row = _run_files.read_evaluations(job.folder)[-1]
        return True, f"return {row.return_mean:.5g} +- {row.return_std:.3g}"

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            for process in self._processes:
                process.send_signal(signal.SIGTERM)

    def _is_finished(self, job: _Job) -> bool:
        if not (job.folder / _run_files.CONFIG).exists():
            return False
        config = _run_files.read_versioned(job.folder / _run_files.CONFIG)
        return config["finished"] and config["steps"] >= job.steps

    def _run(self, job: _Job, log: Path) -> int:
        # One thread for every run, so that results do not depend on the size of the sweep.
        values: dict[str, Any] = {"agent": job.agent, "steps": job.steps, "threads": 1}
        values.update(job.values, root_dir=job.folder)
        command = [sys.executable, "-m", "tfa_ext.cli.train"]
        command += itertools.starmap(_setting_flags.as_flag, values.items())
        with log.open("ab") as output, self._lock:
            if self._stopping:
                return -signal.SIGTERM
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            self._processes.append(process)
        return process.wait()


def _main(rest: list[str]) -> int:
    if rest:
        raise flags.Error(f"Unexpected argument {rest[0]!r}: lists are written --seeds=0,1,2")
    jobs = _jobs()
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    pool = _Pool()
    workers = min(_FLAGS.jobs or cores, len(jobs))
    print(f"Runs: {len(jobs)}, {workers} at a time, in {_FLAGS.root_dir}", flush=True)
    failures = 0
    with concurrent.futures.ThreadPoolExecutor(workers) as executor:
        try:
            futures = {executor.submit(pool.train, job): job for job in jobs}
            for count, future in enumerate(concurrent.futures.as_completed(futures), 1):
                succeeded, line = future.result()
                failures += not succeeded
                print(f"[{count}/{len(jobs)}] {futures[future].folder}: {line}", flush=True)
        except BaseException:
            print(
                "Stopping. The runs save first, and the same command resumes them.", file=sys.stderr
            )
            pool.stop()
            executor.shutdown(cancel_futures=True)
            raise
    if failures:
        print(f"{failures} of {len(jobs)} runs failed.", file=sys.stderr)
    return int(failures > 0)


def run() -> None:
    _common.run(_main, _FLAGS, lambda: f"{__doc__}\n{_common.flag_lines(_FLAGS, _OWN_FLAGS)}")


if __name__ == "__main__":
    run()
