"""Shows a run's progress, on the terminal and in TensorBoard."""

import math
import sys
import time
from pathlib import Path

import tensorflow as tf
import tqdm

from tfa_ext._run_files import EvalRow
from tfa_ext.training._loop import Progress

_SECONDS_BETWEEN_LINES = 30


class Monitor:
    """A bar on a terminal, and plain lines elsewhere."""

    def __init__(self, folder: Path | None, start: int, stop: int, verbose: bool) -> None:
        self._writer = folder and tf.summary.create_file_writer(str(folder / "tensorboard"))
        on_terminal = sys.stderr.isatty()
        self._lines = verbose and not on_terminal
        self._bar = tqdm.tqdm(
            total=stop,
            initial=start,
            unit=" steps",
            unit_scale=True,
            dynamic_ncols=True,
            disable=not (verbose and on_terminal),
        )
        self._step, self._stop = start, stop
        self._returns: dict[str, str] = {}
        self._rate = math.nan
        self._last_line = time.monotonic()

    def trained(
        self, step: int, progress: Progress, seconds: float, others: dict[str, float]
    ) -> None:
        self._rate = (step - self._step) / seconds
        if progress.episodes:
            self._returns["train return"] = f"{progress.mean_return:.4g}"
        self._bar.set_postfix(self._returns, refresh=False)
        self._bar.update(min(step, self._stop) - self._step)
        self._step = step
        self._scalars(
            step,
            {
                "train/return": progress.mean_return,
                "train/episode_length": progress.mean_length,
                "train/loss": progress.mean_loss,
                "train/steps_per_second": self._rate,
                **{f"train/{name}": value for name, value in others.items()},
            },
        )
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._print_line()

    def evaluated(self, row: EvalRow, success_rate: float | None) -> None:
        self._returns["eval return"] = f"{row.return_mean:.4g} +- {row.return_std:.3g}"
        if success_rate is not None:
            self._returns["eval success"] = f"{success_rate:.0%}"
            self._scalars(row.step, {"eval/success_rate": success_rate})
        self._bar.set_postfix(self._returns)
        self._scalars(
            row.step, {"eval/return_mean": row.return_mean, "eval/return_std": row.return_std}
        )
        self._print_line()

    def close(self) -> None:
        self._bar.close()
        if self._writer:
            self._writer.close()

    def _scalars(self, step: int, values: dict[str, float]) -> None:
        if self._writer:
            with self._writer.as_default(step):
                for name, value in values.items():
                    if not math.isnan(value):
                        tf.summary.scalar(name, value)

    def _print_line(self) -> None:
        self._last_line = time.monotonic()
        if not self._lines:
            return
        parts = [f"step {min(self._step, self._stop)}/{self._stop}"]
        parts += [f"{name} {value}" for name, value in self._returns.items()]
        if self._rate > 0:
            left = tqdm.tqdm.format_interval(max(self._stop - self._step, 0) / self._rate)
            parts += [f"{self._rate:.0f} steps/s", f"{left} left"]
        print(", ".join(parts), file=sys.stderr, flush=True)
