"""Fitted Q evaluation (Le et al., 2019), undiscounted, and linear in given features.

`Q_k(history, logged action)` is the least-squares fit to

    reward + discount * Q_{k-1}(next history, the policy's action)

With linear features each such backup is the same matrix. So it is found once, and then carries the
mean features of the first step forward, which gives `Q_k` there for every `k`.
"""

from typing import NamedTuple

import numpy as np

_MOST_GROUPS = 40
# Mean features this many deviations out stand for no logged state.
_FURTHEST = 100.0


class Fit(NamedTuple):
    """A policy's mean return, and how it came about.

    Attributes:
      returns: `[1 + G]`, from all episodes, and then without each of the `groups`.
      visits: `[N]` weights under which the logged steps stand for one of the policy's episodes.
    """

    returns: np.ndarray
    visits: np.ndarray


class FittedQ:
    """Evaluates policies on `N` logged steps, of `E` episodes one after another.

    Attributes:
      groups: Each holds the numbers of some episodes, for the jackknife.
    """

    def __init__(
        self,
        taken: np.ndarray,
        rewards: np.ndarray,
        discounts: np.ndarray,
        lengths: np.ndarray,
        ridge: float = 1e-4,
    ) -> None:
        """`taken` is `[N, D]`, the features of each step's history and its logged action.

        `ridge` is a share of the features' variance.
        """
        self._mean, spread = taken.mean(0, float), taken.std(0, float)
        # A feature that hardly varies in the logs must not be blown up where the policy moves it.
        self._spread = spread + 0.05 * spread.mean() + 1e-6
        self._taken, self._discounts = self._scaled(taken), discounts[:, None]
        stops = np.cumsum(lengths)
        self._running = running_chances(lengths, discounts[stops - 1] > 0)
        episodes = np.arange(len(lengths), dtype=np.int64)
        self.groups = np.array_split(episodes, min(len(lengths), _MOST_GROUPS))
        self._edges = stops[[group[-1] for group in self.groups[:-1]]]
        penalty = np.diag([ridge * len(taken)] * len(spread) + [0])
        self._inverses = np.linalg.inv(self._products(self._taken) + penalty)
        self._pay = (self._inverses @ self._products(rewards[:, None]))[..., 0]

    def fit(self, first: np.ndarray, following: np.ndarray) -> Fit:
        """Takes features of the policy's action: `[E, D]` at the starts, `[N, D]` after steps."""
        backups = self._inverses @ self._products(self._discounts * self._scaled(following))
        now = left_out(self._scaled(first), self.groups)
        total = np.zeros_like(now)
        for chance in self._running:
            total += chance * now
            after = (now[:, None] @ backups)[:, 0]
            # The last feature is the share of episodes that go on. Once it is spent, it stays so.
            now = np.where(np.abs(after).max(1, keepdims=True) < _FURTHEST, after, now)
            now *= now[:, -1:] > 0
        return Fit((total * self._pay).sum(1), self._taken @ (self._inverses[0] @ total[0]))

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        return np.hstack([(features - self._mean) / self._spread, np.ones((len(features), 1))])

    def _products(self, columns: np.ndarray) -> np.ndarray:
        """`[1 + G, D, C]`, of the logged features with `[N, C]` columns."""
        pairs = zip(np.split(self._taken, self._edges), np.split(columns, self._edges))
        each = np.stack([left.T @ right for left, right in pairs])
        return each.sum(0) - np.concatenate([0 * each[:1], each])


def fixed_point(
    taken: np.ndarray, following: np.ndarray, rewards: np.ndarray, discounts: np.ndarray
) -> tuple[np.ndarray, float]:
    """The slopes and offset of the linear Q that a backup leaves as it is (Bradtke & Barto, 1996).

    `taken` and `following` are `[N, D]`, the features of each step and of what comes after it.
    """
    mean = taken.mean(0, float)
    now, after = (np.column_stack([part - mean, np.ones(len(part))]) for part in (taken, following))
    # As strong as one row for each feature, so it fades as the logs grow.
    ridge = len(mean) * (now[:, :-1].var(0).mean() + 1e-12) * np.diag([1] * len(mean) + [0])
    found = np.linalg.solve(now.T @ (now - discounts[:, None] * after) + ridge, now.T @ rewards)
    return found[:-1], float(found[-1] - mean @ found[:-1])


def left_out(values: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """The `[1 + G, ...]` means of `[E, ...]` values: of all, and then without each group."""
    return np.stack([values.mean(0), *(np.delete(values, group, 0).mean(0) for group in groups)])


def running_chances(lengths: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """For each step, the chance that no time limit has come before it, by Kaplan and Meier.

    A linear fit blurs the time of a true end, so steps go on for twice the longest episode's.
    """
    cuts = np.bincount(lengths, is_cut) / np.cumsum(np.bincount(lengths)[::-1])[::-1]
    return np.trim_zeros(np.pad(np.cumprod(1 - cuts), (0, lengths.max()), "edge"), "b")
