"""Reads a column of dates, all in one order of day, month and year."""

import re

import pandas as pd

from tfa_ext.environments.portfolio._cells import CellError

_MONTHS = (
    "jan|ene|gen",
    "feb|f[eé]v",
    "mar|m[aä]r|mrz|mrt",
    "apr|a[bv]r",
    "ma[yig]|mei",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|ao[uû]|ago",
    "se[pt]",
    "o[ckt]t|out",
    "nov",
    "d[eéi][cz]",
)
_TIME = re.compile(r"[T\s,]+(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[AaPp][Mm]\b)?)\s*(.*)$")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", re.I)
_TOKEN = re.compile(r"\d+|[^\W\d_]{3,}")
_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d")
_NAMED_ORDERS = ("%Y M%m %d", "%d M%m %Y", "M%m %d %Y", "%d M%m %y", "M%m %d %y")
_MONTHLY = ("%Y %m", "%m %Y", "M%m %Y")


def looks_like_date(text: str) -> bool:
    day = _tokens(text)
    number = re.fullmatch(r"[-+]?\d+([.,]\d+|[.,]\d{3}[.,]\d+)?", text)
    if number:
        return bool(re.fullmatch(r"(1[89]|2\d)\d\d(0\d|1[012])[0-3]\d", text))
    shapes = r"M?\d{1,4} M?\d{1,2} \d{1,4}|\d{4} \d{1,2}|M?\d{1,2} \d{4}"
    return bool(re.fullmatch(shapes, day))


def read_dates(cells: pd.Series, date_format: str | None) -> pd.Series:
    """Times of day count, and time zones do not."""
    if date_format:
        dates = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
        _require(cells, dates.notna(), f"does not have the date_format {date_format!r}.")
        return dates.dt.tz_localize(None)
    distinct = cells.drop_duplicates()
    days = distinct.map(_tokens)

    def read(order: str) -> pd.Series:
        return pd.to_datetime(days, format=order, errors="coerce")

    # These are never ambiguous, so they may be mixed with any order.
    certain = read(_ORDERS[0])
    for order in _NAMED_ORDERS + _MONTHLY:
        certain = certain.fillna(read(order))
    readings = [certain.fillna(read(order)) for order in _ORDERS[1:]]
    best = max(readings, key=lambda dates: dates.notna().sum())
    _require(distinct, best.notna(), "is no date, or has another order than the other dates.")
    rivals = [dates for dates in readings if dates.notna().all() and not dates.equals(best)]
    # A year-first reading of two-digit years nearly always parses, and nearly never is in order.
    if len(rivals) == 1 and rivals[0] is readings[-1] and _in_order(best) != _in_order(rivals[0]):
        best, rivals = max(best, rivals[0], key=_in_order), []
    for rival in rivals:
        _require(
            distinct,
            rival == best,
            "is ambiguous: day and month can be read either way. Set date_format, such as "
            "'%d/%m/%Y' or '%m/%d/%Y'.",
        )
    return cells.map(dict(zip(distinct, best + _times(distinct))))


def _in_order(dates: pd.Series) -> bool:
    return dates.is_monotonic_increasing or dates.is_monotonic_decreasing


def _tokens(text: str) -> str:
    """Such as '2024 03 01', or '1 M3 2024' where the month has a name."""
    day = _WEEKDAY.sub("", _TIME.sub("", text))
    if re.fullmatch(r"\d{8}", day):
        return f"{day[:4]} {day[4:6]} {day[6:]}"
    return " ".join(token if token.isdigit() else _month(token) for token in _TOKEN.findall(day))


def _month(word: str) -> str:
    numbers = (n for n, starts in enumerate(_MONTHS, 1) if re.match(starts, word.lower()))
    return next((f"M{number}" for number in numbers), word)


def _times(cells: pd.Series) -> pd.Series:
    texts = cells.str.extract(_TIME)[0].fillna("0:00").str.replace(",", ".")
    times = pd.to_datetime("2000-01-01 " + texts, format="mixed", errors="coerce")
    _require(cells, times.notna(), "has no valid time of day.")
    return times - pd.Timestamp("2000-01-01")


def _require(cells: pd.Series, passed: pd.Series, problem: str) -> None:
    if not passed.all():
        line = passed.idxmin()
        raise CellError(line, cells.name, f"{cells[line]!r} {problem}")
