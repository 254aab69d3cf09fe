"""Tells an asset's close from its other quotes, by their headings or else by their numbers."""

import re

import pandas as pd

# The best price to trade at comes first.
_KINDS = (
    r"adj(?:usted)?[\W_]*close|adjusted",
    r"clos(?:e|ing)(?:\W*last)?|schluss\w*|cl[oô]ture|cierre|chiusura|fechamento|종가|收盘价?|終値",
    "price|kurs",
    "last",
    "open|high|low|vol|change|dividends|stock splits|capital gains",
    r"volum\w*",
)
_CLOSE, _OTHER, _VOLUME = 1, 4, 5
NO_OTHER_ASSET = (_CLOSE, _OTHER, _VOLUME)
_FORMS = (r"[(<']*(?:(.*?)[\s_.,:/|'-]+)??(?:{})(?:[ _]?price)?\W*", r"\W*(?:{})[\W_]+(.+?)\W*")


def parts(heading: str) -> tuple[str, int | None]:
    """The asset and the kind of quote: 'AAPL.Close' is `('AAPL', 1)`."""
    for form in _FORMS:
        for kind, words in enumerate(_KINDS):
            if match := re.fullmatch(form.format(words), heading, re.I | re.S):
                return match[1] or "", kind
    return heading, None


def closes(header: pd.Series, sample: pd.DataFrame, is_long: bool) -> pd.Series:
    """The asset's name for each column to keep. `sample` has some numbers, oldest first."""
    asset, kind = (pd.Series(part, header.index) for part in zip(*map(parts, header)))
    kinds = kind.astype(float).groupby(asset)
    is_best = (kind == kinds.transform("min")) & (kind < _OTHER)
    quoted = is_best & ((kinds.transform("nunique") > 1) | (is_long & (asset == "")))
    if quoted.any():
        return asset.where(asset != "", header.str.replace("\n", " "))[quoted]
    kept = _close(header, sample, kind <= _CLOSE) or kind != _VOLUME
    return header[kept].str.replace("\n.*", "", regex=True)


def _close(header: pd.Series, sample: pd.DataFrame, is_named: pd.Series) -> list[int]:
    """An open and a close cross between their high and low, and each open follows a close."""
    found: list[int] = []
    # Far into a wide table, the pattern can turn up by chance.
    for start in (start for start in range(len(header) - 3) if start < 2 or found):
        four = sample.iloc[:, start : start + 4]
        low, one, other, high = (four[column] for column in four.mean().sort_values().index)
        inside = (one.between(low, high) & other.between(low, high)).mean() > 0.97
        if not (inside and abs(high.name - low.name) == 1 and 1 < (high / low).median() < 1.25):
            continue
        cross = ((one - other) * (one - other).shift() < 0).mean() > 0.25
        # Made-up quotes may never cross. Their high and low then move as one, or not at all.
        apart = high.diff().cov(low.diff()) < 0.8 * high.diff().std() * low.diff().std() - 1e-9
        tickers = header.str.fullmatch("[A-Z0-9.]{1,5}").all()
        if cross or not (apart or tickers or low.name < high.name):
            nights = {a.name: (b - a.shift()).abs().mean() for a, b in ((one, other), (other, one))}
            sure = [c for c in nights if cross and nights[c] < 0.7 * max(nights.values())]
            if not (told := [c for c in nights if is_named[c]] or sure * (len(sample) > 15)):
                raise ValueError(
                    f"columns {list(four)} may be four assets, or one asset's open, high, low and "
                    "close. Set columns to the headings or numbers of the prices to trade."
                )
            found.append(told[0])
    return sorted(set(found))
