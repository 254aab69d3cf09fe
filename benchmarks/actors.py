"""What Reverb costs, and how collection grows with actors. Prints one JSON line.

The server and the actors are real `tfa-train` processes, with no learner and no rate limit.
"""

import contextlib
import importlib.util
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from tfa_ext import replay_buffers
from tfa_ext.cli import _setting_flags
from tfa_ext.training import _config
from tfa_ext.training._components import RunComponents
from tfa_ext.training._distributed import tables

import numpy as np
import psutil
import tensorflow as tf

SECONDS = 10
Start = Callable[[str], subprocess.Popen[bytes]]


@contextlib.contextmanager
def serving(
    agent: str, **values: Any
) -> Iterator[tuple[RunComponents, str, psutil.Process, Start]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        values.update(warmup_steps=1, checkpoint_seconds=1e6)
        if agent == "recurrent_dqn":
            # Short windows, so that the cost of an item shows, and not that of its bytes.
            values.update(cell="lstm", packed=False)
        flags = {"agent": agent, "root_dir": folder, "address": f"127.0.0.1:{port}", **values}
        flags.update(samples_per_insert=0, threads=1, steps=10**9, listen_on_network=True)

        def start(role: str) -> subprocess.Popen[bytes]:
            arguments = [_setting_flags.as_flag(*flag) for flag in {**flags, "role": role}.items()]
            process = subprocess.Popen([sys.executable, "-m", "tfa_ext.cli.train", *arguments])
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        server = start("server")
        components = RunComponents(_config.choose(agent, values["env"], values, has_server=True))
        while server.poll() is None and not psutil.Process(server.pid).net_connections():
            time.sleep(0.1)
        yield components, flags["address"], psutil.Process(server.pid), start


def scaling() -> dict[str, float]:
    task = {"env": "benchmarks._sleepy:Sleepy", "num_envs": 1}
    with serving("recurrent_dqn", **task) as (components, address, _, start):
        tables.Weights(components, address).push()
        reports, actors, rates = tables.Reports(address), [], {}
        for count in (1, 8):
            actors += [start("actor") for _ in range(count - len(actors))]
            watched = [psutil.Process(actor.pid) for actor in actors]
            while not reports.take().steps or any(map(is_starting, watched)):
                time.sleep(1)
            time.sleep(SECONDS)
            reports.take()
            started = time.perf_counter()
            time.sleep(SECONDS)
            rates[count] = reports.take().steps / (time.perf_counter() - started)
    return {"1 actor": rates[1], "8 actors": rates[8], "ratio": rates[8] / rates[1]}


def is_starting(actor: psutil.Process) -> bool:
    return not any(link.raddr for link in actor.net_connections())


def costs(agent: str, env: str) -> dict[str, float]:
    """µs of processor time for each window."""
    with serving(agent, env=env) as (components, address, server, _):
        spec, (length, stride) = components.parts.agent.collect_data_spec, tables.window(components)
        buffer = replay_buffers.ReverbReplayBuffer(
            spec, tables.EXPERIENCE, length, address, stride=stride
        )
        rng, size = np.random.default_rng(0), components.settings.batch_size
        row = tf.nest.map_structure(
            lambda leaf: rng.random((8, *leaf.shape)).astype(leaf.dtype.as_numpy_dtype), spec
        )._replace(step_type=np.ones(8, np.int32))

        def insert() -> int:
            before = int(buffer.num_frames())
            for _ in range(250 * stride):
                buffer.add_batch(row)
            return int(buffer.num_frames()) - before

        def sample() -> int:
            return sum(len(buffer.sample(size)[1].ids) for _ in range(8000 // size))

        figures = {}
        for name, action in (("insert", insert), ("sample", sample)):
            action()
            sides = {"client": psutil.Process(), "server": server}
            before = {side: sum(process.cpu_times()[:2]) for side, process in sides.items()}
            count = action()
            for side, process in sides.items():
                seconds = sum(process.cpu_times()[:2]) - before[side]
                figures[f"{name}, {side}"] = 1e6 * seconds / count
    return figures


if __name__ == "__main__":
    task, *arguments = sys.argv[1:]
    measure: Any = {"scaling": scaling, "costs": costs}[task]
    print(json.dumps(measure(*arguments) if importlib.util.find_spec("reverb") else {}))
