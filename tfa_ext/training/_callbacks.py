"""Users' own code at the turning points of a run."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import gin

if TYPE_CHECKING:
    from tfa_ext.training import Evaluation, Run


class Callback:
    """Override any of these methods, and pass an instance to `Run.learn(steps, callbacks=)`.

    They are called between two chunks of training, so they may use the run freely: `evaluate`,
    `predict`, `save` and `stop`. If one raises, the run saves before the error comes out.
    """

    def on_start(self, run: "Run") -> None:
        """Comes first in each call of `learn`, after any checkpoint has been restored.

        Args:
          run: The `Run`.
        """

    def on_progress(self, run: "Run", metrics: Mapping[str, float]) -> None:
        """Comes after each chunk of training, which takes about a second.

        Args:
          run: The `Run`. `run.steps` is the step to log at.
          metrics: The chunk's means, such as `return`, `loss` and `gradient_norm`: all that
            TensorBoard shows under `train/`. A name is absent if nothing measured it, as `return`
            is where no episode ended.
        """

    def on_evaluation(self, run: "Run", evaluation: "Evaluation") -> None:
        """Comes after each of the run's own evaluations.

        Args:
          run: The `Run`.
          evaluation: The `Evaluation`, which `run.evaluations` now ends with.
        """

    def on_end(self, run: "Run") -> None:
        """Comes last, after the run has saved, however `learn` ends.

        Args:
          run: The `Run`.
        """


@gin.configurable(module="tfa_ext.training")
class StopAtReturn(Callback):
    """Stops a run whose latest evaluation is good enough. This is `--stop_at_return`.

    An evaluation with episodes that were cut never is, since their whole returns are not known.

    Args:
      target: The mean return to reach.
    """

    def __init__(self, target: float) -> None:
        self._target = target

    def on_start(self, run: "Run") -> None:
        self._check(run)

    def on_evaluation(self, run: "Run", evaluation: "Evaluation") -> None:
        self._check(run)

    def _check(self, run: "Run") -> None:
        if run.evaluations and run.evaluations[-1].reaches(self._target):
            run.stop()
