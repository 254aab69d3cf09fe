"""Finds a table's header and rows of data, and what each column holds."""

import itertools
import re
import warnings

import pandas as pd

from tfa_ext._system._tables import dates, numbers, text
from tfa_ext.environments.portfolio import _quotes

SAMPLE = 100
NAMES = re.compile(r"\W*(ticker|symbol|asset|name|stock)\W*", re.I)
_COUNTERS = re.compile(r"\W*(|index|id|no|nr|row|unnamed: 0)\W*", re.I)


def find(cells: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame, pd.Series]:
    """The header, whose name is its line; the rows of data; and each column's role."""
    widths, cells = cells.count(axis=1), cells.fillna("")
    are_dates = cells.head(SAMPLE).map(dates.is_date)
    if not are_dates.any(axis=None):
        raise ValueError("it has no column of dates, such as 2024-12-31. Format them as dates.")
    dated = are_dates.sum().idxmax()
    has_number = cells.head(SAMPLE).drop(columns=dated).apply(numbers.is_number).any(axis=1)
    # Titles and totals are left out, but a row whose date is only misspelt must raise an error.
    is_row = ~cells[dated].str.fullmatch(r"\D+") & ((cells != "").sum(axis=1) > 1)
    signs = 1 * are_dates[dated] + are_dates[dated].shift(-1, fill_value=True) + has_number
    starts = (signs > 1) & is_row & (cells[dated] != "")
    if not starts.any():
        raise ValueError("it has no prices beside its dates.")
    body = cells.loc[starts.idxmax() : is_row[::-1].idxmax()]
    filled = (body != "").any()
    header = _header(cells.loc[: starts.idxmax() - 1], cells.columns[filled].drop(dated))
    # Joined files repeat their header.
    body = body.loc[(body != header).any(axis=1), filled | (header != "")]
    if short := list(body.index[widths[body.index] < widths[body.index].mode().max()]):
        body = body.drop(short if short == [body.index[-1]] else [])
        outcome = "ends in gaps" if short[0] in body.index else "is left out"
        warnings.warn(
            f"Price line {short[0]} is short, as if truncated, and {outcome}.", stacklevel=1
        )
    roles = pd.Series({c: "date" if c == dated else _role(header[c], body[c]) for c in body})
    for column in roles.index[roles == "time"][:1]:
        body.loc[:, dated] += " " + body[column]
    return header[body.columns], body, roles


def _header(above: pd.DataFrame, used: pd.Index) -> pd.Series:
    rows = [row for _, row in above.iterrows() if row[used].ne("").any()][-2:]
    # yfinance writes two rows: each column's asset, and which of its quotes it holds.
    for quotes, names in itertools.permutations(rows, 2):
        if all(names[c] and quotes[c] and not _quotes.parts(quotes[c])[0] for c in used):
            return (names + "\n" + quotes).str.strip().rename(names.name)
    # A row of units may follow the names, which alone differ from column to column.
    named = [row for row in rows if row[used].is_unique and row[used].ne("").all()]
    return (named or rows or [pd.Series("", above.columns, name=0)])[-1]


def _role(heading: str, cells: pd.Series) -> str:
    sample = text.present(cells).head(SAMPLE)
    if sample.empty:
        return "empty"
    if sample.head(9).map(dates.is_date).mean() > 0.5:
        return "date"
    if sample.str.fullmatch(dates.CLOCK).all():
        return "time"
    is_name = NAMES.fullmatch(heading) and cells.nunique() <= len(cells) / 2
    if is_name or numbers.is_number(sample).mean() < 0.5:
        return "text"
    steps = pd.to_numeric(cells, errors="coerce").diff().iloc[1:]
    return "counter" if _COUNTERS.fullmatch(heading) and (steps.abs() == 1).all() else "number"
