"""Draws the README's picture from the stored runs: python docs/scripts/overview.py"""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "benchmarks/results"
BLUE, GREY = "#0072B2", "#555555"


def returns(folder: str) -> pd.DataFrame:
    """A row for each evaluation, and a column for each seed."""
    paths = sorted((RESULTS / folder).glob("seed-*/eval.csv"))
    if not paths:
        raise FileNotFoundError(f"{RESULTS / folder} holds no seed-N/eval.csv.")
    return pd.concat([pd.read_csv(path, index_col="step").return_mean for path in paths], axis=1)


def draw(path: Path) -> None:
    seeing_all = returns("off-policy/halfcheetah/sac").iloc[-1].mean()
    tasks = [
        ("presets/shell-game", "Follow a ball through 30 swaps", "ShellGame-30", 1, "perfect"),
        ("presets/count-recall-medium", "Count cards", "CountRecallMedium", 1, "perfect"),
        (
            "ordinary/halfcheetah-p",
            "Run without seeing velocities",
            "HalfCheetah-P",
            seeing_all,
            "SAC that sees them",
        ),
        ("ordinary/lunar-lander", "Land, with nothing hidden", "LunarLander-v3", 200, "solved"),
    ]
    figure = Figure((11, 2.7), layout="constrained")
    for panel, (folder, title, task, level, meaning) in zip(figure.subplots(1, len(tasks)), tasks):
        seeds = returns(folder).sort_index()
        count = len(seeds.columns)
        panel.plot(seeds.index, seeds.to_numpy(), color=BLUE, alpha=0.3, linewidth=1)
        panel.plot(seeds.dropna().mean(axis=1), "o-", color=BLUE, markersize=3)
        panel.axhline(level, color=GREY, linestyle="--", linewidth=1)
        where = panel.get_yaxis_transform()
        panel.annotate(meaning, (0.02, level), (0, 3), where, "offset points", color=GREY)
        panel.set_title(f"{title}\n{task}, {count} seed{'s' * (count > 1)}", fontsize="medium")
        panel.margins(y=0.15)
        panel.set(xlim=(0, None), xlabel="environment steps")
        panel.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(4))
        panel.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("return")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    draw(ROOT / "docs/images/overview.png")
