"""Steps a second on 16 slow simulators: python -m benchmarks.simulators AGENT KIND ACTORS..."""

import json
import sys
import time

from benchmarks import _sleepy
from tfa_ext import environments, training

import numpy as np
from tf_agents.environments import BatchedPyEnvironment, suite_gym

ENVS = 16
# Two of PPO's rollouts.
STEPS = 4096


def stepping(kind: type, actors: str) -> float:
    """With no agent. `stock` is `BatchedPyEnvironment`, which has a thread for each."""
    if actors == "stock":
        env = BatchedPyEnvironment([suite_gym.wrap_env(kind()) for _ in range(ENVS)])
    else:
        env = environments.load(kind, ENVS, actors=int(actors))
    env.reset()
    started, real = time.perf_counter(), 0
    while time.perf_counter() < started + 2:
        real += np.sum(~env.step(np.arange(ENVS) % 2).is_first())
    rate = real / (time.perf_counter() - started)
    env.close()
    return rate


def learning(agent: str, kind: type, actors: str) -> float:
    """Past the warm-up and compiling, and without evaluation."""
    marks = []

    class Watch(training.Callback):
        def on_progress(self, run: training.Run, metrics: dict[str, float]) -> None:
            if marks or "loss" in metrics:
                marks.append((run.steps, time.perf_counter()))
            if marks and run.steps - marks[0][0] >= STEPS:
                run.stop()

    settings = {"num_envs": ENVS, "actors": int(actors), "eval_interval": 10**9}
    with training.Run(agent, kind, verbose=False, **settings) as run:
        run.learn(10**9, Watch())
    steps, seconds = np.subtract(marks[-1], marks[0])
    return steps / seconds


if __name__ == "__main__":
    agent, name, *counts = sys.argv[1:]
    kind = getattr(_sleepy, name)
    rates = {n: stepping(kind, n) if agent == "none" else learning(agent, kind, n) for n in counts}
    print(json.dumps(rates))
