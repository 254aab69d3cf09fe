"""What the presets that learn action values share, with replay or without."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

from tfa_ext._system import _defaults
from tfa_ext._system._setting import LEARNING, NETWORK, TASK, Sizes, setting
from tfa_ext.training.presets._base import Preset
from tfa_ext.training.presets._parts import Context


@dataclasses.dataclass(frozen=True)
class ValueLearning(Preset):
    learning_rate_half_life: int | None = setting(
        0,
        "steps in which the learning rate halves; 0 keeps it constant, and none uses the agent's "
        "own schedule, in updates",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    reward_scale: float = setting(1.0, "multiplies rewards", low=0, topic=TASK)
    hidden_sizes: Sizes = setting(
        _defaults.Memory.hidden_sizes,
        "sizes of the dense layers, which follow any memory",
        low=1,
        topic=NETWORK,
    )

    _half_life_updates: ClassVar[int] = 0

    def optimizer(self, context: Context, gradient_norm: str | None = "gradient_norm") -> Any:
        """A new Adam that follows `learning_rate` and `learning_rate_half_life`.

        Args:
          context: As `build` got it.
          gradient_norm: The name under which it logs the norm of its gradients, or `None`.

        Returns:
          A Keras optimiser, for one network.
        """
        from tfa_ext.agents._common import schedules

        watchers = [context.diagnostics.gradient_norm(gradient_norm)] if gradient_norm else None
        return schedules.adam(self._learning_rate(context), gradient_transformers=watchers)

    def _learning_rate(self, context: Context) -> Callable[[], Any]:
        from tfa_ext.agents._common import schedules

        if self.learning_rate_half_life is None:
            return schedules.halving(self.learning_rate, self._half_life_updates, context.updates)
        return schedules.halving(self.learning_rate, self.learning_rate_half_life, context.steps)
