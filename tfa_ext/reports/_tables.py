"""The merged CSV and the Markdown report."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfa_ext._system._intervals import margin
from tfa_ext.reports import _published, _statistics
from tfa_ext.reports._kept import kept_share
from tfa_ext.reports._runs import Group, baselines, printable
from tfa_ext.training._storage.records import EvalRow


def write_csv(groups: Sequence[Group], path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["env", "agent", "seed", *EvalRow._fields, "finished", "folder"])
        for group in groups:
            for run in group.runs:
                names = _inert(group.env), _inert(group.label), run.seed
                rest = run.finished, _inert(str(run.folder))
                writer.writerows([*names, *row, *rest] for row in run.rows)


def markdown(groups: Sequence[Group], notes: Sequence[str]) -> str:
    lines = [
        "| environment | agent | seeds | steps | final return | best return | kept "
        "| 95% interval |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    for group in groups:
        steps = sorted({run.rows[-1].step for run in group.scored})
        length = f"{steps[0]:,}" + (f" to {steps[-1]:,}" if steps[1:] else "")
        length += "" if group.scored[0].finished else " (unfinished)"
        scores = [_spread(_statistics.finals(group)), _spread(_statistics.bests(group))]
        if cuts := sorted({run.rows[-1].cut_at for run in group.scored} - {0}):
            scores[0] += f" (episodes cut at {' or '.join(f'{cut:,}' for cut in cuts)} steps)"
        interval = _interval(_statistics.finals(group))
        kept = np.mean([kept_share(run.rows) for run in group.scored])
        names = _escaped(group.env), _escaped(group.label)
        lines.append(_row(*names, len(group.scored), length, *scores, f"{kept:.0%}", interval))
    lines += [
        "",
        "Mean ± deviation over seeds. Best is each run's highest evaluation, and so optimistic.",
        "Kept is the last return as a share of it or, for costs, the best as a share of the last.",
        "The interval is of the mean final return, by Student's t over the seeds.",
    ]
    lines += _baselines(groups) + _beside_published(groups)
    notes = list(notes)
    if len({group.env for group in groups}) > 1:
        scores_by_label = _statistics.normalized_finals(groups)
        lines += _across_tasks(scores_by_label)
        if missing := sorted({group.label for group in groups} - set(scores_by_label)):
            notes.append(f"Not on every task, so not compared across them: {'; '.join(missing)}.")
    if notes:
        lines += ["", *(f"- {_escaped(note)}" for note in notes)]
    return "\n".join(lines) + "\n"


def _baselines(groups: Sequence[Group]) -> list[str]:
    rows = [
        _row(_escaped(env), _escaped(baseline.name), baseline.episodes, baseline)
        for env in sorted({group.env for group in groups})
        for baseline in baselines(groups, env)
    ]
    header = ["", "| environment | baseline | episodes | return |", "|---|---|--:|--:|"]
    return [*header, *rows] if rows else []


def _beside_published(groups: Sequence[Group]) -> list[str]:
    rows = []
    for group in groups:
        if (published := _published.peak(group)) is not None:
            curve = _statistics.curve(group.scored, "step")
            peak = curve.mean[curve.complete if curve.complete.any() else ...].max()
            names = _escaped(group.env), _escaped(group.label)
            ours = f"{peak:.{0 if abs(peak) >= 100 else 1}f}"
            rows.append(_row(*names, f"{curve.x[-1]:,.0f}", ours, published))
    header = [
        "",
        "| environment | agent | steps | peak | Tianshou's peak |",
        "|---|---|--:|--:|--:|",
    ]
    footer = (
        "A peak is the highest point of the mean curve. Tianshou v0.5.0's are over 10 seeds and "
        "1M steps (REINFORCE: 3M) of the -v3 tasks."
    )
    return [*header, *rows, "", footer] if rows else []


def _across_tasks(scores: dict[str, list[np.ndarray]]) -> list[str]:
    if not scores:
        return []
    lines = ["", "| agent | interquartile mean | 95% interval |", "|---|--:|--:|"]
    for label, tasks in scores.items():
        value, interval = _statistics.interquartile_mean(tasks)
        bounds = "{:.2f} to {:.2f}".format(*interval) if interval else "needs 2 seeds a task"
        lines.append(_row(_escaped(label), f"{value:.2f}", bounds))
    return [
        *lines,
        "",
        "Final returns, scaled from each task's lowest evaluation (0) to its highest (1).",
    ]


def _spread(values: np.ndarray) -> str:
    digits = _digits(values)
    return f"{values.mean():.{digits}f} ± {values.std():.{digits}f}"


def _interval(values: np.ndarray) -> str:
    if len(values) < 2:
        return "needs 2 seeds"
    mean, half, digits = values.mean(), margin(values), _digits(values)
    return f"{mean - half:.{digits}f} to {mean + half:.{digits}f}"


def _digits(values: np.ndarray) -> int:
    size = np.abs(values).max()
    return 0 if size >= 100 else 1 if size >= 10 else 2 if size >= 0.1 or not size else 4


def _row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _escaped(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word is harmless."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", lambda match: "\\" + match[0], text)


def _inert(text: str) -> str:
    """Text that a spreadsheet does not run as a formula."""
    text = text.replace("\0", "")
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
