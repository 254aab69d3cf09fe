"""What played episodes add up to, alone and beside another controller's."""

import statistics
import types
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfa_ext._system import _intervals
from tfa_ext.training._storage.records import cut_in_words

if TYPE_CHECKING:
    from tfa_ext.training._logs.estimates import Estimate

# Fewer episodes than this all fall on one side by chance more than once in twenty times.
_FEWEST_IN_AGREEMENT = 6


class Episode(NamedTuple):
    """One that was played to its end, or until it was cut. A `Recorder` keeps its `rows`."""

    total: float
    discounted: float
    first_observation: Any
    is_cut: bool
    success: bool | None
    attempt_returns: Sequence[float]
    metrics: Mapping[str, float]
    rows: Any = None


class Evaluation(NamedTuple):
    """The score of a policy. As text, it is the mean return with its interval.

    Attributes:
      mean: The mean return.
      std: The returns' (population) deviation. It shows how episodes vary, and `interval` how sure
        the mean is.
      returns: Each episode's return.
      success_rate: The share of episodes that ended with `info["is_success"]` or
        `info["success"]`, or `None` where the environment reports neither.
      attempt_returns: Under `attempts`, the mean return of the first attempt, the second and so on.
      attempt_intervals: The 95% interval of each, or `None` for a single episode.
      metrics: The mean of each entry that `info["metrics"]` had at the episodes' ends.
      metric_intervals: The 95% interval of each, or `None` if only one episode gave it.
      cut: The indices of the episodes that had not ended after `cut_at` steps. Their returns are
        of those steps alone.
      cut_at: Those steps, or 0 if every episode ended.
      value_gap: In a Q-learning run's own evaluations, the value that the agent predicted at an
        episode's start, less the discounted return that came. Otherwise `None`.
      estimate: In the evaluations of a run that learns from logs, the `Estimate`. No episodes are
        played there, so `returns` is empty.
    """

    mean: float
    std: float
    returns: tuple[float, ...]
    success_rate: float | None = None
    attempt_returns: tuple[float, ...] = ()
    attempt_intervals: tuple[tuple[float, float] | None, ...] = ()
    metrics: Mapping[str, float] = types.MappingProxyType({})
    metric_intervals: Mapping[str, tuple[float, float] | None] = types.MappingProxyType({})
    cut: tuple[int, ...] = ()
    cut_at: int = 0
    value_gap: float | None = None
    estimate: "Estimate | None" = None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The mean's 95% interval by Student's t, or `None` for a single episode."""
        if self.estimate:
            return self.estimate.low, self.estimate.high
        return _intervals.around_mean(self.returns)

    def __str__(self) -> str:
        return _intervals.in_words(self.mean, self.interval) + cut_in_words(self.cut_at)


def summarize(episodes: Sequence[Episode], max_steps: int) -> Evaluation:
    """Warns of the episodes that `max_steps` cut."""
    returns = tuple(episode.total for episode in episodes)
    if cut := tuple(index for index, episode in enumerate(episodes) if episode.is_cut):
        warnings.warn(
            f"{len(cut)} of {len(episodes)} evaluation episodes had not ended after eval_max_steps="
            f"{max_steps}. Their score is marked as cut, and cannot stop a run. If the task has no "
            "end, give it one with max_episode_steps.",
            stacklevel=1,
        )
    successes = [episode.success for episode in episodes]
    attempts = list(zip(*filter(None, (episode.attempt_returns for episode in episodes))))
    metrics: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.metrics.items():
            metrics.setdefault(name, []).append(value)
    return Evaluation(
        float(np.mean(returns)),
        float(np.std(returns)),
        returns,
        successes.count(True) / len(episodes) if set(successes) - {None} else None,
        tuple(map(statistics.fmean, attempts)),
        tuple(map(_intervals.around_mean, attempts)),
        {name: statistics.fmean(values) for name, values in metrics.items()},
        {name: _interval_of_metric(values) for name, values in metrics.items()},
        cut,
        max_steps if cut else 0,
    )


def _interval_of_metric(values: Sequence[float]) -> tuple[float, float] | None:
    """Flags, such as wins, are a share. Student's interval would leave 0 to 1, or have no width."""
    if len(values) > 1 and set(values) <= {0, 1}:
        return _intervals.around_share(statistics.fmean(values), len(values))
    return _intervals.around_mean(values)


class Comparison(NamedTuple):
    """Two controllers on the same episodes. As text, it is the verdict in one sentence.

    Attributes:
      names: What the two are called.
      evaluations: The `Evaluation` of each.
      difference: The mean, over the episodes, of the first one's return less the second one's.
      interval: Its 95% interval, by Student's t on the pairs.
      verdict: What the first is beside the second: `'better'`, `'worse'` or `'cannot tell'`.
    """

    names: tuple[str, str]
    evaluations: tuple[Evaluation, Evaluation]
    difference: float
    interval: tuple[float, float] | None
    verdict: str

    def __str__(self) -> str:
        (first, second), count = self.names, len(self.evaluations[0].returns)
        cut = cut_in_words(max(each.cut_at for each in self.evaluations))
        if self.verdict == "cannot tell":
            return f"With {counted(count)}, one cannot tell {first} from {second}{cut}."
        return f"{first} is {self.verdict} than {second}{cut}."


def paired(names: tuple[str, str], first: Evaluation, second: Evaluation) -> Comparison:
    """Pairing takes out the luck that both share, such as a day's weather."""
    differences = np.subtract(first.returns, second.returns).tolist()
    interval = _intervals.around_mean(differences)
    # Equal differences give an interval of no width, however few they are.
    is_enough = len(set(differences)) > 1 or len(differences) >= _FEWEST_IN_AGREEMENT
    low, high = interval if interval and is_enough else (0, 0)
    verdict = "better" if low > 0 else "worse" if high < 0 else "cannot tell"
    return Comparison(names, (first, second), statistics.fmean(differences), interval, verdict)


def counted(episodes: int) -> str:
    return f"{episodes} episode{'s' * (episodes != 1)}"
