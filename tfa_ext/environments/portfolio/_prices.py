"""Reads a price file or a DataFrame into one column for each asset, oldest date first."""

import functools
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tfa_ext._system._tables import dates, numbers, text
from tfa_ext._system._tables.text import require
from tfa_ext.environments.portfolio import _cells, _layout, _quotes

LONGEST_GAP = 5
_LARGEST_MOVE = 5
_warn = functools.partial(warnings.warn, stacklevel=2)


def read_prices(
    source: Path | pd.DataFrame,
    date_format: str | None = None,
    decimal: str | None = None,
    columns: Sequence[str | int] = (),
) -> pd.DataFrame:
    name, decimal = (source, decimal) if isinstance(source, Path) else ("prices", decimal or ".")
    try:
        return _table(*_find(_cells.read(source, decimal), date_format, decimal, columns))
    except ValueError as error:
        raise ValueError(f"Cannot read {name}: {error}") from None


def _find(
    cells: pd.DataFrame, date_format: str | None, decimal: str | None, columns: Sequence[str | int]
) -> tuple[pd.DataFrame, Sequence[str]]:
    """The text, asset and date of each price by line and column, and the assets in order."""
    header, body, roles = _layout.find(cells)
    dated, worded, priced = (list(roles.index[roles == r]) for r in ("date", "text", "number"))
    worded.sort(key=lambda c: (not _layout.NAMES.fullmatch(header[c]), -body[c].nunique()))

    @functools.cache
    def dates_in(column: int) -> pd.Series:
        return dates.read(text.present(body[[column]].stack()), date_format).droplevel(1)

    if columns:
        assets = header[header.isin(columns) | header.index.isin(columns)]
        if missing := [c for c in columns if c not in [*header, *header.index]]:
            raise ValueError(f"columns names {missing}, but it has {header.to_dict()}.")
    elif not (assets := header[priced]).empty:
        lines = dates_in(dated[0]).sort_values().index[: _layout.SAMPLE]
        sample = numbers.readings(body.loc[lines, priced].stack(), decimal)[0].unstack()
        assets = _quotes.closes(assets, sample.loc[lines].dropna(how="all"), bool(worded))
    if assets.empty:
        raise ValueError("it has no column of prices.")
    is_long = worded and (len(assets) == 1 or _layout.NAMES.fullmatch(header[worded[0]]))
    # Side by side, each asset may follow a column of its own dates.
    owners = {c: max((d for d in dated if d < c), default=0) for c in assets.index}
    if len(dated) == 1 or len(set(owners.values())) == 1:
        owners = dict.fromkeys(owners, dated[0])

    for passed, problem in (
        (assets.ne("") | header.eq("").all(), "is no name. Name it, or quote numbers with commas."),
        (~assets.duplicated() | assets.eq(""), "names two columns. Rename one, or set columns."),
        (roles[assets.index] != "empty", "has no prices."),
        (pd.Series(owners) > 0, "has unclear dates. Put each column of dates before its prices."),
        (assets.notna() & (not is_long or len(assets) == 1), "is one of several. Set columns."),
    ):
        require(pd.concat({header.name: passed}), pd.concat({header.name: assets}), problem)
    used = [*owners, *owners.values(), *(worded if is_long else [])]
    for column in roles.index[~roles.isin(["counter", "time"])].difference(used):
        if not columns and _quotes.parts(header[column])[1] not in _quotes.NO_OTHER_ASSET:
            _warn(f"Column {column}, {header[column]!r}, is left out. Set columns to choose.")

    found = text.present(body[assets.index].stack()).to_frame("text")
    found["price"] = numbers.read(found["text"], decimal, any_scale=True)
    is_price = found["price"].between(0, math.inf, inclusive="neither")
    require(is_price, found["text"], "is not a positive price.")
    names = assets.mask(assets == "", "column " + assets.index.astype(str))
    names = body[worded[0]].str.upper() if is_long else names
    found["asset"] = found.index.get_level_values(0 if is_long else 1).map(names)
    found["date"] = pd.DataFrame({c: dates_in(owner) for c, owner in owners.items()}).stack()
    require(found["date"].notna() & (found["asset"] != ""), found["text"], "has no date or name.")
    repeats = found.duplicated(["date", "asset"])
    for line, column in found.index[repeats][:1]:
        first = (found == found.loc[line, column])[["date", "asset"]].all(axis=1).idxmax()[0]
        raise ValueError(f"line {line}, column {owners[column]}: this date repeats line {first}'s.")
    return found.sort_values("date", kind="stable"), names[names.isin(found["asset"])].unique()


def _table(found: pd.DataFrame, order: Sequence[str]) -> pd.DataFrame:
    """Starts where every asset has had a price, and carries a price over a short gap."""
    table = found.pivot(index="date", columns="asset", values="price")[order]
    starts = table.reset_index(drop=True).notna().idxmax()
    if start := starts.max():
        _warn(f"The first {start} dates are left out, as {starts.idxmax()} has no price yet.")
    days = found["date"].rank(method="dense")
    ends = days.groupby(found["asset"]).shift(-1, fill_value=len(table) + 1)
    problem = f"is followed by a gap of over {LONGEST_GAP} dates. Fill it, or set columns."
    require((ends - days <= LONGEST_GAP + 1) | (ends <= start + 1), found["text"], problem)
    moves = found["price"] / found.groupby("asset")["price"].shift()
    for line, column in moves.index[(moves > _LARGEST_MOVE) | (moves < 1 / _LARGEST_MOVE)][:1]:
        _warn(f"The price on line {line}, column {column} is far from the one before. Check it.")
    return table.ffill().iloc[start:]
