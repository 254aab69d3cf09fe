"""The files of a run folder that training writes and reports read. Needs no TensorFlow."""

import contextlib
import csv
import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfa_ext._system import _intervals

FORMAT_VERSION = 5
"""Of a run's folder and a server's. A checkpoint's manifest has a version of its own."""
CONFIG = "config.json"
EVALUATIONS = "eval.csv"
BASELINE = "baseline.json"
_WAITING = "eval.newer.csv"


class EvalRow(NamedTuple):
    """One evaluation of a run, and a row of its `eval.csv`.

    Attributes:
      step: The environment steps after which it was due.
      return_mean: The mean return of its episodes.
      return_std: Their (population) deviation.
      seconds: The time spent in training until then.
      cut_at: The steps after which episodes were cut, or 0 if all of them ended.
    """

    step: int
    return_mean: float
    return_std: float
    seconds: float
    cut_at: int = 0

    def reaches(self, target: float) -> bool:
        """Whether it shows that the policy earns `target`, which cut episodes cannot.

        Args:
          target: A mean return.

        Returns:
          Whether `--stop_at_return=target` ends a run here.
        """
        return self.return_mean >= target and not self.cut_at

    def in_words(self, episodes: int) -> str:
        """The mean return with its interval.

        Args:
          episodes: How many the evaluation played.

        Returns:
          The text that the commands print.
        """
        half = float(_intervals.margin_from(self.return_std, episodes))
        interval = (self.return_mean - half, self.return_mean + half) if episodes > 1 else None
        return _intervals.in_words(self.return_mean, interval) + cut_in_words(self.cut_at)


class BaselineScore(NamedTuple):
    """What `baseline.json` says of the controller that a run is set beside."""

    name: str
    return_mean: float
    return_std: float
    episodes: int
    cut_at: int

    def __str__(self) -> str:
        return EvalRow(0, self.return_mean, self.return_std, 0, self.cut_at).in_words(self.episodes)


def cut_in_words(cut_at: int) -> str:
    return f", with episodes cut at {cut_at:,} steps" if cut_at else ""


def write_atomically(path: Path, content: str | bytes) -> None:
    """Leaves either the old file or the new one, whenever the process dies."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_versioned(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    """Reads one of our JSON files.

    Raises:
      ValueError: If it is damaged.
      NotImplementedError: If a newer release wrote it.
    """
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        is_newer = content["format_version"] > newest
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is not a tfa_ext file: {error!r}.") from error
    if is_newer:
        raise NotImplementedError(
            f"{path} has format version {content['format_version']}, but this release reads up "
            f"to {newest}. Upgrade tfa_ext."
        )
    return content


def write_versioned(path: Path, content: dict[str, Any], version: int = FORMAT_VERSION) -> None:
    write_atomically(path, json.dumps({"format_version": version, **content}, indent=2) + "\n")


def write_evaluations(folder: Path, rows: Sequence[EvalRow]) -> None:
    """The column `cut_at` is there only if some evaluation was cut."""
    text, columns = io.StringIO(), slice(None if any(row.cut_at for row in rows) else -1)
    lines: list[tuple[Any, ...]] = [EvalRow._fields, *rows]
    csv.writer(text, lineterminator="\n").writerows(line[columns] for line in lines)
    try:
        write_atomically(folder / EVALUATIONS, text.getvalue())
    except PermissionError:
        # Windows cannot replace a file that a spreadsheet has open.
        write_atomically(folder / _WAITING, text.getvalue())
    else:
        with contextlib.suppress(PermissionError):
            (folder / _WAITING).unlink(missing_ok=True)


def read_evaluations(folder: Path) -> list[EvalRow]:
    """The rows of `eval.csv` by step, or none if the run has not written it yet."""
    paths = [path for name in (_WAITING, EVALUATIONS) if (path := folder / name).exists()]
    if not paths:
        return []
    path = max(paths, key=lambda path: path.stat().st_mtime_ns)
    # A crash can leave a file longer than what was written, and the rest reads as NUL. The line
    # that it touches may be cut short, so that goes too.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if text.endswith("\0"):
        text = text.rstrip("\0").rpartition("\n")[0]
    rows, reader = {}, csv.DictReader(io.StringIO(text))
    try:
        for line in reader:
            step, cut_at = int(line["step"]), int(line.get("cut_at", 0))
            mean, std, seconds = (float(line[name]) for name in EvalRow._fields[1:-1])
            rows[step] = EvalRow(step, mean, std, seconds, cut_at)
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise ValueError(
            f"{path}, line {reader.line_num}, is not as tfa-train writes it: "
            f"{','.join(EvalRow._fields[:-1])}, as plain numbers. Resuming the run rewrites it."
        ) from error
    return sorted(rows.values())


def write_baseline(folder: Path, score: BaselineScore) -> None:
    write_versioned(folder / BASELINE, score._asdict())


def read_baseline(folder: Path) -> BaselineScore | None:
    if not (path := folder / BASELINE).exists():
        return None
    content = read_versioned(path)
    try:
        kinds = BaselineScore.__annotations__
        return BaselineScore(**{name: kind(content[name]) for name, kind in kinds.items()})
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: {error!r}. Delete it.") from error
