"""Run folders to a CSV, learning curves and tables. Needs the `reports` extra, not TensorFlow."""

import os
from collections.abc import Sequence
from pathlib import Path

from tfa_ext._system import _versions
from tfa_ext.reports import _plots, _runs, _tables

__all__ = ["write_report"]

_Path = str | os.PathLike[str]


def write_report(roots: _Path | Sequence[_Path], output_dir: _Path, smooth: int = 1) -> str:
    """Writes `results.csv`, `curves_steps.png`, `curves_time.png` and `report.md`.

    Runs that differ only in their seed share a curve and a row of the table. A run that is damaged
    or has no evaluation yet is left out, and a note in the report says why.

    Args:
      roots: A folder that holds runs at any depth, or several.
      output_dir: The folder to write to. It is created if need be.
      smooth: The number of evaluations in each curve's moving average. Tables are not smoothed.

    Returns:
      The text of `report.md`.

    Raises:
      FileNotFoundError: If one of `roots` is not a folder.
      ValueError: If they hold no readable run with an evaluation, or `smooth` is below 1.
      ImportError: If the `reports` extra is not installed.
    """
    if smooth < 1:
        raise ValueError(f"smooth must be at least 1, not {smooth}.")
    for module in ("matplotlib", "scipy"):
        _versions.require(module, "reports")
    roots = [roots] if isinstance(roots, str | os.PathLike) else roots
    groups, notes = _runs.find_groups([Path(root) for root in roots])
    output = Path(output_dir)
    output.mkdir(parents=True, exist_ok=True)
    _tables.write_csv(groups, output / "results.csv")
    _plots.draw(groups, "step", smooth, output / "curves_steps.png")
    _plots.draw(groups, "seconds", smooth, output / "curves_time.png")
    text = _tables.markdown(groups, notes)
    (output / "report.md").write_text(text, encoding="utf-8")
    return text
