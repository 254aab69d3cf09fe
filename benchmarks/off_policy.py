"""SAC or TD3 on an EnvPool task, ours or Stable-Baselines3's, with our presets' settings.

Both sides have one thread and one environment. `speed` makes one update a step. `learn` trains
Stable-Baselines3's agent with one update in PERIOD steps, and writes a run folder.

    python -m benchmarks.off_policy speed ours|peer AGENT TASK
    python -m benchmarks.off_policy learn TASK SEED STEPS PERIOD FOLDER [AGENT]
"""

import importlib.util
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks._measure import microseconds

import numpy as np

SETTINGS: dict[str, dict[str, Any]] = {
    "sac": {"learning_rate": 1e-3, "tau": 0.005, "ent_coef": 0.2, "learning_starts": 10_000},
    "td3": {"learning_rate": 3e-4, "tau": 0.01, "policy_delay": 2, "learning_starts": 10_000},
}
SHORT_WARMUP = 1000
EVAL_INTERVAL, EVAL_EPISODES = 10_000, 10


def ours(agent: str, task: str) -> Callable[[int], Any]:
    from tfa_ext import training

    options = {"env_options": {"num_threads": 1}, "eval_episodes": 1, "warmup_steps": SHORT_WARMUP}
    return training.Run(agent, f"envpool/{task}", **options)._live.loop.run


def baselines(agent: str, task: str, seed: int, **changes: Any) -> Any:
    import envpool
    import stable_baselines3
    import torch
    from stable_baselines3.common import noise, vec_env

    torch.set_num_threads(1)
    pool = envpool.make_gymnasium(task, num_envs=1, num_threads=1, seed=seed)

    class Adapter(vec_env.VecEnv):
        def reset(self) -> Any:
            return pool.reset()[0]

        def step_async(self, actions: np.ndarray) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            seen, rewards, terminated, truncated, _ = pool.step(self.actions)
            if not (terminated | truncated)[0]:
                return seen, rewards, terminated, [{}]
            info = {"terminal_observation": seen[0], "TimeLimit.truncated": not terminated[0]}
            return self.reset(), rewards, np.ones(1, bool), [info]

        def get_attr(self, *_: Any, **__: Any) -> list[None]:
            return [None]

        close = set_attr = env_method = env_is_wrapped = get_attr

    settings = {**SETTINGS[agent], **changes}
    if agent == "td3":
        zeros = np.zeros(pool.action_space.shape)
        settings["action_noise"] = noise.NormalActionNoise(zeros, zeros + 0.1)
    return getattr(stable_baselines3, agent.upper())(
        "MlpPolicy",
        Adapter(1, pool.observation_space, pool.action_space),
        batch_size=256,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
        device="cpu",
        **settings,
    )


def speed(side: str, agent: str, task: str) -> dict[str, float]:
    if not all(map(importlib.util.find_spec, ["envpool"] + ["sb3_contrib"] * (side != "ours"))):
        return {}
    if side == "ours":
        train = ours(agent, task)
    else:
        model = baselines(agent, task, 0, learning_starts=SHORT_WARMUP)

        def train(steps: int) -> None:
            model.learn(steps, reset_num_timesteps=False)

    train(SHORT_WARMUP)
    return {"steps a second": 1e6 / microseconds(lambda: train(200), 200)}


def evaluate(model: Any, task: str, seed: int) -> np.ndarray:
    import envpool

    pool = envpool.make_gymnasium(task, num_envs=EVAL_EPISODES, num_threads=1, seed=seed)
    seen, returns, running = pool.reset()[0], np.zeros(EVAL_EPISODES), np.ones(EVAL_EPISODES, bool)
    while running.any():
        seen, rewards, terminated, truncated, _ = pool.step(
            model.predict(seen, None, None, True)[0]
        )
        returns += rewards * running
        running &= ~(terminated | truncated)
    return returns


def learn(task: str, seed: int, steps: int, period: int, folder: Path, agent: str = "sac") -> None:
    import stable_baselines3

    model, seconds = baselines(agent, task, seed, train_freq=period), 0.0
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["step,return_mean,return_std,seconds"]
    for step in range(EVAL_INTERVAL, steps + 1, EVAL_INTERVAL):
        start = time.perf_counter()
        model.learn(EVAL_INTERVAL, reset_num_timesteps=False)
        seconds += time.perf_counter() - start
        returns = evaluate(model, task, 10**6 * (seed + 1) + step)
        lines.append(f"{step},{returns.mean()},{returns.std()},{seconds:.2f}")
        (folder / "eval.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    config = {
        "format_version": 1,
        "agent": f"Stable-Baselines3 {agent.upper()}",
        "steps": steps,
        "finished": True,
        "settings": {
            "env": f"envpool/{task}",
            "seed": seed,
            "train_freq": period,
            **SETTINGS[agent],
        },
        "versions": {"stable-baselines3": stable_baselines3.__version__},
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    if command == "speed":
        print(json.dumps(speed(*arguments)))
    else:
        learn(arguments[0], *map(int, arguments[1:4]), Path(arguments[4]), *arguments[5:])
