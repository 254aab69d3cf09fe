"""The evaluations of a run that has no environment, and estimates for any other."""

import functools
from collections.abc import Callable
from typing import NoReturn

from tfa_ext._system import _intervals
from tfa_ext.policies._scores import drawing
from tfa_ext.training import _randomness
from tfa_ext.training._components import RunComponents
from tfa_ext.training._evaluation.scores import Evaluation
from tfa_ext.training._log_files.episodes import Split
from tfa_ext.training._logs.estimates import Estimate, Estimator
from tfa_ext.training._logs.model import LogModel, fitted_model
from tfa_ext.training._logs.replay import Replay
from tfa_ext.training._storage import records
from tfa_ext.training._storage.export import Rank

NO_ENVIRONMENT = (
    "This run learned from logs, and has no environment to play in. Estimate its return with "
    "`tfa-eval RUN --logs=FILE` or training.estimate, or name an environment with --env or in "
    "training.evaluate."
)


class LogJudge:
    """Stands in for a `Judge`. `split` is called when the first estimate is due."""

    may_be_endless = False

    def __init__(self, components: RunComponents, split: Callable[[], Split]) -> None:
        self._components, self._split = components, functools.cache(split)
        self._replay = Replay(components.greedy_policy)

    @functools.cached_property
    def reporting(self) -> Estimator:
        return Estimator(self._model, self._split().reporting, self._split().returns)

    def check(self) -> None:
        """Reads the logs, so that a fault in them shows before anything is written."""
        self._split()

    def baseline(self) -> records.BaselineScore:
        returns = self._split().returns
        return records.BaselineScore("the logs", returns.mean(), returns.std(), len(returns), 0)

    def estimate(self, seed: int, deterministic: bool = True) -> Estimate:
        replay = self._replay if deterministic else Replay(drawing(self._components.greedy_policy))
        return self.reporting.estimate(replay.actions(self.reporting.part, seed))

    def report(self, seed: int, max_steps: int) -> Evaluation:
        found = self.estimate(seed)
        # The deviation under which that many played episodes would give the same interval.
        count = self._components.settings.eval_episodes
        deviation = (found.high - found.low) / 2 / float(_intervals.margin_from(1.0, count))
        return Evaluation(found.estimate, deviation, (), estimate=found)

    def rank(self, seed: int, max_steps: int, reported: Evaluation | None = None) -> Rank:
        """By the interval's lower end, or a policy would gain by leaving what the logs show."""
        found = self._choosing.estimate(self._replay.actions(self._choosing.part, seed))
        return Rank(found.low, 0, False)

    def evaluate(self, *_: object) -> NoReturn:
        raise ValueError(NO_ENVIRONMENT)

    measure_memory = evaluate

    def close(self) -> None:
        """There is no environment to close."""

    @functools.cached_property
    def _choosing(self) -> Estimator:
        if (part := self._split().choosing) is None:
            raise ValueError("Too few of these logs are held out. Give more, or a new root_dir.")
        return Estimator(self._model, part, self._split().returns)

    @functools.cached_property
    def _model(self) -> LogModel:
        """Not the one that taught the policy, whose errors the policy has learned to exploit."""
        return fitted_model(self._components, self._split().learning, _randomness.EVALUATION)
