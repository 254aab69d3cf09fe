"""What each part of the default memory costs: python -m benchmarks.parts

To see what one earns, train without it, as with --cell=benchmarks.parts:NoDelta.
"""

import statistics
import time

from benchmarks._measure import on_one_core, print_table
from tfa_ext import training
from tfa_ext.networks import _cells

TURNS, STEPS = 12, 1024


def without(kind: type) -> type:
    class Fewer(_cells.Combined):
        def __init__(self, size: int) -> None:
            super().__init__(size)
            self.parts = [part for part in self.parts if not isinstance(part, kind)]

    return Fewer


NoDelta, NoClock, NoTally = map(without, (_cells.Delta, _cells.Clock, _cells.Tally))
VARIANTS = {
    "the default": {},
    "no `delta`": {"cell": NoDelta},
    "no `clock`": {"cell": NoClock},
    "no `tally`": {"cell": NoTally},
    "no record": {"action_record": False},
    "`hybrid` alone": {"cell": "hybrid", "action_record": False},
}


def seconds(run: training.Run) -> float:
    started = time.process_time()
    run._live.loop.run(STEPS)
    return time.process_time() - started


if __name__ == "__main__":
    on_one_core()
    task = "recurrent_dqn", "popgym-RepeatPreviousMedium-v0"
    runs = {name: training.Run(*task, **settings) for name, settings in VARIANTS.items()}
    # They take turns, and the first three include the warm-up and compiling.
    turns = [{name: seconds(run) for name, run in runs.items()} for _ in range(3 + TURNS)][3:]
    rows = {
        name: {
            "µs a step": statistics.median(turn[name] for turn in turns) / STEPS * 1e6,
            "ratio": statistics.median(turn[name] / turn["the default"] for turn in turns),
        }
        for name in runs
    }
    print_table("processor time", rows)
