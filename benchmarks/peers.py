"""The peers that do not use TensorFlow. Prints one JSON line, `{}` if the peer is missing."""

import importlib.util
import itertools
import json
import sys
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


if __name__ == "__main__":
    peer = sys.argv[1]
    if importlib.util.find_spec(peer) is None:
        print("{}")
    else:
        measure = {
            "numpy": numpy_ring,
            "flashbax": flashbax_buffer,
            "stable_baselines3": baselines_dqn,
        }
        print(json.dumps(measure[peer]()))
