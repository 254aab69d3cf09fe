"""Scores and draws the POPGym sweep: python -m benchmarks.popgym_scores [RUNS]

A run may have stopped at a lucky evaluation, so it plays fresh episodes. This stores their scores,
and each run's settings and curve. Without RUNS, it redraws the stored scores.
"""

import re
import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.tables import markdown
from tfa_ext._system._intervals import margin, margin_from

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
SCORES = ROOT / "benchmarks/results/popgym.csv"
TASKS = 39
EPISODES = 96
# Runs only use seeds below this.
SEED = 2**31
# No default was chosen on these.
UNSEEN = "HigherLower|MultiarmedBandit|Noisy"
LEVELS = {"Easy": ("o", "#0072B2"), "Medium": ("s", "#E69F00"), "Hard": ("^", "#D55E00")}
# Means over the suite, as read from the figure of Grigsby et al. (2024).
PUBLISHED = {
    "AMAGO": 0.63,
    "a plain Transformer": 0.51,
    "POPGym's best cell for each task": 0.40,
    "PPO with a GRU": 0.33,
}


def score(runs: Path) -> None:
    """Replaces this version's scores on the tasks that `runs` holds."""
    from tfa_ext import __version__
    from tfa_ext.training._evaluation.playback import Playback
    from tfa_ext.training._storage import records

    scores = pd.read_csv(SCORES)
    rows = scores.to_numpy().tolist()
    for export in sorted(runs.glob("*/*/seed-0/policy")):
        task, agent = export.parts[-4:-2]
        result = Playback(export, task, {}).evaluate(EPISODES, SEED)
        steps = records.read_evaluations(export.parent)[-1].step
        rows.append([__version__, task, agent, steps, result.mean, float(margin(result.returns))])
        (kept := SCORES.with_suffix("") / task / "seed-0").mkdir(parents=True, exist_ok=True)
        for name in ("config.json", "eval.csv"):
            shutil.copy(export.parent / name, kept)
    scores = pd.DataFrame(rows, columns=scores.columns)
    scores = scores.drop_duplicates(["version", "task"], keep="last")
    scores.sort_values(["version", "task"]).to_csv(SCORES, index=False, float_format="%.4f")


def _mean_and_median(scores: pd.DataFrame) -> list[str]:
    """The intervals come from drawing each task's score anew, with its standard error."""
    student = margin_from(np.sqrt(EPISODES - 1), EPISODES)
    noise = np.random.default_rng(0).normal(size=[10_000, len(scores)]) / student
    draws = scores.return_mean.to_numpy() + scores.margin.to_numpy() * noise
    cells = []
    for statistic in (np.mean, np.median):
        low, high = np.quantile(statistic(draws, axis=1), [0.025, 0.975])
        cells.append(f"{statistic(scores.return_mean):.3f} ({low:.3f} to {high:.3f})")
    return cells


def tables() -> list[str]:
    rows = []
    for version, scores in pd.read_csv(SCORES).groupby("version"):
        if len(scores) == TASKS:
            rows.append([version, f"all {TASKS}", *_mean_and_median(scores)])
        unseen = scores[scores.task.str.contains(UNSEEN)]
        rows.append([version, f"the {len(unseen)} held out", *_mean_and_median(unseen)])
    return [markdown(["version", "tasks", "mean", "median"], rows)]


def draw() -> None:
    whole = pd.read_csv(SCORES).groupby("version").filter(lambda scores: len(scores) == TASKS)
    rows = whole.tail(TASKS).to_dict("records")
    for row in rows:
        name = re.fullmatch(rf"popgym-(\w+)({'|'.join(LEVELS)})-v0", row["task"])
        row["family"], row["level"] = name.groups()
    families = sorted({row["family"] for row in rows}, reverse=True)
    figure = Figure((8, 7), layout="constrained")
    tasks, means = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    for place, (level, (marker, colour)) in enumerate(LEVELS.items()):
        own = [row for row in rows if row["level"] == level]
        tasks.errorbar(
            [row["return_mean"] for row in own],
            [families.index(row["family"]) + 0.22 * (1 - place) for row in own],
            xerr=[row["margin"] for row in own],
            fmt=marker,
            color=colour,
            markersize=5,
            label=level,
        )
    tasks.set_yticks(range(len(families)), families)
    tasks.set_title(f"One seed; 95% intervals over {EPISODES} episodes", fontsize="medium")
    tasks.legend(loc="lower left", frameon=False)

    ours = statistics.fmean(row["return_mean"] for row in rows)
    steps = statistics.fmean(row["steps"] for row in rows)
    named = {f"ours in {rows[0]['version']}, {steps / 1000:.0f}k steps a task": ours, **PUBLISHED}
    bars = means.barh(list(named), list(named.values()), color=["#0072B2", *["0.7"] * 4])
    means.bar_label(bars, fmt="%.2f", padding=3)
    means.invert_yaxis()
    means.set_title(f"Mean of {len(rows)} tasks; the others had about 15M steps", fontsize="medium")
    means.set_xlabel("return")
    for panel in (tasks, means):
        panel.grid(axis="x", alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/images/popgym.png", dpi=110)


if __name__ == "__main__":
    if sys.argv[1:]:
        score(Path(sys.argv[1]))
    draw()
    print(*tables())
