"""How much better each logged action was than the logged controller's usual one.

One action's effect is often a fortieth of a return's noise. A network that is trained by gradient
descent fits that noise, so Q is linear in a `LogModel`'s features, and is solved for exactly.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._tf._graph import Nest
from tfa_ext.training._log_files.episodes import Part
from tfa_ext.training._logs import fitted_q
from tfa_ext.training._logs.model import MOST_ROWS, LogModel

_DRAWS = 8
_MOST_WEIGHT = 100.0


class Advantages:
    """Gives a row the weight `exp(inverse_temperature * advantage / typical advantage)`.

    Attributes:
      mean_value: Of the logged actions, under the discount.
    """

    def __init__(
        self, model: LogModel, part: Part, gamma: float, inverse_temperature: float, seed: int
    ) -> None:
        part, self._model = part.at_most(MOST_ROWS), model
        rows, memories = part.rows, model.memories(part)
        steps, logged = np.flatnonzero(~rows.is_boundary()), model.proposed(rows, memories)
        draws = (logged.sample(seed=(seed % 2**31, turn)) for turn in range(_DRAWS))
        following: Any = sum(model.features(memories, draw)[steps + 1] for draw in draws) / _DRAWS
        taken, discounts = model.features(memories, rows.action)[steps], rows.discount[steps]
        slopes, offset = fitted_q.fixed_point(
            taken, following, rows.reward[steps], gamma * discounts
        )
        self.mean_value = float(taken.mean(0, float) @ slopes + offset)

        advantages = (taken - model.features(memories, logged.mode())[steps]) @ slopes
        scale = inverse_temperature / (np.sqrt(np.mean(advantages**2)) or 1.0)
        self._slopes = np.float32(scale * slopes)
        self._mean_weight = tf.reduce_mean(_weights(np.float32(scale * advantages))).numpy()

    def weights(self, rows: Trajectory, state: Nest) -> tuple[tf.Tensor, Nest]:
        """For `[1, T]` rows that follow the model's `state`. Also gives the next state."""
        memories, state = self._model.remember(rows, state)
        actions = rows.action, self._model.proposed(rows, memories).mode()
        taken, usual = (self._model.joint(memories[0], each[0]) for each in actions)
        return _weights(tf.linalg.matvec(taken - usual, self._slopes))[
            None
        ] / self._mean_weight, state


def _weights(exponents: np.ndarray | tf.Tensor) -> tf.Tensor:
    return tf.minimum(tf.exp(exponents), _MOST_WEIGHT)
