"""A policy's return, estimated from episodes that another controller played."""

from typing import NamedTuple

import numpy as np

from tfa_ext._system import _intervals
from tfa_ext.training._log_files.episodes import Part
from tfa_ext.training._logs import fitted_q
from tfa_ext.training._logs.model import LogModel

_MOST_ROWS = 200_000
# Learned features are inexact, so with less the estimates of unfamiliar policies run wild.
_RIDGE = 0.03
_MOST_UNTRIED = 0.02
_LEAST_OVERLAP = 0.05


class Estimate(NamedTuple):
    """A policy's return, as logs suggest it. As text, it is the verdict in one sentence.

    Attributes:
      estimate: The mean undiscounted return, of episodes that are cut where the logged ones are.
        Unless the policy is `covered`, it is `low`.
      low: The lower end of its 95% interval. That allows for the episodes' luck, and not for what
        the logs do not show.
      high: The upper end.
      logged: The mean return of all logged episodes.
      covered: Whether the logs show enough of what the policy does. If not, do not rely on the
        estimate or its interval.
      difference: The 95% interval of `estimate - logged`. It is paired, so shared luck cancels.
      verdict: What the policy is beside the logs: `'better'`, `'worse'` or `'cannot tell'`.
      episodes: The held-out episodes that the estimate rests on.
      untried: The share of the policy's steps with an action that the logged controller all but
        never takes there. `covered` needs at most 0.02.
      overlap: The share of the logged steps that, in effect, stand for the policy's own. `covered`
        needs at least 0.05.
    """

    estimate: float
    low: float
    high: float
    logged: float
    covered: bool
    difference: tuple[float, float]
    verdict: str
    episodes: int
    untried: float
    overlap: float

    def __str__(self) -> str:
        if self.untried > _MOST_UNTRIED:
            cause = f"{self.untried:.0%} of its actions are all but never taken in such a state"
        elif not self.covered:
            cause = f"only {self.overlap:.1%} of the logged steps are like its own"
        elif self.verdict == "cannot tell":
            return (
                f"With {self.episodes} held-out episodes, one cannot tell the policy from the logs."
            )
        else:
            return f"The policy is {self.verdict} than the logs."
        return f"The logs do not cover what the policy does: {cause}. Do not rely on the estimate."


class Estimator:
    """Estimates any policy on held-out episodes, from the actions that it would take there.

    Attributes:
      part: Those episodes.
    """

    def __init__(self, model: LogModel, part: Part, all_returns: np.ndarray) -> None:
        """`all_returns` are those of every logged episode, held out or not."""
        self._model, self._all_returns = model, all_returns
        self.part = part = part.at_most(_MOST_ROWS)
        rows, self._steps = part.rows, np.flatnonzero(~part.rows.is_boundary())
        self._memories = model.memories(part)
        taken = model.features(self._memories, rows.action)
        rewards, discounts = rows.reward[self._steps], rows.discount[self._steps]
        self._fitted = fitted_q.FittedQ(
            taken[self._steps], rewards, discounts, part.lengths - 1, _RIDGE
        )
        self._played = fitted_q.left_out(part.returns, self._fitted.groups)
        # The fit's error on the logged actions, whose return is known, is taken off every policy's.
        self._errors = self._fit(taken).returns - self._played
        extremes = np.array([min(rewards.min(), 0), max(rewards.max(), 0)]) * (
            part.lengths.max() - 1
        )
        self._possible = min(extremes[0], all_returns.min()), max(extremes[1], all_returns.max())

    def estimate(self, actions: np.ndarray) -> Estimate:
        """`actions` has one for each row of `part`."""
        returns, visits = self._fit(self._model.features(self._memories, actions))
        mean, margin, paired = jackknife(returns - self._errors, self._played, self._all_returns)
        is_untried = ~self._model.supports(self.part, self._memories, actions)[self._steps]
        untried = float(np.clip(visits @ is_untried / visits.sum(), 0, 1))
        overlap = float(visits.mean() ** 2 / np.mean(visits**2))
        covered = untried <= _MOST_UNTRIED and overlap >= _LEAST_OVERLAP

        logged = float(self._all_returns.mean())
        difference = mean - logged - paired, mean - logged + paired
        # Where nothing is random, the interval has no width, and rounding must not decide.
        is_clear = covered and abs(mean - logged) > paired + 1e-4 * abs(logged)
        verdict = "cannot tell" if not is_clear else "better" if mean > logged else "worse"
        mean, low, high = np.clip([mean, mean - margin, mean + margin], *self._possible).tolist()
        episodes = len(self.part.starts)
        # Beyond the logs the fit can run away in either direction, and must promise nothing.
        mean = mean if covered else low
        return Estimate(
            mean, low, high, logged, covered, difference, verdict, episodes, untried, overlap
        )

    def _fit(self, features: np.ndarray) -> fitted_q.Fit:
        return self._fitted.fit(features[self.part.starts], features[self._steps + 1])


def jackknife(
    estimates: np.ndarray, played: np.ndarray, all_returns: np.ndarray
) -> tuple[float, float, float]:
    """The estimate, its margin, and the margin of its difference from the mean of `all_returns`.

    The first two are `[1 + G]`, as in a `Fit`. `played` is the held-out episodes' logged mean. How
    lucky those were shows in it, and is taken out: the regression estimator of survey sampling.
    """
    groups, centred = len(played) - 1, played[1:] - played[1:].mean()
    varies = np.ptp(centred) > 1e-9 * abs(played[0])
    slope = centred @ estimates[1:] / (centred @ centred) if varies else 0.0
    # The slope takes one degree of freedom.
    own = _intervals.margin_from((groups - 1) * np.std(estimates[1:] - slope * centred), groups - 1)
    luck = _intervals.margin(all_returns)
    mean = estimates[0] - slope * (played[0] - all_returns.mean())
    return float(mean), float(np.hypot(own, slope * luck)), float(np.hypot(own, (slope - 1) * luck))
