"""Tells when a task is solved so well that its rollouts teach nothing."""

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext.agents._on_policy.rollout import Rollout

_NEVER = np.float32(np.inf)


class Saturation:
    """Advantages are then the critic's noise, and full steps on them unlearn the task.

    Episodes must have ended before, and have stopped doing so. So a task that pays a large constant
    plus a small signal is not taken for solved, whether its episodes never end or end on time. It
    is no `tf.Module`, so no checkpoint holds it: a resumed run waits for its first failure.
    """

    def __init__(self, share: float) -> None:
        self._share = share
        # The rollouts since one had a true end, and the fewest that have led to one.
        self._quiet = _graph.local_variable("quiet", 0.0, tf.float32)
        self._shortest = _graph.local_variable("shortest", _NEVER, tf.float32)
        self._holds = _graph.local_variable("saturated", False, tf.bool)

    def observe(self, rows: Rollout) -> None:
        has_end = tf.reduce_any((rows.valid > 0) & (rows.discount == 0))
        waited = self._quiet + 1
        shortest = self._shortest.assign(
            tf.minimum(self._shortest, tf.where(has_end, waited, _NEVER))
        )
        quiet = self._quiet.assign(tf.where(has_end, 0.0, waited))
        is_flat = tf.sqrt(rows.variance(rows.reward)) < self._share * rows.mean(rows.reward)
        self._holds.assign(is_flat & (quiet > shortest), read_value=False)

    def holds(self) -> tf.Tensor:
        return self._holds.read_value()
