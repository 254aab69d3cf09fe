"""tfa-sweep: trains every combination of agents, environments, seeds and flag values.

The same command again skips finished runs and resumes the others. Any setting of tfa-train
may be given too, and goes to the agents that have it.
"""

import concurrent.futures
import itertools
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

from tfa_ext._system import _signals, _threads
from tfa_ext._system._setting import settings_of
from tfa_ext.cli import _common, _setting_flags
from tfa_ext.training import _config
from tfa_ext.training._storage import files, records

_FLAGS = flags.FlagValues()
flags.DEFINE_list(
    "agents", [], f"any of {', '.join(_config.BUILT_IN)}, or module:Class", flag_values=_FLAGS
)
flags.DEFINE_list("envs", [], "environment ids; AGENT=ID is for one agent", flag_values=_FLAGS)
flags.DEFINE_list("seeds", ["0", "1", "2"], "the seeds to run", flag_values=_FLAGS)
flags.DEFINE_string(
    "steps",
    "20000",
    "steps of each run, as 1e6 or 1e6,reinforce=3e6; a resumed run keeps its own",
    flag_values=_FLAGS,
)
_common.define_baseline(_FLAGS)
_common.define_trust(_FLAGS)
flags.DEFINE_float(
    "stop_at_return",
    None,
    "stop a run once an evaluation reaches this mean return",
    flag_values=_FLAGS,
)
flags.DEFINE_multi_string(
    "vary",
    [],
    "values to try, as gamma=0.9,0.99 or rnn_sizes=32/32,32; repeatable",
    flag_values=_FLAGS,
)
flags.DEFINE_string(
    "root_dir", "runs", "the folder for the runs, each in ENV/AGENT/seed-N", flag_values=_FLAGS
)
flags.DEFINE_integer(
    "jobs", None, "parallel runs; by default one per usable CPU", lower_bound=1, flag_values=_FLAGS
)
_OWN_FLAGS = list(_FLAGS)
_SETTINGS = _setting_flags.SettingFlags(_FLAGS, skip=("env", "seed"))

_Future = concurrent.futures.Future[tuple[bool, str]]


class _Job(NamedTuple):
    folder: Path
    agent: str
    env: str
    values: dict[str, Any]
    # `None` leaves them to tfa-train, and so to the run's folder.
    steps: int | None


def _define_settings() -> None:
    if any(":" in name for name in [*_FLAGS.agents, *_FLAGS.envs]):
        # The user's modules would import it with all its notices.
        _common.import_tensorflow()
    _SETTINGS.define(map(_config.preset_class, _FLAGS.agents))


def _steps() -> dict[str, int]:
    """Each agent's budget."""
    usual, *exceptions = _FLAGS.steps.split(",")
    steps = dict.fromkeys(_FLAGS.agents, _setting_flags.steps(usual))
    for agent, _, value in (text.partition("=") for text in exceptions):
        if agent not in [*_config.BUILT_IN, *_FLAGS.agents]:
            raise ValueError(f"--steps takes N or N,AGENT=N, but {agent!r} is not an agent.")
        steps[agent] = _setting_flags.steps(value)
    return steps


def _pairs() -> Iterator[tuple[str, str]]:
    """Each environment with each agent that is to train on it."""
    for text in _FLAGS.envs:
        agent, equals, env = text.rpartition("=")
        if equals and agent not in [*_config.BUILT_IN, *_FLAGS.agents]:
            raise ValueError(f"--envs takes ID or AGENT=ID, but {agent!r} is not an agent.")
        yield from ((env, each) for each in _FLAGS.agents if agent in ("", each))


def _varied() -> dict[str, str]:
    grid = {}
    for text in _FLAGS.vary:
        name, equals, values = text.partition("=")
        if not equals or name not in _FLAGS or name in _OWN_FLAGS:
            raise ValueError(
                f"--vary takes SETTING=VALUE,VALUE with a setting's name, not {text!r}."
            )
        grid[name] = values
    return grid


def _choices(kind: type, name: str, text: str) -> list[Any]:
    rule = settings_of(kind)[name]
    has_commas = rule.is_tuple or rule.kind is dict
    return [_setting_flags.parse(rule, part) for part in text.split("/" if has_commas else ",")]


