"""Redraws the docs' curves from benchmarks/results, and prints their tables."""

import shutil
import tempfile
from pathlib import Path

from tfa_ext import reports

ROOT = Path(__file__).parent.parent
FIGURES = (
    "cue",
    "presets",
    "sweep",
    "lambda",
    "minatar",
    "mujoco",
    "off-policy",
    "hindsight",
)


if __name__ == "__main__":
    for name in FIGURES:
        with tempfile.TemporaryDirectory() as folder:
            reports.write_report([ROOT / "benchmarks/results" / name], folder)
            shutil.copy(Path(folder, "curves_steps.png"), ROOT / f"docs/images/{name}.png")
            print(Path(folder, "report.md").read_text(encoding="utf-8"))
