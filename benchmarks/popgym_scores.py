"""Scores and draws the POPGym sweep: python -m benchmarks.popgym_scores [RUNS]

A run may have stopped at a lucky evaluation, so it plays fresh episodes. Without RUNS, this
redraws the stored scores.
"""

import csv
import re
import statistics
import sys
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
SCORES = ROOT / "benchmarks/results/popgym.csv"
EPISODES = 96
# Runs only use seeds below this.
SEED = 2**31
LEVELS = {"Easy": ("o", "#0072B2"), "Medium": ("s", "#E69F00"), "Hard": ("^", "#D55E00")}
# Means over the suite, as read from the figure of Grigsby et al. (2024).
PUBLISHED = {
    "AMAGO": 0.63,
    "a plain Transformer": 0.51,
    "POPGym's best cell for each task": 0.40,
    "PPO with a GRU": 0.33,
}


def score(runs: Path) -> None:
    from tfa_ext._system._intervals import margin
    from tfa_ext.training._evaluation.playback import Playback
    from tfa_ext.training._storage import records

    rows = [("task", "agent", "steps", "return_mean", "margin")]
    for export in sorted(runs.glob("*/*/seed-0/policy")):
        task, agent = export.parts[-4:-2]
        result = Playback(export, task, {}).evaluate(EPISODES, SEED)
        steps = records.read_evaluations(export.parent)[-1].step
        rows.append((task, agent, steps, f"{result.mean:.4f}", f"{margin(result.returns):.4f}"))
    with SCORES.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def draw() -> None:
    with SCORES.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        name = re.fullmatch(rf"popgym-(\w+)({'|'.join(LEVELS)})-v0", row["task"])
        row["family"], row["level"] = name.groups()
    families = sorted({row["family"] for row in rows}, reverse=True)
    figure = Figure((8, 7), layout="constrained")
    tasks, means = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    for place, (level, (marker, colour)) in enumerate(LEVELS.items()):
        own = [row for row in rows if row["level"] == level]
        tasks.errorbar(
            [float(row["return_mean"]) for row in own],
            [families.index(row["family"]) + 0.22 * (1 - place) for row in own],
            xerr=[float(row["margin"]) for row in own],
            fmt=marker,
            color=colour,
            markersize=5,
            label=level,
        )
    tasks.set_yticks(range(len(families)), families)
    tasks.set_title(f"One seed; 95% intervals over {EPISODES} episodes", fontsize="medium")
    tasks.legend(loc="lower left", frameon=False)

    ours = statistics.fmean(float(row["return_mean"]) for row in rows)
    steps = statistics.fmean(int(row["steps"]) for row in rows)
    named = {f"ours, {steps / 1000:.0f}k steps on average": ours, **PUBLISHED}
    bars = means.barh(list(named), list(named.values()), color=["#0072B2", *["0.7"] * 4])
    means.bar_label(bars, fmt="%.2f", padding=3)
    means.invert_yaxis()
    means.set_title(f"Mean of {len(rows)} tasks; the others had about 15M steps", fontsize="medium")
    means.set_xlabel("return")
    for panel in (tasks, means):
        panel.grid(axis="x", alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs/images/popgym.png", dpi=110)
    print(f"Mean {ours:.3f} over {len(rows)} tasks, in {steps:.0f} steps on average")


if __name__ == "__main__":
    if sys.argv[1:]:
        score(Path(sys.argv[1]))
    draw()
