"""How sure a mean is."""

import numpy as np

from tfa_ext._system import _versions


def margin(values: np.ndarray) -> np.ndarray:
    """Half the width of the mean's 95% interval over axis 0, by Student's t. NaNs are left out."""
    stats = _versions.require("scipy.stats", "reports")
    free = (~np.isnan(values)).sum(0) - 1
    return stats.t.ppf(0.975, free) * np.nanstd(values, 0) / np.sqrt(np.maximum(free, 1))
