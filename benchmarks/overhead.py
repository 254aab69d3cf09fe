"""What logs, checkpoints and diagnostics add to a run at their defaults. Prints one JSON line.

Usage: python -m benchmarks.overhead [AGENT ENV]. With an agent, it measures the diagnostics.
"""

import dataclasses
import json
import sys
import tempfile
import time
from typing import Any

from tfa_ext import training
from tfa_ext.training import _config

import numpy as np
from tf_agents.utils import common

STEPS = 150_000
ROUNDS = 60
SECONDS_A_ROUND = 0.15


class Clock(training.Callback):
    """Runs last, so the time up to it includes that of the run's own logs."""

    def __init__(self) -> None:
        self.evaluating = 0.0

    def on_start(self, run: training.Run) -> None:
        self.started = self.last = time.perf_counter()

    def on_progress(self, run: training.Run, metrics: Any) -> None:
        self.last = time.perf_counter()

    def on_evaluation(self, run: training.Run, evaluation: Any) -> None:
        self.evaluating += time.perf_counter() - self.last
        self.last = time.perf_counter()


def of_a_run() -> dict[str, float]:
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        run = training.Run("recurrent_dqn", "CartPole-P", folder, verbose=False).learn(STEPS, clock)
        ended, trained = time.perf_counter(), run.evaluations[-1].seconds
    parts = {
        "training": trained,
        "evaluation": clock.evaluating,
        "logs and periodic checkpoints": clock.last - clock.started - trained - clock.evaluating,
        "the last checkpoint and exports": ended - clock.last,
    }
    whole = ended - clock.started
    return {"seconds": whole, **{f"{name}, %": 100 * part / whole for name, part in parts.items()}}


def without_diagnostics(preset: Any) -> Any:
    @dataclasses.dataclass(frozen=True)
    class Silent(preset):
        def optimizer(self, context: Any, gradient_norm: Any = None) -> Any:
            return super().optimizer(context, None)

        def make_agent(self, kind: type, **arguments: Any) -> Any:
            if arguments.pop("diagnostics", None) is None:
                arguments["td_errors_loss_fn"] = common.element_wise_squared_loss
            return kind(**arguments)

    return Silent


def of_diagnostics(agent: str, env: str) -> dict[str, float]:
    """The two runs take turns, so that a change in the machine's speed hits both."""
    preset = _config.BUILT_IN[agent]
    early = {"warmup_steps": 500} if hasattr(preset, "warmup_steps") else {}
    loops = [
        training.Run(kind, env, **early)._live.loop
        for kind in (preset, without_diagnostics(preset))
    ]

    def seconds(loop: Any, steps: int) -> float:
        start = time.process_time()
        loop.run(steps)
        return time.process_time() - start

    # A whole number of rollouts, so that each round holds as many updates.
    unit = preset.num_envs * getattr(preset, "rollout_length", 16)
    for loop in loops:
        loop.run(600 + 2 * unit)
    steps = unit * max(round(SECONDS_A_ROUND * 4 / seconds(loops[0], 4 * unit)), 1)
    seconds(loops[1], 4 * unit)
    times = np.array([[seconds(loop, steps) for loop in loops] for _ in range(ROUNDS)])
    return {"diagnostics, %": 100 * (float(np.median(times[:, 0] / times[:, 1])) - 1)}


if __name__ == "__main__":
    print(json.dumps(of_diagnostics(*sys.argv[1:]) if sys.argv[1:] else of_a_run()))
