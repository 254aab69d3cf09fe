"""How much of its best evaluation a run's last one keeps."""

import math
from collections.abc import Sequence

from tfa_ext.training._storage.records import EvalRow

_NOTABLE_SHARE = 0.9
_STANDARD_ERRORS = 2.0


def kept_share(rows: Sequence[EvalRow]) -> float:
    """From 0 to 1. Returns count from the lowest one, or from `best - |best|` if that is lower.

    So it is the plain ratio where returns are positive, and still has a meaning where they are not.
    """
    returns = [row.return_mean for row in rows]
    best = max(returns)
    floor = min(*returns, best - abs(best))
    return (returns[-1] - floor) / (best - floor) if best > floor else 1.0


def clearly_better(rows: Sequence[EvalRow], episodes: int) -> EvalRow | None:
    """The best evaluation, if the last lies further below it than luck explains, and by much."""
    best, last = max(reversed(rows), key=lambda row: row.return_mean), rows[-1]
    error = math.hypot(best.return_std, last.return_std) / math.sqrt(episodes)
    is_real = best.return_mean - last.return_mean > _STANDARD_ERRORS * error
    return best if is_real and kept_share(rows) < _NOTABLE_SHARE else None
