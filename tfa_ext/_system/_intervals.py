"""How sure a mean is. Every interval here is of 95%."""

import math
from collections.abc import Sequence

import numpy as np

_NORMAL = 1.959964


def margin(values: np.ndarray) -> np.ndarray:
    """Half the width of the mean's interval over axis 0, by Student's t. NaNs are left out."""
    return margin_from(np.nanstd(values, 0), (~np.isnan(values)).sum(0))


def margin_from(deviation: float | np.ndarray, count: int | np.ndarray) -> np.ndarray:
    """The same, from the population deviation of `count` values. It is NaN for a single one."""
    free = np.asarray(count) - 1
    return np.vectorize(_student, [float])(free) * deviation / np.sqrt(np.maximum(free, 1))


def around_mean(values: Sequence[float] | np.ndarray) -> tuple[float, float] | None:
    """The interval's ends, or `None` for a single value."""
    if len(values) < 2:
        return None
    mean, half = float(np.mean(values)), float(margin(np.asarray(values, float)))
    return mean - half, mean + half


def around_share(share: float, count: int) -> tuple[float, float]:
    """Wilson's interval, which has a width also for a share of 0 or 1."""
    prior = _NORMAL**2 / count
    half = math.sqrt(prior * share * (1 - share) + prior**2 / 4)
    low, high = ((share + prior / 2 + side) / (1 + prior) for side in (-half, half))
    return low if share else 0.0, high


def in_words(mean: float, interval: tuple[float, float] | None) -> str:
    if interval is None:
        return f"{mean:.5g}"
    return f"{mean:.5g} (95% interval {interval[0]:.5g} to {interval[1]:.5g})"


def _student(free: int) -> float:
    """The 97.5% point of Student's t. SciPy has it, but every command needs it, and not SciPy.

    With `t = sqrt(free) * tan(angle)`, the angle's density is `cos(angle) ** (free - 1)`.
    """
    if free < 1:
        return math.nan
    edges = np.linspace(0, min(np.pi / 2, 10 / math.sqrt(free)), 4001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (free - 1))
    return math.sqrt(free) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
