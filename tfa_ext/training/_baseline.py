"""Sets a run beside the controller that it is meant to beat."""

from pathlib import Path

import gin

from tfa_ext.training import _judging, _monitor
from tfa_ext.training._callbacks import Callback
from tfa_ext.training._evaluation.scores import Evaluation
from tfa_ext.training._run import Run
from tfa_ext.training._storage import records


@gin.configurable(module="tfa_ext.training")
class Baseline(Callback):
    """Scores another controller on the task that the run is evaluated on. This is `--baseline`.

    The score goes into the run's `baseline.json`, and from there into TensorBoard and reports as a
    line. It is of 100 episodes or, with `eval_seed`, of the very episodes that the run plays.

    Args:
      controller: As for `training.evaluate`.
      trust: Likewise.
    """

    def __init__(self, controller: _judging.Named, trust: bool = False) -> None:
        self._controller, self._trust = controller, trust
        self._scored: tuple[Path, int] | None = None

    def on_start(self, run: Run) -> None:
        if run.root_dir is None:
            raise ValueError("A Baseline needs a run with a root_dir. Use training.compare.")
        if run.evaluations:
            self._score(run, run.root_dir)
        else:
            # A mistake shows now, and not after the training that precedes the first evaluation.
            with _judging.beside(run, self._controller, self._trust) as playback:
                playback.try_one_step()

    def on_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        if run.root_dir:
            self._score(run, run.root_dir)

    def _score(self, run: Run, folder: Path) -> None:
        """Once, and again whenever the run's own episodes are cut at another length."""
        settings = run.settings
        max_steps = run.evaluations[-1].cut_at or settings.eval_max_steps
        if self._scored == (folder, max_steps):
            return
        episodes = _judging.PAIRS if settings.eval_seed is None else settings.eval_episodes
        with _judging.beside(run, self._controller, self._trust) as playback:
            result = playback.evaluate(episodes, settings.eval_seed or 0, max_steps)
        name = playback.controller.name
        score = records.BaselineScore(name, result.mean, result.std, episodes, result.cut_at)
        records.write_baseline(folder, score)
        _monitor.draw_baseline(folder)
        self._scored = folder, max_steps
