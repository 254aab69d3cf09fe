"""Where an episode's returns come from."""

import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from tfa_ext import _compat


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
    """One period of a price file. The test period's first observations look back into training."""

    def __init__(
        self, path: Any, period: str, test_share: float, window: int, **reading: Any
    ) -> None:
        path = Path(path).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"There is no price file {path}.")
        table = _read_once(path, os.stat(path).st_mtime_ns, **reading)
        returns = np.diff(np.log(table.to_numpy(float)), axis=0)
        split = round(len(returns) * (1 - test_share))
        if not window < split < len(returns):
            raise ValueError(
                f"{path} has {len(table)} dates, too few for window={window}, a training period "
                f"and test_share={test_share}. Give more prices, or lower window."
            )
        first, last = (window, split) if period == "train" else (split, len(returns))
        self.assets = tuple(table.columns)
        self.dates = table.index[first : last + 1].to_numpy()
        self._returns = returns[first - window : last]

    def draw(self, rng: np.random.Generator, window: int, steps: int) -> np.ndarray:
        """A random stretch of log returns. With `steps` 0 or too many, the whole period."""
        length = min(window + steps, len(self._returns)) if steps else len(self._returns)
        start = rng.integers(len(self._returns) - length + 1)
        return self._returns[start : start + length]


@functools.lru_cache(maxsize=2)
def _read_once(path: Path, modified: int, **reading: Any) -> Any:
    """Every environment of a batch asks for the same file."""
    _compat.require("pandas", "portfolio")
    from tfa_ext.environments.portfolio._prices import read_prices

    return read_prices(path, **reading)
