"""Mean curves over seeds, and the interquartile mean over tasks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfa_ext._system import _versions
from tfa_ext._system._intervals import margin
from tfa_ext.reports._kept import best_row
from tfa_ext.reports._runs import Group, Run

_RESAMPLES = 2000


class Curve(NamedTuple):
    """`margin` is half of the mean's 95% interval. `complete` says where every run contributes."""

    x: np.ndarray
    mean: np.ndarray
    margin: np.ndarray
    complete: np.ndarray


def curve(runs: Sequence[Run], axis: str, smooth: int = 1) -> Curve:
    """The mean over the runs that have reached each point. No run is extrapolated."""
    x = np.unique(np.concatenate([run.column(axis) for run in runs]))
    values = np.array(
        [
            np.interp(
                x,
                run.column(axis),
                _trailing_mean(run.column("return_mean"), smooth),
                np.nan,
                np.nan,
            )
            for run in runs
        ]
    )
    return Curve(x, np.nanmean(values, 0), margin(values), ~np.isnan(values).any(0))


def _trailing_mean(values: np.ndarray, width: int) -> np.ndarray:
    return np.array([values[max(i + 1 - width, 0) : i + 1].mean() for i in range(len(values))])


def finals(group: Group) -> np.ndarray:
    return np.array([run.rows[-1].return_mean for run in group.scored])


def bests(group: Group) -> np.ndarray:
    return np.array([best_row(run.rows).return_mean for run in group.scored])


def normalized_finals(groups: Sequence[Group]) -> dict[str, list[np.ndarray]]:
    """For each label that ran on every task, its final returns on each, scaled to [0, 1].

    A task's scale runs from the lowest to the highest evaluation of any run on it.
    """
    envs = sorted({group.env for group in groups})
    scores: dict[str, list[np.ndarray]] = {}
    for env in envs:
        members = [group for group in groups if group.env == env]
        seen = np.concatenate([run.column("return_mean") for g in members for run in g.runs])
        for group in members:
            scaled = (finals(group) - seen.min()) / (np.ptp(seen) or 1)
            scores.setdefault(group.label, []).append(scaled)
    return {label: tasks for label, tasks in scores.items() if len(tasks) == len(envs)}


def interquartile_mean(tasks: Sequence[np.ndarray]) -> tuple[float, tuple[float, float] | None]:
    """The mean of the middle half of all runs, and its 95% interval.

    The bootstrap resamples seeds within each task (Agarwal et al., 2021), so it needs two a task.
    """
    stats = _versions.require("scipy.stats", "reports")

    def statistic(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    value = float(statistic(*tasks))
    if min(map(len, tasks)) < 2:
        return value, None
    low, high = stats.bootstrap(
        tasks, statistic, n_resamples=_RESAMPLES, method="percentile", random_state=0
    ).confidence_interval
    return value, (float(low), float(high))
