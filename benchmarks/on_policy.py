"""PPO or TRPO on an EnvPool task, ours or Stable-Baselines3's. Prints one JSON line.

Both sides have one thread, the same pool, the same sizes, and normalise observations and returns.
"""

import importlib.util
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

SIZES = {"ppo": (64, 32), "trpo": (16, 64)}
STEPS = 8192


class TimedPool:
    """Adds up the time that a pool spends stepping."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        self.seconds = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self.pool, name)

    def step(self, actions: np.ndarray) -> Any:
        start = time.perf_counter()
        result = self.pool.step(actions)
        self.seconds += time.perf_counter() - start
        return result


def ours(agent: str, task: str) -> tuple[Callable[[int], Any], TimedPool]:
    from tfa_ext import training

    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    run = training.Run(agent, f"envpool/{task}", env_options={"num_threads": 1}, eval_episodes=1)
    assert (run.settings.num_envs, run.settings.rollout_length) == SIZES[agent]
    batch = run._live.components.adapter.batch
    pool = batch._pool = TimedPool(batch._pool)
    return run._live.loop.run, pool


def baselines(agent: str, task: str) -> tuple[Callable[[int], Any], TimedPool]:
    import envpool
    import torch
    from sb3_contrib import TRPO
    from stable_baselines3 import PPO
    from stable_baselines3.common import vec_env

    torch.set_num_threads(1)
    num_envs, length = SIZES[agent]
    pool = TimedPool(envpool.make_gymnasium(task, num_envs=num_envs, num_threads=1, seed=0))

    class Adapter(vec_env.VecEnv):
        """The least that runs: it counts a reset as a step, and does not bootstrap time limits."""

        def reset(self) -> Any:
            return pool.reset()[0]

        def step_async(self, actions: np.ndarray) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            seen, rewards, terminated, truncated, _ = pool.step(self.actions)
            return seen, rewards, terminated | truncated, [{}] * num_envs

        def get_attr(self, *_: Any, **__: Any) -> list[None]:
            return [None] * num_envs

        close = set_attr = env_method = env_is_wrapped = get_attr

    env = vec_env.VecNormalize(Adapter(num_envs, pool.observation_space, pool.action_space))
    shared = {
        "n_steps": length,
        "seed": 0,
        "device": "cpu",
        "policy_kwargs": {"log_std_init": -0.5},
    }
    if agent == "ppo":
        model = PPO("MlpPolicy", env, batch_size=64, n_epochs=10, **shared)
    else:
        whole = num_envs * length
        model = TRPO(
            "MlpPolicy", env, batch_size=whole, cg_max_steps=10, n_critic_updates=20, **shared
        )
    return lambda steps: model.learn(steps, reset_num_timesteps=False), pool


def measure(train: Callable[[int], Any], pool: TimedPool) -> dict[str, float]:
    """The best of three rounds, after one that warms up."""
    train(STEPS // 2)
    rounds = []
    for _ in range(3):
        pool.seconds, start = 0.0, time.perf_counter()
        train(STEPS)
        rounds.append((time.perf_counter() - start, pool.seconds))
    seconds, simulating = min(rounds)
    return {"steps a second": STEPS / seconds, "share in the simulator": simulating / seconds}


if __name__ == "__main__":
    side, *arguments = sys.argv[1:]
    needed = ["envpool"] + ["sb3_contrib"] * (side != "ours")
    figures = {}
    if all(map(importlib.util.find_spec, needed)):
        figures = measure(*(ours if side == "ours" else baselines)(*arguments))
    print(json.dumps(figures))
