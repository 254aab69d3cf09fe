"""Finds runs, and groups those that differ only in their seed."""

import collections
import dataclasses
import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext._system._setting import settings_of
from tfa_ext.training import _config
from tfa_ext.training._storage import migrations, records
from tfa_ext.training._storage.files import StoredConfig
from tfa_ext.training._storage.records import BaselineScore, EvalRow

_NO_EFFECT_ON_LEARNING = (
    "env",
    "seed",
    "eval_interval",
    "eval_episodes",
    "eval_seed",
    "actors",
    "checkpoint_seconds",
    "stop_at_return",
)
# Beyond this, squares overflow and axes cannot be drawn.
_LARGEST_FIGURE = 1e100


@dataclasses.dataclass
class Run:
    folder: Path
    agent: str
    env: str
    seed: int
    settings: dict[str, str]
    planned_steps: int
    rows: list[EvalRow]
    stopped_early: bool
    changes: list[str]
    baseline: BaselineScore | None = None

    @property
    def finished(self) -> bool:
        return self.stopped_early or self.rows[-1].step >= self.planned_steps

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
    folders = {
        os.path.realpath(path.parent): path.parent
        for root in roots
        for name in (records.CONFIG, records.EVALUATIONS)
        for path in root.rglob(name)
    }
    by_task, notes = collections.defaultdict(list), []
    for folder in sorted(folders.values()):
        try:
            run = _read(folder)
            by_task[run.env, run.agent].append(run)
        except (ValueError, OSError, NotImplementedError) as error:
            notes.append(f"Left out: {error}")
    if not by_task:
        where = ", ".join(map(str, roots))
        raise ValueError(" ".join([f"{where} holds no run with an evaluation.", *notes]))

    by_label = collections.defaultdict(list)
    for peers in by_task.values():
        for run, label in zip(peers, _labels(peers)):
            by_label[run.env, label].append(run)
    groups = [Group(env, label, members) for (env, label), members in sorted(by_label.items())]
    return groups, notes + [note for group in groups for note in _notes(group)]


def baselines(groups: Sequence[Group], env: str) -> list[BaselineScore]:
    """The distinct ones of the runs on `env`."""
    runs = (run for group in groups if group.env == env for run in group.runs)
    return sorted({run.baseline for run in runs if run.baseline})


def printable(text: str) -> str:
    """On one line, without the control characters and broken code points that damage leaves."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))


def _read(folder: Path) -> Run:
    path = folder / records.CONFIG
    rows = records.read_evaluations(folder)
    try:
        run = _parse(folder, records.read_versioned(path), rows)
    except KeyError as error:
        raise ValueError(f"{path} lacks {error}.") from error
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from error
    if not rows:
        raise ValueError(f"{folder} has no evaluation yet.")
    run.baseline = records.read_baseline(folder)
    figures = itertools.chain(*rows, run.baseline[1:] if run.baseline else ())
    if not all(abs(figure) < _LARGEST_FIGURE for figure in figures):
        raise ValueError(f"{folder} has an evaluation that is not a finite number, or is absurd.")
    return run


def _parse(folder: Path, config: dict[str, Any], rows: list[EvalRow]) -> Run:
    """Raises `KeyError`, `TypeError` or `AttributeError` for content that no run writes."""
    settings = config["settings"]
    agent, env, seed, steps = config["agent"], settings["env"], settings["seed"], config["steps"]
    for value, kind in ((agent, str), (env, str), (seed, int), (steps, int | float)):
        if not isinstance(value, kind):
            raise TypeError(f"it has {_text(value)} in place of a name or a number")
    texts = {name: _text(value) for name, value in settings.items()}
    texts["server"] = _text(config.get("actors", False))
    changes: list[str] = []
    for change in reversed(config.get("changes", [])):
        for name, pair in change["settings"].items():
            if len(pair) != 2:
                raise TypeError(f"the change of {name} is not a pair of values")
            old, new = map(_text, pair)
            changes.insert(0, f"{name} from {old} to {new} at step {change['step']}")
            # So it shares no curve with runs that had the new value all along.
            texts[name] = f"{old}→{texts.get(name, new)}"
    texts = {name: text for name, text in texts.items() if name not in _NO_EFFECT_ON_LEARNING}
    stopped = config.get("stopped_early") is True
    return Run(folder, agent, env, seed, texts, steps, rows, stopped, changes)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "none"
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _labels(peers: list[Run]) -> list[str]:
    """For runs of one agent and environment: the agent's name, and the settings that differ.

    That an older run lacks a setting is no difference.
    """
    values = collections.defaultdict(set)
    for run in peers:
        for name, value in run.settings.items():
            values[name].add(value)
    differing = [name for name in values if len(values[name]) > 1]
    implied = _before_they_existed(peers[0].agent)
    return [
        " ".join([run.agent, *(f"{name}={known[name]}" for name in differing if name in known)])
        for run in peers
        for known in [{**implied, **run.settings}]
    ]


def _before_they_existed(agent: str) -> dict[str, str]:
    """The value that each setting has in a run that is older than it. No user's code is loaded."""
    if agent not in _config.BUILT_IN:
        return {}
    defaults = {name: rule.default for name, rule in settings_of(_config.BUILT_IN[agent]).items()}
    values = {**defaults, **migrations.upgraded(StoredConfig(Path(), 1, agent, {}), agent).settings}
    return {name: _text(value) for name, value in json.loads(json.dumps(values)).items()}


def _notes(group: Group) -> list[str]:
    name = f"{group.label} on {group.env}"
    notes = [
        f"Unfinished: {name}, seed {run.seed}, is at step {run.rows[-1].step} of "
        f"{run.planned_steps}. "
        + ("The table shows it so far." if run in group.scored else "Only the curves include it.")
        for run in group.runs
        if not run.finished
    ]
    for run in group.runs:
        if run.stopped_early:
            notes.append(
                f"Stopped early: {name}, seed {run.seed}, was last evaluated at step "
                f"{run.rows[-1].step} of {run.planned_steps}. It counts as finished."
            )
        if cut := [row for row in run.rows if row.cut_at]:
            notes.append(
                f"Cut episodes: {name}, seed {run.seed}, has {len(cut)} of {len(run.rows)} "
                f"evaluations that are not of whole episodes, the last at step {cut[-1].step}. "
                "Best and kept count only evaluations with the same step limit as the final one."
            )
        if run.changes:
            notes.append(f"Changed on resuming: {name}, seed {run.seed}: {'; '.join(run.changes)}.")
    implied = _before_they_existed(group.runs[0].agent)
    if unlike := [
        key
        for key, old in implied.items()
        if {run.settings.get(key) for run in group.runs} - {old} > {None}
    ]:
        notes.append(f"Mixed releases: the older runs of {name} lack {', '.join(unlike)}.")
    longest = max((list(run.column("step")) for run in group.runs), key=len)
    if any(list(run.column("step")) != longest[: len(run.rows)] for run in group.runs):
        notes.append(f"Uneven evaluation steps: {name}. Its curves are interpolated.")
    if len({run.planned_steps for run in group.scored}) > 1:
        notes.append(f"Unequal lengths: the runs of {name} have different numbers of steps.")
    if len({run.seed for run in group.runs}) < len(group.runs):
        notes.append(f"Repeated seed: {name} has runs that are not independent.")
    return notes
