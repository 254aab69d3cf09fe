"""Whole training loops at memorax's settings: python -m benchmarks.whole_loops LOOP ENV [ENVS]"""

import json
import sys
from typing import Any

from benchmarks._measure import on_one_core, steps_a_second

WIDTH = 64
BUFFER, BATCH, WINDOW = 20_000, 32, 32
ROLLOUT, EPOCHS, MINIBATCHES = 32, 4, 4


def r2d2(cell: str) -> dict[str, Any]:
    return {
        "agent": "recurrent_dqn",
        "num_envs": 16,
        "input_sizes": (WIDTH,),
        "cell": cell,
        "rnn_sizes": (WIDTH,),
        "hidden_sizes": (),
        "buffer_size": BUFFER,
        "batch_size": BATCH,
        "sequence_length": WINDOW - 1,
        "stride": 1,
        "burn_in": 0,
        "stored_state": False,
        "priority_exponent": 0.9,
        "n_step": 3,
        "gamma": 0.99,
        "updates_per_step": 1 / 16,
        "updates_at_once": 1,
        # Plain R2D2, as memorax has it.
        "normalize_values": False,
        "shorter_gammas": (),
        "head_updates": 0,
        "changes": False,
        "shortcut": False,
        "previous_action_reward": False,
    }


def ppo(num_envs: int) -> dict[str, Any]:
    return {
        "agent": "ppo",
        "num_envs": num_envs,
        "rollout_length": ROLLOUT,
        "num_epochs": EPOCHS,
        "minibatch_size": num_envs * ROLLOUT // MINIBATCHES,
        "recompute_advantages": False,
    }


def steps_in_a_round(loop: str) -> int:
    """A second or more, so that the cost of starting a call does not count."""
    return {"ppo": 2**18, "r2d2_lru": 2**14, "r2d2_lstm": 2**12}[loop]


def speed(loop: str, env: str, num_envs: str = "64") -> float:
    """Through `Run.learn`, with its diagnostics and checks, but without its evaluation."""
    from tfa_ext import training

    settings = ppo(int(num_envs)) if loop == "ppo" else r2d2(loop.removeprefix("r2d2_"))
    steps = steps_in_a_round(loop)
    run = training.Run(
        env=env, verbose=False, normalize_observations=False, eval_interval=10**12, **settings
    )

    class Pause(training.Callback):
        def on_start(self, run: training.Run) -> None:
            self.until = run.steps + steps

        def on_progress(self, run: training.Run, metrics: dict[str, float]) -> None:
            if run.steps >= self.until:
                run.stop()

    def train() -> int:
        before = run.steps
        return run.learn(10**12, Pause()).steps - before

    return steps_a_second(train)


if __name__ == "__main__":
    on_one_core()
    print(json.dumps({"speed": speed(*sys.argv[1:])}))
