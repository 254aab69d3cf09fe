"""Finds the layout of a price file, and gives one column for each asset, oldest date first."""

import itertools
import re
import warnings
from pathlib import Path

import pandas as pd

from tfa_ext.environments.portfolio import _dates, _numbers
from tfa_ext.environments.portfolio._cells import CellError, read_cells

LONGEST_GAP = 5
_CLOSES = ("adjclose", "adjustedclose", "close", "closelast", "price", "last")
_OTHER_QUOTES = ("open", "high", "low", "volume")
_NAMES = ("ticker", "symbol", "asset", "name", "stock")
_COUNTERS = ("", "index", "id", "no", "nr")
_LINES_SEARCHED = 100


def read_prices(
    path: Path, date_format: str | None = None, decimal: str | None = None
) -> pd.DataFrame:
    try:
        header, body, date_column = _split(read_cells(path))
        dates = _dates.read_dates(body.pop(date_column), date_format)
        name_column, price_columns = _layout(header.drop(date_column), body)
        numbers = _numbers.read_numbers(body[price_columns], decimal)
        if name_column is None:
            found = numbers.melt(var_name="column", value_name="price", ignore_index=False)
            found["asset"] = found["column"].map(_asset_names(header[price_columns]))
        else:
            found = pd.DataFrame(
                {"price": numbers.iloc[:, 0], "asset": body[name_column].str.upper()}
            )
            found["column"] = price_columns[0]
            if (found["asset"] == "").any():
                raise CellError((found["asset"] == "").idxmax(), name_column, "there is no name.")
        found["line"] = found.index
        found["date"] = found["line"].map(dates)
        _refuse_duplicates(found.reset_index(drop=True), date_column)
        return _without_gaps(found, path)
    except ValueError as error:
        joint = "," if isinstance(error, CellError) else ":"
        raise ValueError(f"Cannot read {path}{joint} {error}") from None


def _split(cells: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame, int]:
    """The header, the rows of data, and the column of their dates."""
    top = cells.head(_LINES_SEARCHED)
    is_date = top.map(_dates.looks_like_date)
    if not is_date.any(axis=None):
        raise ValueError(
            "it has no column of dates, such as 2024-12-31. In a spreadsheet, format them as dates."
        )
    column = is_date.sum().idxmax()
    has_number = top.drop(columns=column).apply(_numbers.looks_like_number).any(axis=1)
    # A title may hold a date too, but then the header's words follow it.
    starts = is_date[column] & (has_number | is_date[column].shift(-1, fill_value=True))
    if not (starts.any() and has_number.any()):
        raise ValueError("it has no prices beside its dates.")
    first = starts.idxmax()
    above, body = cells.loc[: first - 1], cells.loc[first:]
    for line, row in above.tail(1).iterrows():
        if re.search(r"\d", row[column]) and _numbers.looks_like_number(row.drop(column)).any():
            raise CellError(line, column, f"{row[column]!r} is no date.")
    while _is_footer(body.iloc[-1], column):
        body = body.iloc[:-1]
    header = _header(above, body.columns[(body != "").any(axis=0)].drop(column))
    body = body[header.index]
    # Joined files repeat their header.
    body = body[~(body == header).all(axis=1)]
    used = (body != "").any(axis=0) | (header != "")
    return header[used], body.loc[:, used], column


def _is_footer(row: pd.Series, date_column: int) -> bool:
    """A note or a total. A row whose date is only misspelt must raise an error instead."""
    is_note = (row != "").sum() == 1 or re.fullmatch(r"[^\d]+", row[date_column])
    return bool(is_note) and not _dates.looks_like_date(row[date_column])


def _header(above: pd.DataFrame, data_columns: pd.Index) -> pd.Series:
    """The last row that names a column of data, for the columns to keep."""
    rows = above[(above[data_columns] != "").any(axis=1)]
    if rows.empty:
        return pd.Series("", above.columns, name=0)
    # yfinance writes two rows: each column's asset, and which of its quotes it holds.
    for quotes, names in itertools.permutations([row for _, row in rows.tail(2).iterrows()], 2):
        keys = quotes[data_columns].map(_key)
        close = next((key for key in _CLOSES if key in keys.to_numpy()), None)
        if close and keys.isin(_CLOSES + _OTHER_QUOTES).all() and names[data_columns].ne("").all():
            return names.drop(data_columns[keys != close])
    # A row of units may follow the names, which alone differ from column to column.
    last = rows.tail(2)
    names = last[data_columns].apply(lambda row: row.is_unique and row.ne("").all(), axis=1)
    return last[names].iloc[-1] if names.any() else last.iloc[-1]


