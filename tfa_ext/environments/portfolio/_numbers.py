"""Reads columns of prices, all with one decimal mark."""

import numpy as np
import pandas as pd

from tfa_ext.environments.portfolio._cells import CellError

MISSING = ("", "-", "--", "–", "—", ".", "na", "n/a", "#n/a", "#nv", "nan", "null", "none", "\\n")
# Currencies, and the marks that can only group thousands.
_DECORATION = r"""^=|"|[$€£¥₩₹'’\s\u00a0\u202f]|^[A-Z]{3}(?=[\s\u00a0])|(?<=[\s\u00a0])[A-Z]{3}$"""
_PATTERNS = {
    decimal: rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:\{group}\d{{2,3}})*\{group}\d{{3}})"
    rf"(?:\{decimal}\d*)?(?:[eE][-+]?\d+)?"
    for decimal, group in (".,", ",.")
}


def is_missing(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(MISSING)


def looks_like_number(cells: pd.Series) -> pd.Series:
    return _bare(cells).str.fullmatch(r"[-+(]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?\)?")


def read_numbers(table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Positive floats, and NaN for gaps."""
    cells = table.stack()
    cells = cells[~is_missing(cells)]
    bare = _bare(cells).str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    readings = [_read(bare, mark) for mark in decimal or ".,"]
    readings.sort(key=lambda numbers: numbers.isna().sum())
    numbers = readings[0]
    _require(cells, numbers.notna(), "is no number, or has another decimal mark than the others.")
    _require(cells, (numbers > 0) & np.isfinite(numbers), "is not a positive price.")
    if len(readings) > 1 and readings[1].notna().all():
        # Where all of a column's prices are a thousand times too large, its returns are right.
        ratios = (numbers / readings[1]).round(6)
        _require(
            cells,
            (ratios == 1) | (ratios.groupby(level=1).transform("nunique") == 1),
            "is ambiguous: its mark may be decimal or group thousands. Set decimal to '.' or ','.",
        )
    return numbers.unstack().reindex(index=table.index, columns=table.columns)


def _bare(cells: pd.Series) -> pd.Series:
    return cells.astype(object).str.replace(_DECORATION, "", regex=True).str.replace("−", "-")


def _read(cells: pd.Series, decimal: str) -> pd.Series:
    plain = cells.str.replace("," if decimal == "." else ".", "").str.replace(decimal, ".")
    return pd.to_numeric(plain.where(cells.str.fullmatch(_PATTERNS[decimal])), errors="coerce")


def _require(cells: pd.Series, passed: pd.Series, problem: str) -> None:
    if not passed.all():
        line, column = passed.idxmin()
        raise CellError(line, column, f"{cells[line, column]!r} {problem}")
