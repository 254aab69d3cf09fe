"""Reads prices, all with one decimal mark."""

import numpy as np
import pandas as pd

from tfa_ext.environments.portfolio._cells import require

MISSING = ("", "-", "--", "–", "—", ".", "na", "n/a", "#n/a", "#nv", "nan", "null", "none", "\\n")
# Currencies, and the marks that can only group thousands.
_DECORATION = r"""^=|["$€£¥₩₹'’\s]|^[A-Z]{3}(?=\s)|(?<=\s)[A-Z]{3}$"""


def present(cells: pd.Series) -> pd.Series:
    return cells[~cells.str.lower().isin(MISSING)]


def is_number(cells: pd.Series) -> pd.Series:
    return _bare(cells).str.fullmatch(r"[-+(−]?[\d.,]*\d[\d.,]*([eE][-+−]?\d+)?\)?")


def readings(cells: pd.Series, decimal: str | None) -> list[pd.Series]:
    """The numbers under each possible decimal mark, the one that fits most cells first."""
    bare, found = _bare(cells).str.replace(r"−|^\((?=.*\)$)", "-", regex=True).str.rstrip(")"), []
    for mark in decimal or ".,":
        group = "," if mark == "." else "."
        whole = rf"[-+]?(\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})"
        fitting = bare[bare.str.fullmatch(rf"{whole}(\{mark}\d*)?([eE][-+]?\d+)?")]
        plain = fitting.str.replace(group, "").str.replace(mark, ".")
        found.append(pd.to_numeric(plain, errors="coerce").astype(float).reindex(cells.index))
    return sorted(found, key=lambda numbers: -numbers.count())


def read(cells: pd.Series, decimal: str | None) -> pd.Series:
    numbers, *others = readings(cells, decimal)
    require(numbers.notna(), cells, "is no number, or has another decimal mark than the others.")
    require((numbers > 0) & np.isfinite(numbers), cells, "is not a positive price.")
    if others and others[0].notna().all():
        # Where all of a column's prices are a thousand times too large, its returns are right.
        ratios = (numbers / others[0]).round(6)
        is_clear = (ratios == 1) | (ratios.groupby(level=1).transform("nunique") == 1)
        require(is_clear, cells, "may be a fraction or thousands. Set decimal to '.' or ','.")
    return numbers


def _bare(cells: pd.Series) -> pd.Series:
    return cells.astype(object).str.replace(_DECORATION, "", regex=True)
