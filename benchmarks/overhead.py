"""What logs and checkpoints add to a run at their defaults. Prints one JSON line."""

import collections
import json
import tempfile
import time
from typing import Any

from tfa_ext import training

STEPS = 150_000
SECONDS: collections.Counter[str] = collections.Counter()


def timed(name: str) -> Any:
    def method(run: training.Run, *arguments: Any) -> Any:
        start = time.perf_counter()
        result = getattr(training.Run, name)(run, *arguments)
        SECONDS[name] += time.perf_counter() - start
        return result

    return method


class TimedRun(training.Run):
    learn = timed("learn")
    _evaluate_at = timed("_evaluate_at")
    _train_until = timed("_train_until")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run = TimedRun("recurrent_dqn", "CartPole-P", folder, verbose=False).learn(STEPS)
    whole, evaluation = SECONDS["learn"], SECONDS["_evaluate_at"]
    parts = {
        "training": run._seconds,
        "evaluation": evaluation,
        "logs and periodic checkpoints": SECONDS["_train_until"] - run._seconds - evaluation,
        "the last checkpoint and exports": whole - SECONDS["_train_until"],
    }
    shares = {f"{name}, %": 100 * seconds / whole for name, seconds in parts.items()}
    print(json.dumps({"seconds": whole, **shares}))
