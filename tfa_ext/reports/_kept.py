"""How much of its best evaluation a run's last one keeps."""

import math
from collections.abc import Sequence

from tfa_ext.training._storage.records import EvalRow

_NOTABLE_SHARE = 0.9
_STANDARD_ERRORS = 2.0


def best_row(rows: Sequence[EvalRow]) -> EvalRow:
    """Among the evaluations whose episodes were cut as the last one's were, or not at all."""
    alike = [row for row in reversed(rows) if row.cut_at == rows[-1].cut_at]
    return max(alike, key=lambda row: row.return_mean)


def kept_share(rows: Sequence[EvalRow]) -> float:
    """From 0 to 1: the last gain over the best, or the best cost over the last."""
    best, last = best_row(rows).return_mean, rows[-1].return_mean
    if last == best:
        return 1.0
    return max(last / best, 0.0) if best > 0 else abs(best / last)


def clearly_better(rows: Sequence[EvalRow], episodes: int) -> EvalRow | None:
    """The best evaluation, if the last lies further below it than luck explains, and by much."""
    best, last = best_row(rows), rows[-1]
    error = math.hypot(best.return_std, last.return_std) / math.sqrt(episodes)
    is_real = best.return_mean - last.return_mean > _STANDARD_ERRORS * error
    return best if is_real and kept_share(rows) < _NOTABLE_SHARE else None
