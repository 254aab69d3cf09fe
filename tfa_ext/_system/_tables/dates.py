"""Reads a column of dates, all in one order of day, month and year."""

import re

import numpy as np
import pandas as pd

from tfa_ext._system._tables.text import require

CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[AaPp][Mm]\b)?"
_MONTHS = (
    "jan|ene|gen feb|f[eé]v m[aä]r|mrz|mrt a[pbv]r ma[yig]|mei jun|juin|giu jul|juil|lug "
    "aug|ao[uû]|ago se[pt] o[ckt]t|out nov d[eéi][cz]"
)
_TIME = re.compile(rf"[T\s,]+({CLOCK})\D*(?:[-+:][\d:]+\D*)?$")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", re.I)
# The first are never ambiguous, so they may be mixed with any one of the second.
_CERTAIN = "%Y %m %d,%Y M%m %d,%d M%m %Y,M%m %d %Y,%d M%m %y,M%m %d %y,%Y %m,%m %Y,M%m %Y"
_ORDERS = ("%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d")


def is_date(text: str) -> bool:
    if re.fullmatch(r"\W*\d+([.,]\d+|[.,]\d{3}[.,]\d+)?\W*", text):
        return bool(re.fullmatch(r"(1[89]|2\d)\d\d(0\d|1[012])[0-3]\d", text))
    shapes = r"M?\d{1,4} M?\d{1,2} \d{1,4}|\d{4} \d{1,2}|M?\d{1,2} \d{4}"
    return bool(re.fullmatch(shapes, _tokens(text)))


def read(cells: pd.Series, date_format: str | None) -> pd.Series:
    """Times of day count, and time zones do not."""
    if date_format:
        dates = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
        require(dates.notna(), cells, f"does not have the date_format {date_format!r}.")
        dates = dates.dt.tz_localize(None)
        return _with_century(dates, cells) if "%y" in date_format else dates
    distinct = cells.drop_duplicates()
    days = distinct.map(_tokens)
    certain = pd.Series(pd.NaT, days.index, "datetime64[us]")
    for order in _CERTAIN.split(","):
        certain = certain.fillna(pd.to_datetime(days, format=order, errors="coerce"))
    readings = [certain.fillna(pd.to_datetime(days, format=f, errors="coerce")) for f in _ORDERS]
    best = max(readings, key=pd.Series.count)
    require(best.notna(), cells, "is not a date, or its order differs from the other dates'.")
    rivals = [dates for dates in readings if dates.notna().all() and not dates.equals(best)]
    # A year-first reading of two-digit years nearly always parses, and nearly never is in order.
    if len(rivals) == 1 and rivals[0] is readings[-1] and _in_order(best) != _in_order(rivals[0]):
        best, rivals = max(best, rivals[0], key=_in_order), []
    for rival in rivals:
        require(rival == best, cells, "can be read two ways. Set date_format, such as '%d/%m/%Y'.")
    if not days.str.contains(r"\d{4}").all():
        best = _with_century(best, cells)
    clock = distinct.str.extract(_TIME)[0].fillna("0:00").str.replace(",", ".")
    times = pd.to_datetime("1970-01-01 " + clock, format="mixed", errors="coerce")
    require(times.notna(), cells, "has no valid time of day.")
    return cells.map(dict(zip(distinct, best + (times - pd.Timestamp(0)))))


def _with_century(dates: pd.Series, cells: pd.Series) -> pd.Series:
    """pandas puts two-digit years in 1969 to 2068. A file's own run on from its longest pause."""
    earlier = dates - pd.DateOffset(years=100)
    if not _in_order(dates):
        years = np.unique(dates.dt.year)
        pauses = np.diff(years, append=years[0] + 100)
        dates = dates.where(dates.dt.year <= years[pauses.argmax()], earlier)
        if not _in_order(dates) and (pauses > pauses.max() / 2).sum() > 1:
            require(dates.isna(), cells, "has no clear century. Write years with four digits.")
    return earlier if dates.min() > pd.Timestamp.now() else dates


def _in_order(dates: pd.Series) -> bool:
    return dates.is_monotonic_increasing or dates.is_monotonic_decreasing


def _tokens(text: str) -> str:
    """Such as '2024 03 01', or '1 M3 2024' where the month has a name."""
    day = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", _WEEKDAY.sub("", _TIME.sub("", text)))
    return " ".join(t if t.isdigit() else _month(t) for t in re.findall(r"\d+|[^\W\d_]{3,}", day))


def _month(word: str) -> str:
    numbers = (n for n, starts in enumerate(_MONTHS.split(), 1) if re.match(starts, word.lower()))
    return next((f"M{number}" for number in numbers), word)
