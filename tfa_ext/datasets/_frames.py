"""The named columns of a file or a data frame, with their rows' line numbers as the index."""

import csv
import functools
import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TextIO

import pandas as pd

from tfa_ext._system import _versions
from tfa_ext._system._tables import numbers, text

_LINES_TO_LOOK_AT = 300
_ROWS_AT_ONCE = 2**18


def read(
    source: Path | pd.DataFrame, names: Sequence[str], labels: Collection[str], decimal: str | None
) -> tuple[pd.DataFrame, str | None]:
    """Also gives the decimal mark, if it is known. A file's `labels` stay text, as in '007'."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            if file.read(4) != b"PAR1":
                return _from_text(source, names, labels, decimal)
        _versions.require("pyarrow", "parquet")
        source = pd.read_parquet(source)
    if any(name is not None and name not in source.columns for name in source.index.names):
        source = source.reset_index()
    frame = source.iloc[:, _places(list(map(str, source.columns)), names)].set_axis(names, axis=1)
    return frame.set_axis(pd.RangeIndex(2, len(frame) + 2)).dropna(how="all"), decimal or "."


def _places(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """A name may differ from its heading in case and spacing, unless another fits exactly."""
    places = []
    for name in names:
        fitting = [at for at, heading in enumerate(header) if heading == name] or [
            at for at, heading in enumerate(header) if _key(heading) == _key(name)
        ]
        if len(fitting) != 1:
            count = "several columns" if fitting else "no column"
            raise ValueError(f"it has {count} named {name!r}. Its columns are {list(header)}.")
        places += fitting
    return places


def _key(heading: str) -> str:
    return re.sub(r"[\s_\ufeff\u200b]+", " ", heading.lstrip("#")).strip().casefold()


def _from_text(
    path: Path, names: Sequence[str], labels: Collection[str], decimal: str | None
) -> tuple[pd.DataFrame, str | None]:
    lines = text.read(path, lambda file: list(itertools.islice(file, _LINES_TO_LOOK_AT)))
    if not any(line.strip() for line in lines):
        raise ValueError("it is empty.")
    above, separator, header = _header(lines, names)
    places = dict(zip(_places(header, names), names))
    rows = (_cells(line, separator) for line in lines[above + 1 :])
    sample = [
        row[at] for row in rows for at in places if at < len(row) and places[at] not in labels
    ]
    decimal = decimal or numbers.evident_mark(text.tidied(pd.Series(sample, dtype=object)))

    def parse(file: TextIO, as_text: Collection[str]) -> pd.DataFrame:
        for _ in range(above + 1):
            file.readline()
        chunks = pd.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            # A spare column shows the lines that have too many cells.
            names=range(len(header) + 1),
            index_col=False,
            dtype={at: str for at, name in places.items() if name in as_text},
            # Beside semicolons, 1.200 may be a thousand. Without a mark, such cells stay text.
            decimal=decimal or ("_" if separator == ";" else "."),
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            chunksize=_ROWS_AT_ONCE,
        )
        parts = []
        for chunk in chunks:
            chunk.index += above + 2
            if line := chunk[len(header)].first_valid_index():
                raise ValueError(
                    f"line {line} has more cells than the header. Quote those that hold a "
                    f"{separator!r}."
                )
            parts.append(chunk[list(places)].rename(columns=places).dropna(how="all"))
        return pd.concat(parts)

    frame = text.read(path, functools.partial(parse, as_text=labels))
    # pandas chooses types chunk by chunk, so a column may mix numbers with text.
    if mixed := [name for name in names if frame[name].dtype == object and name not in labels]:
        del frame
        frame = text.read(path, functools.partial(parse, as_text=[*labels, *mixed]))
    # Joined files repeat their header.
    repeats = frame.isin({name: [header[at]] for at, name in places.items()}).any(axis=1)
    suspects = frame[repeats].map(lambda cell: _key(str(cell))) == list(map(_key, names))
    return frame.drop(suspects.index[suspects.all(axis=1)]), decimal


def _header(lines: Sequence[str], names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The first line that holds the most of `names`: its place, its separator and its cells."""
    wanted = set(map(_key, names))
    separators = dict.fromkeys([text.separator(list(lines)), *text.SEPARATORS])
    readings = [
        (place, separator, _cells(line, separator))
        for place, line in enumerate(lines)
        for separator in separators
    ]
    return max(readings, key=lambda reading: len(wanted & set(map(_key, reading[2]))))


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip(" \n").replace("\0", "")[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
