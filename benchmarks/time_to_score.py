"""Processor seconds to a score: python -m benchmarks.time_to_score ours|zoo TASK SEED

The clock starts with the process, and stands still during the evaluations. Prints one JSON line,
which is `{}` if Stable-Baselines3 is missing, and has `"reached": false` after the whole budget.
"""

# ruff: noqa: C408
import importlib.util
import json
import math
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

EPISODES = LOOKS = 20
STORED = Path(__file__).parent / "results" / "time_to_score.jsonl"


class Task(NamedTuple):
    score: float
    agent: str
    steps: int
    # What each side calls the task, where that is not its name.
    ours: str = ""
    theirs: str = ""
    velocities: tuple[int, ...] = ()


TASKS = {
    "CartPole-P": Task(475, "recurrent_dqn", 150_000, theirs="CartPole-v1", velocities=(1, 3)),
    "Pendulum-P": Task(-220, "recurrent_sac", 50_000, theirs="Pendulum-v1", velocities=(2,)),
    "Acrobot-v1": Task(-90, "recurrent_dqn", 150_000),
    "MountainCar-v0": Task(-115, "recurrent_dqn", 150_000),
    "LunarLander-v3": Task(200, "recurrent_dqn", 300_000, ours="envpool/LunarLander-v3"),
    "MountainCarContinuous-v0": Task(90, "recurrent_sac", 50_000),
}


class Clock:
    def __init__(self, score: float) -> None:
        self._score, self._left_out = score, 0.0
        self.latest: dict[str, Any] = {}
        self.pause()

    def pause(self) -> None:
        self._paused = time.process_time()

    def has_reached(self, steps: int, mean: float) -> bool:
        """Ends the pause, in which an evaluation gave `mean`."""
        seconds, is_reached = self._paused - self._left_out, bool(mean >= self._score)
        self.latest = {"reached": is_reached, "seconds": seconds, "steps": steps, "return": mean}
        self._left_out += time.process_time() - self._paused
        print(self.latest, file=sys.stderr)
        return is_reached


def ours(name: str, seed: int, clock: Clock) -> None:
    from tfa_ext.cli import _common

    _common.import_tensorflow(threads=1)
    from tfa_ext import training

    class Timer(training.Callback):
        def on_progress(self, run: training.Run, metrics: Any) -> None:
            clock.pause()

        def on_evaluation(self, run: training.Run, evaluation: training.Evaluation) -> None:
            if clock.has_reached(run.steps, evaluation.mean):
                run.stop()

    task = TASKS[name]
    looks = {"eval_interval": task.steps // LOOKS, "eval_episodes": EPISODES}
    with training.Run(task.agent, task.ours or name, seed=seed, verbose=False, **looks) as run:
        run.learn(task.steps, Timer())


def zoo_settings(name: str) -> tuple[Any, int, int, dict[str, Any]]:
    """The agent, its environments, its steps and its settings.

    They are those in `hyperparams/` of DLR-RM/rl-baselines3-zoo, at its commit 22e3ff2.
    """
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import DQN, PPO, SAC

    layers = {"pi": [64], "vf": [64]}
    lstm = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64}
    recurrent = {"policy": "MlpLstmPolicy", "policy_kwargs": {**lstm, "net_arch": layers}}
    dqn = {"policy": "MlpPolicy", "batch_size": 128, "policy_kwargs": {"net_arch": [256, 256]}}
    # fmt: off
    return {
        "CartPole-P": (RecurrentPPO, 8, 100_000, dict(
            recurrent, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
            learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left,
        )),
        "Pendulum-P": (RecurrentPPO, 4, 100_000, dict(
            recurrent, n_steps=1024, gamma=0.9, learning_rate=1e-3, use_sde=True, sde_sample_freq=4,
        )),
        "Acrobot-v1": (DQN, 1, 100_000, dict(
            dqn, learning_rate=6.3e-4, buffer_size=50_000, learning_starts=0, gamma=0.99,
            target_update_interval=250, train_freq=4, gradient_steps=-1,
            exploration_fraction=0.12, exploration_final_eps=0.1,
        )),
        "MountainCar-v0": (DQN, 1, 120_000, dict(
            dqn, learning_rate=4e-3, buffer_size=10_000, learning_starts=1000, gamma=0.98,
            target_update_interval=600, train_freq=16, gradient_steps=8,
            exploration_fraction=0.2, exploration_final_eps=0.07,
        )),
        "LunarLander-v3": (PPO, 16, 1_000_000, dict(
            policy="MlpPolicy", n_steps=1024, gae_lambda=0.98, gamma=0.999, n_epochs=4,
            ent_coef=0.01,
        )),
        "MountainCarContinuous-v0": (SAC, 1, 50_000, dict(
            policy="MlpPolicy", buffer_size=50_000, batch_size=512, ent_coef=0.1, train_freq=32,
            gradient_steps=32, gamma=0.9999, tau=0.01, learning_starts=0, use_sde=True,
            policy_kwargs={"log_std_init": -3.67, "net_arch": [64, 64]},
        )),
    }[name]
    # fmt: on


