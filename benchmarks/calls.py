"""Times each call on a run, and its floor: python -m benchmarks.calls CASE [SOURCE]

SOURCE is a folder with another release's `tfa_ext`, which is then timed in place of this one.
Prints one JSON line of processor time, on one thread.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks._measure import microseconds


def _seconds(action):
    start = time.process_time()
    action()
    return time.process_time() - start


def _flops():
    """What one core's matrix products reach."""
    import numpy as np

    matrix = np.ones([512, 512], np.float32)
    return 2 * 512**3 / microseconds(lambda: matrix @ matrix) * 1e6


def _task_seconds(run):
    """Of one step of the task alone, which takes its first legal action."""
    from tfa_ext import environments

    import numpy as np

    with environments.load(run.settings.env, 16) as env:
        spec = env.action_spec()

        def step():
            seen, action = env.current_time_step().observation, np.zeros([16, *spec.shape])
            has_mask = isinstance(seen, dict) and "mask" in seen
            env.step((seen["mask"].argmax(axis=1) if has_mask else action).astype(spec.dtype))

        env.reset()
        return microseconds(step, 16) / 1e6


def _encoder_seconds(run, rows):
    """Of a step's bare passes through the encoder: to learn, and to act."""
    from tfa_ext import networks

    import tensorflow as tf

    spec, size = run.agent.time_step_spec.observation["observation"], 32
    encoder, frames = networks.FieldEncoder(spec), tf.ones([size, *spec.shape], spec.dtype)
    forwards = tf.function(encoder)

    @tf.function
    def and_back(frames):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(encoder(frames) ** 2)
        return tape.gradient(loss, encoder.trainable_variables)

    one, both = (microseconds(functools.partial(f, frames), size) for f in (forwards, and_back))
    return (rows * both + one) / 1e6


def _arithmetic_seconds(run, rows):
    """Of a step of the task, and of the matrix products that learn from it."""
    weights = sum(v.shape.num_elements() for v in run.agent.policy.variables() if v.trainable)
    # A weight is multiplied and added once forwards, and twice on the way back.
    return _task_seconds(run) + 6 * weights * rows / _flops()


class Case(NamedTuple):
    agent: str
    env: str
    # The rows that go forwards and back through the network for each step of the task.
    rows: float
    steps: int = 4000
    settings: dict | None = None
    floor: Callable = _arithmetic_seconds


CASES = {
    "vectors": Case("recurrent_dqn", "Acrobot-v1", 16),
    "float actions": Case("recurrent_sac", "Pendulum-P", 16),
    "images": Case("recurrent_dqn", "MinAtar/Asterix-v1", 16, 1000),
    "Atari": Case(
        "recurrent_dqn",
        "Pong-v5",
        8,
        1536,
        {"warmup_steps": 8500, "buffer_size": 50_000},
        _encoder_seconds,
    ),
    "dicts": Case("recurrent_dqn", "MiniGrid-MemoryS7-v0", 16, 1000),
    "5 steps": Case("recurrent_dqn", "MemoryChain-4", 16),
    "4,000 steps": Case("recurrent_dqn", "MemoryChain-3999", 16),
    "8,100 actions": Case("lambda_dqn", "Janggi-v0", 16, 800),
    "dqn": Case("dqn", "Acrobot-v1", 64),
    "ppo": Case("ppo", "Acrobot-v1", 10, 20_480),
    "sac": Case("sac", "Pendulum-v1", 256, 200),
}
FIRST_STEPS = 3000


