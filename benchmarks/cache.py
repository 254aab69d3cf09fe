"""A cache's refresh against bare forward passes, and its environment. Prints one JSON line."""

import importlib.util
import json
import sys

from benchmarks._measure import microseconds
from tfa_ext import environments, replay_buffers, training

import numpy as np
import tensorflow as tf

STATES, BLOCK = 10_000, 100


def refresh(name: str) -> dict[str, float]:
    """The bare passes get their best batch size, from observations that are already tensors."""
    sizes = {"hidden_sizes": (128,), "normalize_observations": False} if "MinAtar" in name else {}
    run = training.Run(
        "lambda_dqn", name, lambda_="median", warmup_steps=10**6, eval_episodes=1, **sizes
    )
    run._live.loop.run(5000)
    cache = replay_buffers.LambdaReturnCache(
        run.buffer, run.agent, cache_size=STATES, block_size=BLOCK, priorities="median"
    )
    network, states = run.agent._q_network, STATES // BLOCK * (BLOCK + 1)

    def bare(batch_size: int) -> float:
        seen, sink = run.buffer.sample(batch_size)[0].observation, tf.Variable(0.0)
        inputs = tf.Variable(seen["board"] if isinstance(seen, dict) else seen)

        def body(done: tf.Tensor) -> list[tf.Tensor]:
            sink.assign(network(inputs.read_value())[0][0, 0])
            return [done + 1]

        passes = states // batch_size
        loop = tf.function(lambda: tf.while_loop(lambda done: done < passes, body, [0]))
        return microseconds(loop, passes * batch_size)

    forward, whole = min(map(bare, (101, 505, 2020))), microseconds(cache.refresh, states)
    stored = sum(variable.numpy().nbytes for variable in run.buffer.variables())
    return {
        "forward pass, µs a state": forward,
        "refresh, µs a state": whole,
        "ratio": whole / forward,
        "bytes a row": stored / int(run.buffer.capacity),
    }


def steps_per_second(name: str) -> float:
    """Random legal actions, their choice included."""
    env, rng = environments.load(name, seed=0), np.random.default_rng(0)
    env.reset()

    def step() -> None:
        seen = env.current_time_step().observation
        legal = np.flatnonzero(seen["mask"]) if isinstance(seen, dict) else [0, 1, 2]
        env.step([legal[rng.integers(len(legal))] if len(legal) else 0])

    return 1e6 / microseconds(step, seconds=1)


if __name__ == "__main__":
    task = sys.argv[1]
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    if "MinAtar" in task and importlib.util.find_spec("minatar") is None:
        print("{}")
    else:
        print(json.dumps({**refresh(task), "environment steps a second": steps_per_second(task)}))
