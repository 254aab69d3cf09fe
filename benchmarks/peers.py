"""The peers that do not use TensorFlow. Prints one JSON line, `{}` if the peer is missing."""

import importlib.util
import itertools
import json
import sys
import time
from typing import Any

from benchmarks import _workload as work
from benchmarks._measure import microseconds

import numpy as np


def numpy_ring() -> dict[str, float]:
    """No checks and no episodes: the floor."""
    rows, length = work.cycle(), work.ROWS_HELD // work.ENVS
    ring = {name: np.ones((work.ROWS_HELD, *v.shape[1:]), v.dtype) for name, v in rows[0].items()}
    steps, rng = itertools.count(), np.random.default_rng(0)

    def add() -> None:
        step = next(steps)
        for name, values in rows[step % len(rows)].items():
            ring[name][step % length :: length] = values

    def sample() -> Any:
        index = rng.integers(work.ROWS_HELD - work.WINDOW, size=(work.BATCH, 1)) + np.arange(
            work.WINDOW
        )
        return [field.take(index, axis=0) for field in ring.values()]

    return {"add, Python": microseconds(add), "windows, one call": microseconds(sample)}


def flashbax_buffer() -> dict[str, float]:
    import flashbax
    import jax

    length = work.ROWS_HELD // work.ENVS
    buffer = flashbax.make_trajectory_buffer(
        work.ENVS, work.BATCH, work.WINDOW, 1, work.WINDOW, max_length_time_axis=length
    )
    row = {name: values[:, None] for name, values in work.cycle()[1].items()}
    row["action"] = row["action"].astype(np.int32)
    state = buffer.init({name: values[0, 0] for name, values in row.items()})
    add_once = jax.jit(buffer.add, donate_argnums=0)
    add_many = jax.jit(
        lambda state, row: jax.lax.fori_loop(
            0, work.STEPS_IN_GRAPH, lambda _, s: buffer.add(s, row), state
        ),
        donate_argnums=0,
    )

    def adding(function: Any) -> Any:
        def add() -> None:
            nonlocal state
            state = function(state, row)

        return add

    def wait() -> None:
        jax.block_until_ready(state)

    sample, keys = (
        jax.jit(buffer.sample),
        itertools.cycle(list(jax.random.split(jax.random.key(0), 256))),
    )
    return {
        "add, Python": microseconds(adding(add_once), finish=wait),
        "add, XLA": microseconds(adding(add_many), work.STEPS_IN_GRAPH, finish=wait),
        "windows, one call": microseconds(lambda: jax.block_until_ready(sample(state, next(keys)))),
    }


def baselines_dqn() -> dict[str, float]:
    from stable_baselines3 import DQN

    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        batch_size=64,
        train_freq=1,
        learning_starts=200,
        seed=0,
        device="cpu",
    )
    model.learn(300)
    return {"dqn": microseconds(lambda: model.learn(200, reset_num_timesteps=False), 200)}


def recurrent_ppo(name: str, seed: int, target: float, seconds: float) -> dict[str, Any]:
    """Trains on one thread until an evaluation reaches `target`, or for `seconds` of training."""
    import gymnasium
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common import env_util, evaluation, vec_env

    torch.set_num_threads(1)
    task, kept = {"CartPole-P": ("CartPole-v1", [0, 2]), "Pendulum-P": ("Pendulum-v1", [0, 1])}[
        name
    ]

    def make() -> Any:
        env = gymnasium.make(task)
        space = gymnasium.spaces.Box(
            env.observation_space.low[kept], env.observation_space.high[kept]
        )
        return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[kept], space)

    curve: list[tuple[int, float, float]] = []

    def left() -> float:
        return 1 - (curve[-1][0] if curve else 0) / 1e5

    # PPO's settings are the RL Zoo's for CartPoleNoVel-v1 and PendulumNoVel-v1. The default LSTM
    # of 256 would be many times slower than ours, so it gets 64, and normalised inputs as we do.
    policy = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64}
    policy["net_arch"] = {"pi": [64], "vf": [64]}
    if name == "CartPole-P":
        num_envs = 8
        settings: dict[str, Any] = {
            "n_steps": 32,
            "batch_size": 256,
            "gae_lambda": 0.8,
            "gamma": 0.98,
            "n_epochs": 20,
        }
        settings.update(learning_rate=lambda _: 1e-3 * left(), clip_range=lambda _: 0.2 * left())
    else:
        num_envs = 4
        settings = {
            "n_steps": 1024,
            "gamma": 0.9,
            "learning_rate": 1e-3,
            "use_sde": True,
            "sde_sample_freq": 4,
        }
    env = vec_env.VecNormalize(env_util.make_vec_env(make, num_envs, seed), gamma=settings["gamma"])
    model = RecurrentPPO(
        "MlpLstmPolicy", env, policy_kwargs=policy, seed=seed, device="cpu", **settings
    )
    test_env = vec_env.VecNormalize(
        env_util.make_vec_env(make, 10, seed + 1000), training=False, norm_reward=False
    )
    spent = 0.0
    while spent < seconds and model.num_timesteps < 1e5 and not (curve and curve[-1][2] >= target):
        start = time.perf_counter()
        model.learn(4096, reset_num_timesteps=False)
        spent += time.perf_counter() - start
        vec_env.sync_envs_normalization(env, test_env)
        score = evaluation.evaluate_policy(model, test_env, 10)[0]
        curve.append((model.num_timesteps, round(spent, 1), round(float(score), 1)))
    return {"env": name, "seed": seed, "steps, seconds, return": curve}


if __name__ == "__main__":
    peer, *arguments = sys.argv[1:]
    if importlib.util.find_spec(peer) is None:
        print("{}")
    elif peer == "sb3_contrib":
        print(
            json.dumps(recurrent_ppo(arguments[0], int(arguments[1]), *map(float, arguments[2:])))
        )
    else:
        measure = {
            "numpy": numpy_ring,
            "flashbax": flashbax_buffer,
            "stable_baselines3": baselines_dqn,
        }
        print(json.dumps(measure[peer]()))
