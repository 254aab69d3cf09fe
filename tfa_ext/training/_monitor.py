"""Shows a run's progress, on the terminal and in TensorBoard."""

import collections
import shutil
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import tensorflow as tf
import tqdm

from tfa_ext._tf import _devices
from tfa_ext.training._callbacks import Callback
from tfa_ext.training._components import RunComponents
from tfa_ext.training._loop.base import Loop
from tfa_ext.training._storage import files, records

if TYPE_CHECKING:
    from tfa_ext.training import Evaluation, Run


_SECONDS_BETWEEN_LINES = 30
# Below this, sending a step to a worker costs about what it saves.
_SLOW_STEP_SECONDS = 1e-4
_SECONDS_BEFORE_ADVICE = 3
_CHUNKS_IN_THE_RATE = 10
_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"


class TensorBoard(Callback):
    def __init__(self, folder: Path) -> None:
        self._folder, self._writer = folder, tf.summary.create_noop_writer()

    def on_start(self, run: "Run") -> None:
        self._writer = tf.summary.create_file_writer(str(self._folder / "tensorboard"))
        draw_baseline(self._folder)

    def on_progress(self, run: "Run", metrics: Mapping[str, float]) -> None:
        if "pretrain_updates" in metrics:
            self._write("pretrain", int(metrics["pretrain_updates"]), metrics)
        else:
            self._write("train", run.steps, metrics)

    def on_evaluation(self, run: "Run", evaluation: "Evaluation") -> None:
        values = {
            **evaluation.metrics,
            "return_mean": evaluation.mean,
            "return_std": evaluation.std,
        }
        if evaluation.value_gap is not None:
            values["value_gap"] = evaluation.value_gap
        if evaluation.cut:
            values["cut_episodes"] = len(evaluation.cut)
        if evaluation.success_rate is not None:
            values["success_rate"] = evaluation.success_rate
        for number, value in enumerate(evaluation.attempt_returns, 1):
            values[f"attempt_{number}"] = value
        self._write("eval", run.evaluations[-1].step, values)

    def on_end(self, run: "Run") -> None:
        self._writer.close()

    def _write(self, group: str, step: int, values: Mapping[str, float]) -> None:
        with self._writer.as_default(step):
            for name, value in values.items():
                tf.summary.scalar(f"{group}/{name}", value)


def draw_baseline(folder: Path) -> None:
    """As a TensorBoard run of its own, so that its line shares the chart of the evaluations."""
    shutil.rmtree(logs := folder / "tensorboard" / "baseline", ignore_errors=True)
    if (baseline := records.read_baseline(folder)) is None:
        return
    writer = tf.summary.create_file_writer(str(logs))
    with writer.as_default():
        for step in (0, files.read_config(folder).steps):
            tf.summary.scalar("eval/return_mean", baseline.return_mean, step)
    writer.close()