def zoo(name: str, seed: int, clock: Clock) -> None:
    if not importlib.util.find_spec("sb3_contrib"):
        return
    import gymnasium
    import numpy as np
    import torch
    from stable_baselines3.common import env_util, evaluation, vec_env

    torch.set_num_threads(1)
    task, (agent, num_envs, steps, settings) = TASKS[name], zoo_settings(name)

    def hidden(env: Any) -> Any:
        shown = np.ones(env.observation_space.shape, np.float32)
        shown[list(task.velocities)] = 0
        return gymnasium.wrappers.TransformObservation(env, shown.__mul__, env.observation_space)

    def make(count: int, seed: int, training: bool) -> Any:
        if not task.velocities:
            return env_util.make_vec_env(name, count, seed)
        # The Zoo normalises these two tasks only.
        envs = env_util.make_vec_env(task.theirs, count, seed, wrapper_class=hidden)
        return vec_env.VecNormalize(envs, training, norm_reward=training, gamma=settings["gamma"])

    model, looks = agent(env=make(num_envs, seed, True), seed=seed, **settings), 0

    def goes_on(*_: Any) -> bool:
        nonlocal looks
        if model.num_timesteps < (looks + 1) * steps // LOOKS:
            return True
        clock.pause()
        looks += 1
        envs = make(EPISODES, 10_000 * (seed + 1) + looks * EPISODES, False)
        if task.velocities:
            vec_env.sync_envs_normalization(model.env, envs)
        mean, _ = evaluation.evaluate_policy(model, envs, EPISODES)
        return not clock.has_reached(model.num_timesteps, float(mean))

    model.learn(steps, goes_on)


def race_table(runs: list[dict[str, Any]]) -> str:
    """Each seed's seconds, and the ratio of the two medians."""
    from benchmarks.tables import markdown

    rows = []
    for name, task in TASKS.items():
        own = sorted((run for run in runs if run["task"] == name), key=lambda run: run["seed"])
        sides = [
            [run["seconds"] if run["reached"] else math.inf for run in own if run["side"] == side]
            for side in ("ours", "zoo")
        ]
        cells = ["; ".join(f"{s:.0f}".replace("inf", "never") for s in side) for side in sides]
        ratio = statistics.median(sides[0]) / statistics.median(sides[1] or [math.nan])
        rows.append([name, f"{task.score}", *cells, f"{ratio:.2f}" if 0 < ratio < math.inf else ""])
    return markdown(["task", "score", "ours, s", "the Zoo, s", "ours over the Zoo's"], rows)


def tables() -> list[str]:
    return [race_table([*map(json.loads, STORED.read_text().splitlines())])]


if __name__ == "__main__":
    side, name, seed = sys.argv[1:]
    clock = Clock(TASKS[name].score)
    {"ours": ours, "zoo": zoo}[side](name, int(seed), clock)
    print(json.dumps(clock.latest and {"task": name, "side": side, "seed": seed, **clock.latest}))
