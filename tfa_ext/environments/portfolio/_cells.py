"""A text file as a table of strings, whose index and columns are its line and column numbers."""

import contextlib
import csv
import re
from itertools import zip_longest
from pathlib import Path

import pandas as pd
from bs4 import UnicodeDammit

MOST_BYTES = 20 * 2**20
_MOST_CELLS = 20_000_000
# Commas and spaces also occur inside cells, so they count for less.
_SEPARATORS = {"\t": 4, ";": 4, "|": 4, ",": 2, " ": 1}


def require(passed: pd.Series, cells: pd.Series, problem: str) -> None:
    """Raises for the first cell that has not passed. Both are indexed by line and column."""
    if not passed.all():
        line, column = passed.idxmin()
        raise ValueError(f"line {line}, column {column}: {cells[line, column]!r} {problem}")


def _text(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES // 2**20} MiB. Keep fewer dates or assets.")
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError("it is a workbook or an archive. Save the sheet as CSV.")
    return (
        str(UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup) if data else ""
    )


def read(source: Path | pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Empty rows and columns, and comments, are left out. Past a line's end, cells are NaN."""
    if isinstance(source, Path):
        text = _text(source)
    else:
        text = source.to_csv(index=source.index.dtype.kind not in "iu", decimal=decimal)
    lines = re.split(r"\r*\n|\r", re.sub("[\0\x1a]", "", text))
    lines = ["\n" if line[:2] == "# " else line.strip(" ") + "\n" for line in lines]
    separator = max(_SEPARATORS, key=lambda mark: _agreement(lines, mark) * _SEPARATORS[mark])
    # Unlike pandas' reader, this tells a short line from empty cells. An open quote eats the "end".
    reader = csv.reader([*lines, "end"], delimiter=separator, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    with contextlib.suppress(csv.Error):
        rows.update((reader.line_num, row) for row in reader)
    if rows.pop(reader.line_num, None) != ["end"]:
        raise ValueError(f"line {max(rows, default=0) + 1}: a quotation mark is not closed.")
    if not 0 < len(rows) * max(map(len, rows.values())) <= _MOST_CELLS:
        raise ValueError(f"it is empty, or has over {_MOST_CELLS:,} cells.")
    cells = pd.DataFrame(dict(enumerate(zip_longest(*rows.values()), 1)), list(rows), dtype=object)
    cells = cells.apply(lambda column: column.str.normalize("NFKC").str.strip(" \t\ufeff\u200b"))
    filled = cells.notna() & (cells != "")
    return cells.loc[filled.any(axis=1), filled.any()]


def _agreement(lines: list[str], separator: str) -> int:
    """How many lines from the top split into the same number of cells, at least two."""
    counts = [len(re.findall(f"[{separator}] *", re.sub('".*?"', "x", t))) for t in lines[:300]]
    return max(map(counts.count, set(counts) - {0}), default=0)