class Terminal(Callback):
    """A bar on a terminal, and plain lines elsewhere. The first ones describe any `components`."""

    def __init__(self, steps: int, loop: Loop, components: RunComponents | None) -> None:
        self._stop, self._loop, self._components = steps, loop, components
        self._unannounced: Loop | None = loop
        self._unadvised: Loop | None = loop
        self._spent = 0.0
        self._waited = loop.seconds_in_turn
        self._returns: dict[str, str] = {}
        # The steps and seconds of the latest chunks in which nothing compiled.
        self._chunks = collections.deque[tuple[int, float]](maxlen=_CHUNKS_IN_THE_RATE)
        self._is_compiling = self._has_updated = False
        self._bar = tqdm.tqdm(disable=True)

    def on_start(self, run: "Run") -> None:
        if self._components:
            device = _devices.describe(self._components.policy.variables())
            print(device, self._components.adapter, sep="\n", file=sys.stderr)
        self._stop = max([self._stop, *(row.step for row in run.evaluations)])
        self._step = min(run.steps, self._stop)
        self._bar = tqdm.tqdm(
            total=self._stop,
            initial=self._step,
            bar_format=_BAR,
            unit_scale=True,
            dynamic_ncols=True,
            disable=not sys.stderr.isatty(),
        )
        self._lines = self._bar.disable
        self._last_line = time.monotonic()
        self._loop._on_compile = self._on_compile
        if self._components:
            self._on_compile()

    def on_progress(self, run: "Run", metrics: Mapping[str, float]) -> None:
        loop, self._unannounced = self._unannounced, None
        if loop and (compiles := loop.compiles):
            self._bar.write(f"XLA compiles {compiles}.", sys.stderr)
        if "pretrain_updates" in metrics:
            self._returns["pretrain updates"] = f"{metrics['pretrain_updates']:.0f}"
        if "reward" in metrics and "train return" not in self._returns:
            self._returns["reward a step"] = f"{metrics['reward']:.4g}"
        if "return" in metrics:
            self._returns.pop("reward a step", None)
            self._returns["train return"] = f"{metrics['return']:.4g}"
        before, self._step = self._step, min(run.steps, self._stop)
        self._time(self._step - before, metrics)
        self._bar.set_postfix_str(self._status(), refresh=False)
        self._bar.update(self._step - before)
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._print_line()

    def on_evaluation(self, run: "Run", evaluation: "Evaluation") -> None:
        self._returns["estimated return" if evaluation.estimate else "eval return"] = str(
            evaluation
        )
        if evaluation.success_rate is not None:
            self._returns["eval success"] = f"{evaluation.success_rate:.0%}"
        if evaluation.attempt_returns:
            self._returns["by attempt"] = " ".join(f"{r:.3g}" for r in evaluation.attempt_returns)
        self._bar.set_postfix_str(self._status())
        self._print_line()

    def on_end(self, run: "Run") -> None:
        self._loop._on_compile = None
        self._bar.close()

    def _on_compile(self) -> None:
        if not self._is_compiling:
            self._is_compiling, self._has_updated = True, False
            self._bar.set_postfix_str(self._status())
            self._print_line()

    def _time(self, steps: int, metrics: Mapping[str, float]) -> None:
        # Some loops compile their update only when the first one is due.
        has_compiled = self._is_compiling or ("loss" in metrics and not self._has_updated)
        self._is_compiling = False
        self._has_updated |= "loss" in metrics
        if has_compiled:
            self._chunks.clear()
        if steps > 0:
            seconds = steps / metrics["steps_per_second"]
            self._advise(steps, seconds)
            if not has_compiled:
                self._chunks.append((steps, seconds))

    def _advise(self, steps: int, seconds: float) -> None:
        """Once, when a chunk has spent most of its time in slow environments."""
        if not (loop := self._unadvised):
            return
        waited, self._waited = loop.seconds_in_turn - self._waited, loop.seconds_in_turn
        share = waited / seconds
        self._spent = (
            self._spent + waited if share > 0.5 and waited / steps > _SLOW_STEP_SECONDS else 0
        )
        if self._spent > _SECONDS_BEFORE_ADVICE:
            self._unadvised = None
            self._bar.write(
                f"The environments take {share:.0%} of the time, one after another. With "
                "--actors=N, that many processes step them side by side.",
                sys.stderr,
            )

    def _status(self) -> str:
        parts = [f"{name} {value}" for name, value in self._returns.items()]
        if self._is_compiling:
            parts.append("compiling, which can take a minute")
        elif self._chunks:
            steps, seconds = map(sum, zip(*self._chunks))
            left = tqdm.tqdm.format_interval((self._stop - self._step) * seconds / steps)
            parts += [f"{steps / seconds:.0f} steps/s", f"{left} left"]
        return ", ".join(parts)

    def _print_line(self) -> None:
        self._last_line = time.monotonic()
        if self._lines:
            parts = f"step {self._step}/{self._stop}", self._status()
            print(", ".join(filter(None, parts)), file=sys.stderr, flush=True)
