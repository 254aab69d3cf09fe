"""Redraws the docs' curves from benchmarks/results, and prints their tables."""

import shutil
import tempfile
from pathlib import Path

from tfa_ext import reports

import numpy as np

ROOT = Path(__file__).parent.parent
FIGURES = ("sweep", "memory", "replay", "lambda", "mujoco")


def peak(group: Path) -> float:
    """Tianshou's statistic: the highest point of the mean over seeds."""
    curves = [np.loadtxt(path, delimiter=",", skiprows=1)[:, 1] for path in group.rglob("eval.csv")]
    return np.mean(curves, axis=0).max()


if __name__ == "__main__":
    for name in FIGURES:
        with tempfile.TemporaryDirectory() as folder:
            reports.write_report([ROOT / "benchmarks/results" / name], folder)
            shutil.copy(Path(folder, "curves_steps.png"), ROOT / f"docs/images/{name}.png")
            print(Path(folder, "report.md").read_text(encoding="utf-8"))
    for group in sorted(ROOT.glob("benchmarks/results/mujoco/*/*")):
        print(f"{group.parent.name}, {group.name}: the mean curve peaks at {peak(group):.0f}")
