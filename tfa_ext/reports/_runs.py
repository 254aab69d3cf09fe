"""Finds runs, and groups those that differ only in their seed."""

import collections
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext import _run_files
from tfa_ext._run_files import EvalRow

_NO_EFFECT_ON_LEARNING = ("env", "seed", "eval_interval", "eval_episodes", "checkpoint_seconds")


@dataclasses.dataclass
class Run:
    folder: Path
    agent: str
    env: str
    seed: int
    settings: dict[str, str]
    planned_steps: int
    rows: list[EvalRow]

    @property
    def finished(self) -> bool:
        return self.rows[-1].step >= self.planned_steps

    def column(self, name: str) -> np.ndarray:
        return np.array([getattr(row, name) for row in self.rows], float)


@dataclasses.dataclass
class Group:
    """The seeds of one agent, with one set of settings, on one environment."""

    env: str
    label: str
    runs: list[Run]

    @property
    def scored(self) -> list[Run]:
        """The runs that tables count: the finished ones, if there are any."""
        return [run for run in self.runs if run.finished] or self.runs


def find_groups(roots: Sequence[Path]) -> tuple[list[Group], list[str]]:
    """The groups, and notes on whatever a reader of the report should know."""
    for root in roots:
        if not root.is_dir():
            raise FileNotFoundError(f"{root} is not a folder. Give the root_dir of a run or sweep.")
    configs = {path.resolve(): path for root in roots for path in root.rglob(_run_files.CONFIG)}
    runs, notes = [], []
    for path in sorted(configs.values()):
        try:
            runs.append(_read(path.parent))
        except (ValueError, OSError, NotImplementedError) as error:
            notes.append(f"Left out: {error}")
    if not runs:
        where = ", ".join(map(str, roots))
        raise ValueError(" ".join([f"{where} holds no run with an evaluation.", *notes]))

    by_label = collections.defaultdict(list)
    for run in runs:
        peers = [other for other in runs if (other.env, other.agent) == (run.env, run.agent)]
        by_label[run.env, _label(run, peers)].append(run)
    groups = [Group(env, label, members) for (env, label), members in sorted(by_label.items())]
    return groups, notes + [note for group in groups for note in _notes(group)]


def _read(folder: Path) -> Run:
    config = _run_files.read_versioned(folder / _run_files.CONFIG)
    rows = _run_files.read_evaluations(folder)
    if not rows:
        raise ValueError(f"{folder} has no evaluation yet.")
    if not np.isfinite(rows).all():
        raise ValueError(f"{folder} has an evaluation that is not a finite number.")
    try:
        settings = config["settings"]
        texts = {k: _text(v) for k, v in settings.items() if k not in _NO_EFFECT_ON_LEARNING}
        return Run(
            folder, config["agent"], settings["env"], settings["seed"], texts, config["steps"], rows
        )
    except KeyError as error:
        raise ValueError(f"{folder / _run_files.CONFIG} lacks {error}.") from error


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "none"
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _label(run: Run, peers: list[Run]) -> str:
    """The agent's name, and the settings in which its runs on this environment differ."""
    differing = [
        f"{name}={value}"
        for name, value in run.settings.items()
        if any(peer.settings.get(name, value) != value for peer in peers)
    ]
    return " ".join([run.agent, *differing])


def _notes(group: Group) -> list[str]:
    name = f"{group.label} on {group.env}"
    notes = [
        f"Unfinished: {name}, seed {run.seed}, is at step {run.rows[-1].step} of "
        f"{run.planned_steps}. "
        + ("The table shows it so far." if run in group.scored else "Only the curves include it.")
        for run in group.runs
        if not run.finished
    ]
    longest = max((list(run.column("step")) for run in group.runs), key=len)
    if any(list(run.column("step")) != longest[: len(run.rows)] for run in group.runs):
        notes.append(f"Uneven evaluation steps: {name}. Its curves are interpolated.")
    if len({run.planned_steps for run in group.scored}) > 1:
        notes.append(f"Unequal lengths: the runs of {name} have different numbers of steps.")
    if len({run.seed for run in group.runs}) < len(group.runs):
        notes.append(f"Repeated seed: {name} has runs that are not independent.")
    return notes
