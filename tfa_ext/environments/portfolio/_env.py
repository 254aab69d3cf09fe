"""Rebalancing a long-only portfolio, as a gym environment."""

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import gin
import gym
import numpy as np

from tfa_ext.environments.portfolio._markets import RecordedMarket, SyntheticMarket
from tfa_ext.environments.portfolio._settings import TASK

if TYPE_CHECKING:
    import pandas as pd

_YEAR = 252
_MOST_DATES = 1_000_000
_PERIODS = ("train", "validation", "test")


@gin.configurable(module="tfa_ext.environments")
class PortfolioEnv(gym.Env):
    """A step trades to the action's weights at one date's prices, and holds until the next date.

    The observation has `returns`, the last `[window, assets]` log returns, oldest first, and the
    present `weights`. Weights put cash first, and an action is divided by its sum; all zeros
    mean cash. The reward is the log return after costs. Episodes start in cash, and end by a
    time limit.

    Args:
      prices: A text file of prices, or a pandas `DataFrame` with the dates in its index or in a
        column. What was read is printed once. Without prices, the market is synthetic.
      period: `'train'`, the first dates of the prices; `'test'`, their last; or `'validation'`,
        those between.
      test_share: The test period's share of the dates.
      window: The number of past returns in an observation.
      cost: The share of each purchase and sale that is lost.
      episode_length: The steps from a random date on. With 0, the whole period.
      date_format: Such as `'%d/%m/%Y'`, for a file whose dates are ambiguous.
      decimal: `'.'` or `','`, for a file whose numbers are ambiguous.
      columns: The columns of the prices to trade, each as its heading or its number from 1, for a
        file whose layout is ambiguous. They keep the order that they have in the file.
      validation_share: The validation period's share of the dates. With 0 it is the training
        period.

    Attributes:
      assets: Their names, in the order of the weights after cash.
      dates: The dates of the period, or `None` for the synthetic market.

    Raises:
      ValueError: If an argument is out of range, or the prices are too few, malformed or
        ambiguous. The message gives the line and column, or the option that settles the doubt.
      TypeError: If `prices` is neither a path nor a `DataFrame`.
      FileNotFoundError: If there is no such file.
      ImportError: If prices are given and the `portfolio` extra is not installed.
    """

    task = TASK

    def __init__(
        self,
        prices: "str | os.PathLike[str] | pd.DataFrame | None" = None,
        period: str = "train",
        test_share: float = 0.2,
        window: int = 5,
        cost: float = 0.001,
        episode_length: int = _YEAR,
        date_format: str | None = None,
        decimal: str | None = None,
        columns: Sequence[str | int] | None = None,
        validation_share: float = 0.1,
    ) -> None:
        for is_valid, rule in (
            (period in _PERIODS, f"period must be one of {', '.join(_PERIODS)}, not {period!r}"),
            (0 < test_share < 1, f"test_share must lie between 0 and 1, not {test_share}"),
            (
                0 <= validation_share < 1,
                f"validation_share must lie in [0, 1), not {validation_share}",
            ),
            (
                1 <= window <= _MOST_DATES,
                f"window must be at least 1 and at most {_MOST_DATES:,}, not {window}",
            ),
            (0 <= cost < 0.5, f"cost must lie in [0, 0.5), such as 0.001, not {cost}"),
            (
                0 <= episode_length <= _MOST_DATES,
                f"episode_length must be at least 0 and at most {_MOST_DATES:,}, not "
                f"{episode_length}",
            ),
            (decimal in (None, ".", ","), f"decimal must be '.' or ',', not {decimal!r}"),
        ):
            if not is_valid:
                raise ValueError(f"{rule}.")
        self._market: Any = SyntheticMarket()
        self._episode_length = episode_length or _YEAR
        if prices is not None:
            columns = [columns] if isinstance(columns, (str, int)) else columns
            chosen = () if columns is None else tuple(columns)
            reading = {"date_format": date_format, "decimal": decimal, "columns": chosen}
            self._market = RecordedMarket(
                prices, period, test_share, validation_share, window, **reading
            )
            self._episode_length = episode_length
        self.assets, self.dates = self._market.assets, self._market.dates
        self._window = window
        self._cost = cost
        self._rng = np.random.default_rng()
        self._steps_left = 0
        self.action_space = gym.spaces.Box(0, 1, (len(self.assets) + 1,), np.float32)
        self.observation_space = gym.spaces.Dict(
            returns=gym.spaces.Box(-np.inf, np.inf, (window, len(self.assets)), np.float32),
            weights=self.action_space,
        )

    def reset(self, *, seed: int | None = None, **_: Any) -> dict[str, np.ndarray]:
        """Starts an episode in cash.

        Args:
          seed: Seeds the choice of dates, or the synthetic market, from this episode on.
          **_: gym's other arguments, which are ignored.

        Returns:
          The observation: `returns` `[window, assets]` and `weights` `[1 + assets]`.
        """
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._returns = self._market.draw(self._rng, self._window, self._episode_length)
        self._growth = np.exp(np.pad(self._returns, [(0, 0), (1, 0)]))
        self._day, self._steps_left = self._window, len(self._returns) - self._window
        self._cash = self._weights = np.eye(len(self.assets) + 1)[0]
        return self._observe()

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], float, bool, dict[str, Any]]:
        """Trades, and holds until the next date.

        Args:
          action: The wanted weights `[1 + assets]`, cash first, each at least 0.

        Returns:
          The observation, the log return after costs, whether the episode has ended, and an info
          that marks an end as a time limit.

        Raises:
          ValueError: If no episode is running, or `action` is not such a vector.
        """
        if not self._steps_left:
            raise ValueError("No episode is running. Call reset().")
        wanted = np.asarray(action, float)
        total = wanted.sum()
        if wanted.shape != self._weights.shape or not (wanted.min() >= 0 and total < math.inf):
            raise ValueError(
                f"An action is {len(self._weights)} weights of at least 0, for cash and "
                f"{', '.join(self.assets)}, but this one is {action}."
            )
        wanted = wanted / total if total else self._cash
        traded = np.abs(wanted - self._weights)[1:].sum()
        holdings = wanted * self._growth[self._day]
        worth = holdings.sum()
        self._weights = holdings / worth
        self._day, self._steps_left = self._day + 1, self._steps_left - 1
        done = not self._steps_left
        reward = math.log(worth * (1 - self._cost * traded))
        return self._observe(), reward, done, {"TimeLimit.truncated": done}

    def _observe(self) -> dict[str, np.ndarray]:
        return {
            "returns": self._returns[self._day - self._window : self._day].astype(np.float32),
            "weights": self._weights.astype(np.float32),
        }
