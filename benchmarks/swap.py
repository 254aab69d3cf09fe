"""What changing the buffer's import gains: ours and stock in turns, in one process.

Prints one JSON line. Times are processor times, so a thread that prefetches counts too.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks import _workload as work
from benchmarks.buffers import ROWS, build, fill
from tfa_ext.replay_buffers import tf_uniform_replay_buffer as ours

import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment, suite_gym
from tf_agents.networks.q_network import QNetwork
from tf_agents.replay_buffers import tf_uniform_replay_buffer as stock
from tf_agents.utils import common

TURNS, SECONDS_A_TURN = 9, 0.15
IN_FUNCTION, FLOOR = "the add in a `tf.function`", "the same, if our add cost nothing"
Step = Callable[[], Any]


def in_turns(stock_step: Step, our_step: Step) -> dict[str, float]:
    """The median µs of each, and the median of the turns' ratios."""

    def one_turn(step: Step) -> float:
        calls, start = 0, time.process_time()
        while time.process_time() - start < SECONDS_A_TURN:
            step()
            calls += 1
        return (time.process_time() - start) * 1e6 / calls

    # A whole episode reaches every graph that a step may need.
    for step in (stock_step, our_step) * work.EPISODE_ROWS:
        step()
    turns = [(one_turn(stock_step), one_turn(our_step)) for _ in range(TURNS)]
    return {
        "stock": statistics.median(theirs for theirs, _ in turns),
        "ours": statistics.median(own for _, own in turns),
        "ratio": statistics.median(theirs / own for theirs, own in turns),
    }


def steps_of(name: str, prefetch: int) -> dict[str, Step]:
    buffer, add = build(name, work.ROWS_HELD)
    fill(add, work.ROWS_HELD)

    def iterate(*sizes: int) -> Any:
        dataset = buffer.as_dataset(*sizes)
        return iter(dataset.prefetch(prefetch) if prefetch else dataset)

    @tf.function
    def add_in_function(rows: Any) -> None:
        add(rows)

    calls = tf.Variable(0)

    @tf.function
    def only_count(_: Any) -> None:
        calls.assign_add(1)

    # One count serves both kinds of add, so that episodes stay whole.
    rows = itertools.cycle([(row, tf.nest.map_structure(tf.constant, row)) for row in ROWS])
    tensors = tf.nest.map_structure(tf.constant, ROWS[0])
    pairs, windows = iterate(64, 2), iterate(work.BATCH, work.WINDOW)
    return {
        "NumPy rows": lambda: (add(next(rows)[0]), next(pairs)),
        IN_FUNCTION: lambda: (add_in_function(next(rows)[1]), next(pairs)),
        FLOOR: lambda: (only_count(tensors), next(pairs)),
        "windows of 32 × 32 alone": lambda: next(windows),
    }


def add_and_sample(kind: str, prefetch: int) -> dict[str, dict[str, float]]:
    theirs, own = steps_of(f"stock_{kind}", prefetch), steps_of(kind, prefetch)
    theirs[FLOOR] = theirs[IN_FUNCTION]
    return {f"{kind}, {form}": in_turns(theirs[form], own[form]) for form in own}


def tutorial_step(module: Any, prefetch: int) -> Step:
    """One step of examples/dqn_one_import.py, with the buffer of `module`."""
    env = TFPyEnvironment(suite_gym.load("CartPole-v1"))
    agent = DqnAgent(
        env.time_step_spec(),
        env.action_spec(),
        QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=(64, 64)),
        tf.keras.optimizers.Adam(1e-3),
        td_errors_loss_fn=common.element_wise_squared_loss,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()
    buffer = module.TFUniformReplayBuffer(agent.collect_data_spec, 1, work.ROWS_HELD)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch])
    collect, train = common.function(driver.run), common.function(agent.train)
    for _ in range(200):
        collect()
    dataset = buffer.as_dataset(num_parallel_calls=3, sample_batch_size=64, num_steps=2)
    iterator = iter(dataset.prefetch(prefetch) if prefetch else dataset)
    return lambda: (collect(), train(next(iterator)[0]))


def tutorial(prefetch: int) -> dict[str, dict[str, float]]:
    steps = (tutorial_step(module, prefetch) for module in (stock, ours))
    return {"the DQN tutorial's whole loop": in_turns(*steps)}


if __name__ == "__main__":
    kind, ahead = sys.argv[1], int(sys.argv[2])
    print(json.dumps(tutorial(ahead) if kind == "tutorial" else add_and_sample(kind, ahead)))
