"""A text file as a table of strings, whose index and columns are its line and column numbers."""

import contextlib
import csv
import re
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from tfa_ext._system._tables import text

MOST_BYTES = 20 * 2**20
_MOST_CELLS = 20_000_000


def read(source: Path | pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Empty rows and columns, and comments, are left out. Past a line's end, cells are NaN."""
    if isinstance(source, Path):
        content = text.read(source, lambda file: file.read(MOST_BYTES + 1))
        if len(content) > MOST_BYTES:
            raise ValueError(f"it is over {MOST_BYTES // 2**20} MiB. Keep fewer dates or assets.")
    else:
        content = source.to_csv(index=source.index.dtype.kind not in "iu", decimal=decimal)
    lines = re.split(r"\r?\n", re.sub("[\0\x1a]", "", content))
    lines = ["\n" if line[:2] == "# " else line.strip(" ") + "\n" for line in lines]
    # Unlike pandas' reader, this tells a short line from empty cells. An open quote eats the "end".
    separator = text.separator(lines[:300])
    reader = csv.reader([*lines, "end"], delimiter=separator, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    with contextlib.suppress(csv.Error):
        rows.update((reader.line_num, row) for row in reader)
    if rows.pop(reader.line_num, None) != ["end"]:
        raise ValueError(f"line {max(rows, default=0) + 1}: a quotation mark is not closed.")
    if not 0 < len(rows) * max(map(len, rows.values())) <= _MOST_CELLS:
        raise ValueError(f"it is empty, or has over {_MOST_CELLS:,} cells.")
    cells = pd.DataFrame(dict(enumerate(zip_longest(*rows.values()), 1)), list(rows), dtype=object)
    cells = cells.apply(text.tidied)
    filled = cells.notna() & (cells != "")
    return cells.loc[filled.any(axis=1), filled.any()]
