"""Where an episode's returns come from."""

import dataclasses
import functools
import math
import os
import sys
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np


class SyntheticMarket:
    """Each day, one of A and B drifts up and the other down. They swap now and then.

    The sign of C's return says which will rise on the next day, and is all that there is to know.
    """

    assets = ("A", "B", "C")
    dates = None

    _DRIFT, _NOISE, _SIGNAL, _SWAP_CHANCE = 0.003, 0.01, 0.001, 0.05

    def draw(self, rng: np.random.Generator, window: int, steps: int) -> np.ndarray:
        """Log returns, `[window + steps, assets]`."""
        days = window + steps
        swaps = np.cumsum(rng.random(days + 1) < self._SWAP_CHANCE) + rng.integers(2)
        regime = 1.0 - 2 * (swaps % 2)
        drifts = self._DRIFT * np.outer(regime[:-1], [1, -1])
        return np.column_stack([rng.normal(drifts, self._NOISE), self._SIGNAL * regime[1:]])


class RecordedMarket:
    """One period of real prices. Its first observations may look back into the one before."""

    def __init__(
        self,
        prices: Any,
        period: str,
        test_share: float,
        validation_share: float,
        window: int,
        **reading: Any,
    ) -> None:
        source = _Source.of(prices)
        table = _read_once(source, **reading)
        returns = np.diff(np.log(table.to_numpy(float)), axis=0)
        split = round(len(returns) * (1 - test_share))
        trained = split - math.ceil(len(returns) * validation_share)
        if not (window < trained and split < len(returns)):
            raise ValueError(
                f"{source.name} has {len(table)} dates, too few for window={window}, a training "
                f"period, validation_share={validation_share} and test_share={test_share}. Give "
                "more prices, or lower one of those."
            )
        first, last = (split, len(returns)) if period == "test" else (window, trained)
        if period == "validation" and validation_share:
            first, last = trained, split
        self.assets = tuple(table.columns)
        self.dates = table.index[first : last + 1].to_numpy()
        self._returns = returns[first - window : last]

    def draw(self, rng: np.random.Generator, window: int, steps: int) -> np.ndarray:
        """A random stretch of log returns. With `steps` 0 or too many, the whole period."""
        length = min(window + steps, len(self._returns)) if steps else len(self._returns)
        start = rng.integers(len(self._returns) - length + 1)
        return self._returns[start : start + length]


@dataclasses.dataclass(frozen=True)
class _Source:
    """A file or a DataFrame, which equals another while its content is the same."""

    name: str
    version: Hashable
    prices: Any = dataclasses.field(compare=False)

    @classmethod
    def of(cls, prices: Any) -> "_Source":
        import pandas

        if isinstance(prices, pandas.DataFrame):
            rows = pandas.util.hash_pandas_object(prices).to_numpy().tobytes()
            return cls("the DataFrame", (tuple(prices.columns), rows), prices)
        if not isinstance(prices, (str, os.PathLike)):
            raise TypeError(f"prices must be a path or a DataFrame, not {type(prices).__name__}.")
        path = Path(prices).expanduser().absolute()
        if not path.is_file():
            raise FileNotFoundError(f"There is no price file {path}.")
        return cls(str(path), (path.stat().st_mtime_ns, path.stat().st_size), path)


@functools.lru_cache(maxsize=8)
def _read_once(source: _Source, **reading: Any) -> Any:
    """Every environment of a run asks for the same prices."""
    from tfa_ext.environments.portfolio._prices import read_prices

    table = read_prices(source.prices, **reading)
    first, last = (str(date).removesuffix(" 00:00:00") for date in table.index[[0, -1]])
    print(
        f"Read {source.name}: {len(table):,} rows from {first} to {last}, for the assets "
        f"{', '.join(table.columns)}.",
        file=sys.stderr,
    )
    return table
