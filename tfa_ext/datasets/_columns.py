"""Reads a log's columns as numbers, flags, categories and sort keys."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfa_ext._system._tables import dates, numbers, text

_CELLS_TO_LOOK_AT = 100
_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux"), 0.0),
}


class Columns:
    """Gives each column as floats, with NaN where a cell is blank.

    Attributes:
      categories: The values of each column of categories so far, in the order of their codes.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        decimal: str | None,
        date_format: str | None,
        categories: Mapping[str, Sequence[Any]],
    ) -> None:
        self._frame, self._decimal, self._date_format = frame, decimal, date_format
        self.categories = {name: list(values) for name, values in categories.items()}

    def require(self, passed: np.ndarray, name: str, problem: str) -> None:
        """Raises for the first row that has not passed."""
        if not passed.all():
            raise ValueError(f"{self.place(int(passed.argmin()), name)} {problem}")

    def place(self, row: int, name: str) -> str:
        cell = self._frame[name].iloc[row]
        shown = "a blank" if np.ndim(cell) == 0 and pd.isna(cell) else repr(str(cell))
        return f"line {self._frame.index[row]}, column {name}: {shown}"

    def numbers(self, name: str) -> np.ndarray:
        return self._finite(name, self._read(name, self._numbers))

    def flags(self, name: str) -> np.ndarray:
        """Bool. A blank is false."""
        values = np.nan_to_num(self._read(name, self._numbers))
        is_flag = ((values == 0) | (values == 1)).reshape(len(values), -1).all(axis=1)
        self.require(is_flag, name, "is not a flag. Write 1, true, 0, false or nothing.")
        return values > 0

    def values(self, name: str) -> np.ndarray:
        """Numbers or, for a column that then is in `categories`, their codes."""
        if name in self.categories:
            return self._by_distinct_cell(name, lambda cells: self._stated_codes(name, cells))
        return self._finite(name, self._read(name, lambda cells: self._inferred(name, cells)))

    def ranks(self, name: str) -> np.ndarray:
        """Numbers episodes by their labels, so that the order of the rows does not matter."""
        if pd.api.types.is_numeric_dtype(column := self._frame[name]):
            self.require(column.notna().to_numpy(), name, "names no episode.")
            return pd.factorize(column, sort=True)[0]

        def natural(cells: pd.Series) -> pd.Series:
            labels = sorted(set(cells), key=lambda label: (len(label), label))
            return cells.map({label: rank for rank, label in enumerate(labels)})

        ranks = self._by_distinct_cell(name, natural)
        self.require(~np.isnan(ranks), name, "names no episode.")
        return ranks

    def times(self, name: str) -> np.ndarray:
        """Numbers, dates or times of day, as values that sort alike."""
        column = self._frame[name]
        if column.dtype.kind in "iumM":
            self.require(column.notna().to_numpy(), name, "gives no step.")
            return column.astype(np.int64).to_numpy()
        times = self._read(name, self._times)
        self.require(np.isfinite(times), name, "gives no step.")
        return times

    def _finite(self, name: str, values: np.ndarray) -> np.ndarray:
        fits = ~(np.abs(values) > np.finfo(np.float32).max).reshape(len(values), -1).any(axis=1)
        self.require(fits, name, "is infinite, or too large for a float32.")
        return values

    def _read(self, name: str, parse: Callable[[pd.Series], pd.Series]) -> np.ndarray:
        column = self._frame[name]
        if pd.api.types.is_numeric_dtype(column):
            return column.to_numpy(float, na_value=np.nan)
        filled = column.notna().to_numpy()
        if not isinstance(first := column.iloc[filled.argmax()], list | tuple | np.ndarray):
            return self._by_distinct_cell(name, parse)
        fits = column.map(np.shape).isin([np.shape(first)]).to_numpy()
        self.require(fits | ~filled, name, f"lacks the first row's shape, {np.shape(first)}.")
        values = np.full((len(column), *np.shape(first)), np.nan)
        values[filled] = column[filled].tolist()
        return values

    def _by_distinct_cell(self, name: str, parse: Callable[[pd.Series], pd.Series]) -> np.ndarray:
        """`parse` gets each text once, indexed by line and column, and leaves out the missing."""
        codes, distinct = pd.factorize(self._frame[name])
        # Codes count up in order of first appearance.
        firsts = np.searchsorted(np.maximum.accumulate(codes), np.arange(len(distinct)))
        places = pd.MultiIndex.from_product([self._frame.index[firsts], [name]])
        cells = text.tidied(pd.Series(list(map(str, distinct)), places, object))
        values = parse(cells[cells != ""]).reindex(places).to_numpy(float)
        return np.append(values, np.nan)[codes]

    def _numbers(self, cells: pd.Series) -> pd.Series:
        cells = text.present(cells)
        flags = cells.str.lower().map(_FLAGS).astype(float)
        return flags.fillna(numbers.read(cells[flags.isna()], self._decimal))

    def _inferred(self, name: str, cells: pd.Series) -> pd.Series:
        """One cell that starts as a number makes a column of numbers, so that a typo is found."""
        given = text.present(cells)
        is_number = numbers.is_number(given) | given.str.match(r"[-+\[(]?\d")
        if is_number.any() or given.str.lower().isin(_FLAGS).all():
            try:
                return self._numbers(cells)
            except ValueError as error:
                raise ValueError(f"{error} If these are categories, state them.") from None
        problem = "differs from another category only in case. Correct it, or state the categories."
        distinct = cells.drop_duplicates()
        text.require(~distinct.str.casefold().duplicated(), distinct, problem)
        self.categories[name] = sorted(distinct)
        return self._stated_codes(name, cells)

    def _stated_codes(self, name: str, cells: pd.Series) -> pd.Series:
        stated = self.categories[name]
        # A whole number may have been saved as 2.0.
        codes = {str(value).removesuffix(".0"): code for code, value in enumerate(stated)}
        if len(codes) < len(stated):
            raise ValueError(f"the categories of {name} repeat a value: {stated}.")
        found = cells.str.removesuffix(".0").map(codes)
        text.require(found.notna(), cells, f"is none of the categories {stated}.")
        return found

    def _times(self, cells: pd.Series) -> pd.Series:
        cells = text.present(cells)
        sample = cells.head(_CELLS_TO_LOOK_AT)
        is_count = numbers.is_number(sample) & ~sample.map(dates.is_date).astype(bool)
        if not self._date_format and is_count.mean() > 0.5:
            return numbers.read(cells, self._decimal)
        if cells.str.fullmatch(dates.CLOCK).all():
            cells = "1970-01-01 " + cells
        # Unlike `dates`, this keeps time zones, and so the order of the hour that comes twice.
        times = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
        if self._date_format or times.isna().any():
            times = dates.read(cells, self._date_format)
        return times.rank(method="dense")
