"""Opens a table's file as text, and names the place of a cell that is wrong."""

import gzip
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TextIO, TypeVar

import pandas as pd

# Commas and spaces also occur inside cells, so they count for less.
SEPARATORS = {"\t": 4, ";": 4, "|": 4, ",": 2, " ": 1}
_MISSING = ("", "-", "--", "–", "—", ".", "na", "n/a", "#n/a", "#nv", "nan", "null", "none", "\\n")
_Result = TypeVar("_Result")


def read(path: Path, parse: Callable[[TextIO], _Result]) -> _Result:
    """Gives `parse` the file as UTF-8, UTF-16, UTF-32 or else Windows-1252, unpacked if gzipped."""
    opener: Callable[..., TextIO] = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="latin-1", newline="") as file:
        start = file.read(4).encode("latin-1")
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise ValueError("it is a workbook or an archive. Save the sheet as CSV.")
    try:
        with opener(path, "rt", encoding=json.detect_encoding(start)) as file:
            return parse(file)
    except UnicodeDecodeError:
        with opener(path, "rt", encoding="cp1252", errors="replace") as file:
            return parse(file)


def separator(lines: list[str]) -> str:
    """The one that splits the most lines into the same number of cells, at least two."""

    def agreement(mark: str) -> int:
        counts = [len(re.findall(f"[{mark}] *", re.sub('".*?"', "x", line))) for line in lines]
        return max(map(counts.count, set(counts) - {0}), default=0) * SEPARATORS[mark]

    return max(SEPARATORS, key=agreement)


def tidied(cells: pd.Series) -> pd.Series:
    """Without padding, and with one spelling for characters that look alike."""
    return cells.str.normalize("NFKC").str.strip(" \t\ufeff\u200b\x1a")


def present(cells: pd.Series) -> pd.Series:
    """Without the cells that say that a number or a date is missing."""
    return cells[~cells.str.lower().isin(_MISSING)]


def require(passed: pd.Series, cells: pd.Series, problem: str) -> None:
    """Raises for the first cell that has not passed. Both are indexed by line and column."""
    if not passed.all():
        line, column = passed.idxmin()
        raise ValueError(f"line {line}, column {column}: {cells[line, column]!r} {problem}")
