"""Reads numbers, all with one decimal mark."""

import pandas as pd

from tfa_ext._system._tables.text import require

# Currencies, and the marks that can only group thousands.
_DECORATION = r"""^=|["$€£¥₩₹'’\s]|^[A-Z]{3}(?=\s)|(?<=\s)[A-Z]{3}$"""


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


def evident_mark(cells: pd.Series) -> str | None:
    """The decimal mark that more cells fit than the other."""
    points, commas = (readings(cells, mark)[0].count() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def read(cells: pd.Series, decimal: str | None, any_scale: bool = False) -> pd.Series:
    """With `any_scale`, it does not matter if a whole column is a thousand times too large."""
    numbers, *others = readings(cells, decimal)
    require(numbers.notna(), cells, "is not a number, or has a different decimal mark.")
    if others and others[0].notna().all():
        ratios = (numbers / others[0]).round(6)
        is_even = ratios.groupby(level=1).transform("nunique") == 1
        is_clear = (numbers == others[0]) | (is_even & any_scale)
        require(is_clear, cells, "may be a fraction or thousands. Set decimal to '.' or ','.")
    return numbers


def _bare(cells: pd.Series) -> pd.Series:
    return cells.astype(object).str.replace(_DECORATION, "", regex=True)