def of_a_run(case, folder):
    from tfa_ext import environments, training

    import tensorflow as tf

    found = {}

    class Stamp(training.Callback):
        def on_progress(self, run, metrics):
            found["at"] = time.process_time()

    settings = {"eval_episodes": 1, "eval_max_steps": 1, "eval_interval": 10**9, "verbose": False}
    run = training.Run(case.agent, case.env, seed=0, **settings, **(case.settings or {}))
    # The first group of updates compiles, so it belongs to the start.
    run.learn(max(FIRST_STEPS, getattr(run.settings, "warmup_steps", 0) + 1000), Stamp())
    found["start, s"], before, start = found.pop("at"), run.steps, time.process_time()
    run.learn(before + case.steps, Stamp())
    found["step, ms"] = 1e3 * (found.pop("at") - start) / (run.steps - before)
    found["its floor"] = 1e3 * case.floor(run, case.rows)

    with environments.load(case.env) as env:
        seen = tf.nest.map_structure(lambda field: field[0], env.reset().observation)
    predict = functools.partial(run.predict, seen, run.predict(seen)[1], 0.0)
    found["predict, ms"] = microseconds(predict) / 1000
    found["save, s"] = _seconds(lambda: run.save(folder))
    found["load, s"] = _seconds(lambda: training.Run.load(folder, verbose=False))
    files = [path for path in folder.rglob("*") if path.is_file()]
    found["reading the folder, s"] = _seconds(lambda: [path.read_bytes() for path in files])
    return found


def stock_learner(folder):
    """Builds TF-Agents' `Learner`, with the trigger that exports three policies."""
    from tfa_ext import agents, environments

    import tensorflow as tf
    from tf_agents import train

    env = environments.load("Pendulum-P")
    agent = agents.RecurrentSacAgent(env.time_step_spec(), env.action_spec())
    counter = agent.train_step_counter
    rows = tf.nest.map_structure(
        lambda spec: tf.zeros([1, 512, *spec.shape], spec.dtype), agent.collect_data_spec
    )

    def build():
        trigger = train.triggers.PolicySavedModelTrigger(str(folder), agent, counter, 1000)
        dataset = tf.data.Dataset.from_tensors((rows, ())).repeat
        train.Learner(str(folder), counter, agent, dataset, triggers=[trigger])

    return {"start, s": _seconds(build)}


def commands(folder):
    """Each of the commands' forms, on the README's job. Most cannot beat the first line."""

    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")

    def seconds(*arguments):
        before = sum(os.times()[2:4])
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return {"s": sum(os.times()[2:4]) - before}

    def command(name, line):
        words = [word.format(folder) for word in line.split()]
        return seconds("-c", f"from tfa_ext.cli.{name} import run; run()", *words)

    job = "--agent=recurrent_dqn --env=MemoryChain-100 --noprevious_action_reward --root_dir={}/a"
    lines = {
        "tfa-train --help": ("train", "--help"),
        "tfa-train, 20,000 steps": ("train", f"{job} --steps=20000"),
        "resumed for 1,000 more": ("train", f"{job} --steps=21000"),
        "tfa-eval": ("evaluate", "{}/a"),
        "--episodes=1000": ("evaluate", "{}/a --episodes=1000"),
        "--against=random": ("evaluate", "{}/a --against=random"),
        "--trace": ("evaluate", "{}/a --trace"),
        "--memory": ("evaluate", "{}/a --memory"),
        "--record": ("evaluate", "{0}/a --record={0}/data --episodes=100"),
        "--logs": ("evaluate", "{0}/a --logs={0}/data"),
        "--export, ONNX": ("evaluate", "{0}/a --export={0}/a.onnx"),
        "--export, TFLite": ("evaluate", "{0}/a --export={0}/a.tflite"),
        "tfa-sweep, two short runs of dqn": (
            "sweep",
            "--agents=dqn --envs=CartPole-v1 --seeds=0,1 --steps=2000 --root_dir={}/sweep",
        ),
        "tfa-report": ("report", "{}/sweep"),
    }
    floor = {"importing TF-Agents": seconds("-c", "import tf_agents")}
    return floor | {label: command(*line) for label, line in lines.items()}


if __name__ == "__main__":
    name, *source = sys.argv[1:]
    sys.path[:0] = source
    from tfa_ext.cli import _common

    _common.import_tensorflow(threads=1)
    others = {"Learner": stock_learner, "commands": commands}
    measure = others.get(name) or functools.partial(of_a_run, CASES[name])
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch) / "run")))