def _jobs() -> list[_Job]:
    if not (_FLAGS.agents and _FLAGS.envs and _FLAGS.seeds):
        raise flags.Error("Give --agents and --envs")
    fixed, grid, steps = _SETTINGS.texts(), _varied(), _steps()
    kinds = {agent: _config.preset_class(agent) for agent in _FLAGS.agents}
    for name in {**fixed, **grid}:
        if not any(name in settings_of(kind) for kind in kinds.values()):
            raise ValueError(f"None of the agents has the setting {name}.")
    jobs = {}
    # Seeds change slowest, so that a sweep that is cut short has some of everything.
    for seed, (env, agent) in itertools.product(_FLAGS.seeds, _pairs()):
        kind = kinds[agent]
        names = [name for name in grid if name in settings_of(kind)]
        for chosen in itertools.product(*(_choices(kind, name, grid[name]) for name in names)):
            values = {**_SETTINGS.values(kind, {**fixed, "seed": seed}), **dict(zip(names, chosen))}
            # A bad value stops the sweep at once, and a bad environment only its own runs.
            for name, value in values.items():
                settings_of(kind)[name].checked(value)
            label = ",".join([agent, *(_setting_flags.as_flag(n, values[n])[2:] for n in names)])
            parts = map(_common.folder_name, [env, label, f"seed-{values['seed']}"])
            folder = Path(_FLAGS.root_dir, *parts).expanduser()
            jobs[folder] = _Job(
                folder, agent, env, values, steps[agent] if _FLAGS["steps"].present else None
            )
    if not jobs:
        raise ValueError("Each of --envs is for an agent that is not in --agents. Add that agent.")
    return list(jobs.values())


def _is_finished(job: _Job) -> bool:
    """Raises if the folder holds a run that the job's settings do not describe."""
    stored = files.find_config(job.folder)
    config = _config.choose(
        job.agent, job.env, job.values, stored, has_server=False, trust=_FLAGS.trust
    )
    changes = config.changes_from(stored)
    if stored is None:
        return False
    target, rows = _FLAGS.stop_at_return, records.read_evaluations(job.folder)
    is_good = stored.stopped_early and target is not None and rows and rows[-1].reaches(target)
    if not (is_good or (stored.finished and stored.steps >= (job.steps or 0))):
        return False
    if names := changes.keys() - {"checkpoint_seconds"}:
        raise ValueError(
            f"It finished with other settings: {', '.join(sorted(names))}. Choose another "
            "root_dir, or raise --steps to go on with the new ones."
        )
    baseline = records.read_baseline(job.folder)
    return _FLAGS.baseline in (None, baseline and baseline.name)


class _Pool:
    """Runs `tfa-train` processes, and stops them all on request."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._stopping = False

    def train(self, job: _Job) -> tuple[bool, str]:
        """Returns whether the run succeeded, and a line about it."""
        try:
            if _is_finished(job):
                return True, "already finished"
            job.folder.mkdir(parents=True, exist_ok=True)
            log = job.folder / "train.log"
            status = self._run(job, log)
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        except (ValueError, OSError, NotImplementedError) as error:
            return False, f"FAILED: {error}"
        if status:
            return False, f"FAILED with status {status} (see {log.name}): {last_line}"
        episodes = files.read_config(job.folder).settings["eval_episodes"]
        return True, f"return {records.read_evaluations(job.folder)[-1].in_words(episodes)}"

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
            for process in self._processes:
                _signals.ask_to_stop(process)

    def _run(self, job: _Job, log: Path) -> int:
        # One thread for every run, so that results do not depend on the size of the sweep.
        values: dict[str, Any] = {"agent": job.agent, "threads": 1, "trust": _FLAGS.trust}
        values.update(job.values, env=job.env, root_dir=job.folder)
        more = {
            "steps": job.steps,
            "stop_at_return": _FLAGS.stop_at_return,
            "baseline": _FLAGS.baseline,
        }
        values.update({name: value for name, value in more.items() if value is not None})
        command = [sys.executable, "-m", "tfa_ext.cli.train"]
        command += itertools.starmap(_setting_flags.as_flag, values.items())
        with log.open("ab") as output, self._lock:
            if self._stopping:
                return -signal.SIGTERM
            process = _signals.start_stoppable(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            self._processes.append(process)
        return process.wait()


def _as_they_end(futures: Iterable[_Future]) -> Iterator[_Future]:
    """In short waits, since on Windows Ctrl-C does not end one."""
    pending = set(futures)
    while pending:
        done, pending = concurrent.futures.wait(pending, 0.2, concurrent.futures.FIRST_COMPLETED)
        yield from done


def _main(rest: list[str]) -> int:
    if rest:
        raise flags.Error(f"Unexpected argument {rest[0]!r}: lists are written --seeds=0,1,2")
    jobs = _jobs()
    pool = _Pool()
    workers = min(_FLAGS.jobs or _threads.usable_cpus(), len(jobs))
    print(f"Runs: {len(jobs)}, {workers} at a time, in {_FLAGS.root_dir}", flush=True)
    failures = 0
    with concurrent.futures.ThreadPoolExecutor(workers) as executor:
        try:
            futures = {executor.submit(pool.train, job): job for job in jobs}
            for count, future in enumerate(_as_they_end(futures), 1):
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
    _common.run(
        _main,
        _FLAGS,
        lambda: f"{__doc__}\n{_common.flag_lines(_FLAGS, _OWN_FLAGS)}",
        _define_settings,
    )


if __name__ == "__main__":
    run()
