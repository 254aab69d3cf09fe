"""A text file as a table of strings, whose index and columns are its line and column numbers."""

import codecs
import collections
import csv
import io
import re
from pathlib import Path

import pandas as pd

MOST_BYTES = 20 * 2**20
_MOST_CELLS = 20_000_000
_SEPARATORS = ("\t", ";", "|", ",", " ")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class CellError(ValueError):
    def __init__(self, line: int, column: int, problem: str) -> None:
        super().__init__(f"line {line}, column {column}: {problem}")


def read_cells(path: Path) -> pd.DataFrame:
    """Cells are stripped. Empty rows and columns, and comments, are left out."""
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES // 2**20} MiB. Keep fewer dates or assets.")
    lines = re.split(r"\r*\n|\r", re.sub("[\0\x1a]", "", _decode(path.read_bytes())))
    lines = ["" if line.startswith("#") and " " in line[:2] else line for line in lines]
    separator = max(_SEPARATORS, key=lambda candidate: _agreement(lines, candidate))
    if separator == " ":
        lines = [line.strip() for line in lines]
    try:
        width = max(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        if not 0 < width * len(lines) <= _MOST_CELLS:
            raise ValueError("it is empty." if not width else "it has too many cells.")
        cells = pd.read_csv(
            # Some parsers cannot start on an empty line, so line 0 is a full one.
            io.StringIO("\n".join([separator.join("x" * width), *lines])),
            sep=separator,
            names=range(1, width + 1),
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"it is no table. Check its quotation marks ({error}).") from None
    cells = cells.iloc[1:].fillna("")
    breaks = cells.apply(lambda column: column.str.count("\n")).sum(axis=1)
    cells.index += breaks.cumsum().shift(fill_value=0).to_numpy()
    cells = cells.apply(lambda column: column.str.normalize("NFKC").str.strip(" \t\ufeff\u200b"))
    filled = cells != ""
    return cells.loc[filled.any(axis=1), filled.any(axis=0)]


def _decode(data: bytes) -> str:
    if data.startswith(_WORKBOOKS):
        raise ValueError("it is a workbook or an archive. Save the sheet as CSV.")
    encodings = [name for mark, name in _MARKS if data.startswith(mark)]
    if data[:200].count(0) > len(data[:200]) / 4:
        encodings.append("utf-16-le" if data[:200].index(b"\0") % 2 else "utf-16-be")
    for encoding in [*encodings, "utf-8-sig", "cp1252"]:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return data.decode("latin-1")


def _agreement(lines: list[str], separator: str) -> int:
    """How many lines from the top split into the same number of cells, at least two."""
    sample = [line.strip(" ") for line in lines[:300] if line.strip()]
    try:
        rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    # Commas and spaces also occur inside cells, so they count for less.
    return max(widths.values(), default=0) * {",": 2, " ": 1}.get(separator, 4)
