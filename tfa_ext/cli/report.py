"""tfa-report: turns trees of run folders into a CSV, learning curves and a Markdown table.

Usage: tfa-report FOLDER [FOLDER ...]
"""

from pathlib import Path

from absl import flags

from tfa_ext import reports
from tfa_ext.cli import _common

_FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "root_dir", None, "a folder of runs; it may also be given without a flag", flag_values=_FLAGS
)
flags.DEFINE_string(
    "output_dir",
    None,
    "where to write the report; by default, report/ in the first folder",
    flag_values=_FLAGS,
)
flags.DEFINE_integer(
    "smooth", 1, "evaluations in a curve's moving average", lower_bound=1, flag_values=_FLAGS
)


def _main(rest: list[str]) -> None:
    roots = [Path(root).expanduser() for root in [_FLAGS.root_dir, *rest] if root] or [Path("runs")]
    output = Path(_FLAGS.output_dir or roots[0] / "report").expanduser()
    print(reports.write_report(roots, output, smooth=_FLAGS.smooth))
    print(f"Saved in {output}")


def run() -> None:
    _common.run(_main, _FLAGS, lambda: f"{__doc__}\n{_common.flag_lines(_FLAGS, list(_FLAGS))}")


if __name__ == "__main__":
    run()