def _layout(header: pd.Series, body: pd.DataFrame) -> tuple[int | None, list[int]]:
    """The column of assets' names if the file is long, and the columns of prices."""
    keys = header.map(_key)
    worded = []
    for column in body:
        cells = body[column][~_numbers.is_missing(body[column])]
        if cells.empty:
            raise CellError(
                body.index[0], column, f"{header[column]!r} is empty. Fill or remove it."
            )
        if keys[column] in _NAMES or _numbers.looks_like_number(cells.head(500)).mean() < 0.5:
            worded.append(column)
    priced = [c for c in body if c not in worded and not _is_counter(keys[c], body[c])]
    if not priced:
        raise ValueError("it has no column of prices.")
    closes = sorted((c for c in priced if keys[c] in _CLOSES), key=lambda c: _CLOSES.index(keys[c]))
    if closes and (worded or keys.isin(_OTHER_QUOTES).any() or len(closes) == len(priced)):
        priced = closes[:1]
    if len(priced) > 1:
        for column in worded:
            if keys[column] in _NAMES:
                raise CellError(
                    header.name, column, "this names assets, so call the column of prices Close."
                )
            warnings.warn(
                f"Column {column}, {header[column]!r}, is left out: it holds text.", stacklevel=2
            )
        return None, priced
    worded.sort(key=lambda c: (keys[c] not in _NAMES, -body[c].nunique()))
    return (worded[0] if worded else None), priced


def _is_counter(key: str, cells: pd.Series) -> bool:
    steps = pd.to_numeric(cells, errors="coerce").diff().iloc[1:]
    return key in _COUNTERS and bool((steps.abs() == 1).all())


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _asset_names(header: pd.Series) -> pd.Series:
    if (header == "").any() and (header != "").any():
        raise CellError(
            header.name,
            (header == "").idxmax(),
            "this column has values but no name. Name it, or quote numbers that hold a comma.",
        )
    if (header == "").all():
        return pd.Series([f"column {column}" for column in header.index], header.index)
    if header.duplicated().any():
        column = header.duplicated().idxmax()
        raise CellError(header.name, column, f"{header[column]!r} names two columns. Rename one.")
    return header


def _refuse_duplicates(found: pd.DataFrame, date_column: int) -> None:
    repeated = found.duplicated(["date", "asset"])
    if repeated.any():
        again = found.loc[repeated.idxmax()]
        earlier = found[(found["date"] == again["date"]) & (found["asset"] == again["asset"])]
        raise CellError(
            again["line"],
            date_column,
            f"this date repeats line {earlier['line'].iloc[0]}'s for {again['asset']}. Keep one.",
        )


def _without_gaps(found: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Starts where every asset has had a price, and carries a price over a short gap."""
    table = found.pivot(index="date", columns="asset", values="price")[found["asset"].unique()]
    table = table.dropna(how="all")
    listed = table.notna().cummax()
    if not listed.all(axis=None):
        late = listed.sum().idxmin()
        warnings.warn(
            f"{path}: the first {(~listed[late]).sum()} dates are left out, as {late} has no "
            "price yet.",
            stacklevel=2,
        )
    filled = table.ffill(limit=LONGEST_GAP)[listed.all(axis=1)]
    for asset in filled.columns[filled.isna().any()]:
        last = table[asset].loc[: filled[asset].isna().idxmax()].last_valid_index()
        cell = found[(found["asset"] == asset) & (found["date"] == last)].iloc[0]
        raise CellError(
            cell["line"],
            cell["column"],
            f"after this price, {asset} has none for over {LONGEST_GAP} dates. Fill the gap, or "
            "remove the asset or those dates.",
        )
    return filled
