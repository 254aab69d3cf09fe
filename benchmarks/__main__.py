"""Measures tfa_ext beside its peers, and prints Markdown: python -m benchmarks"""

import functools
import json
import tempfile

from benchmarks._measure import in_process, machine, print_table
from benchmarks._workload import ROWS_HELD
from benchmarks.calls import CASES
from benchmarks.time_to_score import STORED, TASKS, race_table

from absl import app, flags

PARTS = [
    "time_to_score",
    "swap",
    "buffers",
    "capacity",
    "priorities",
    "memory",
    "pixels",
    "datasets",
    "cells",
    "cell_learning",
    "loops",
    "whole_loops",
    "environments",
    "start_up",
    "calls",
    "trials",
    "cache",
    "on_policy",
    "off_policy",
    "simulators",
    "actors",
    "overhead",
]
CHOSEN = flags.DEFINE_multi_enum("part", PARTS, PARTS, "What to measure. Repeatable.")
PEERS = flags.DEFINE_string("peer_python", "", "A Python that has flashbax and Stable-Baselines3.")
MEMORAX = flags.DEFINE_string("memorax_python", "", "A Python that has memorax.")
RELEASE = flags.DEFINE_string("release", "", "A folder with an earlier tfa_ext, to time too.")

CELLS = ("lstm", "lru", "min_gru", "hybrid", "ffm", "attention")
OURS = {
    "`TFUniformReplayBuffer`": "uniform",
    "`SequenceReplayBuffer`": "sequence",
    "`EpisodicReplayBuffer`": "episodic",
    "`StatefulEpisodicReplayBuffer`": "stateful",
}


def of_buffer(task: str, name: str, rows: int = ROWS_HELD) -> dict[str, float]:
    return in_process("buffers", task, name, str(rows))


def time_to_score() -> None:
    runs = [
        in_process("time_to_score", side, task, seed, python=python, threads=1)
        for task in TASKS
        for seed in "012"
        for side, python in (("ours", ""), ("zoo", PEERS.value))
    ]
    if all(runs):
        STORED.write_text("".join(f"{json.dumps(run)}\n" for run in runs))
    print("\n" + race_table([run for run in runs if run]))


def swap() -> None:
    for prefetch in ("0", "3"):
        rows = {}
        for kind in ("uniform", "episodic", "tutorial"):
            rows.update(in_process("swap", kind, prefetch))
        print_table(f"µs of processor time, prefetch {prefetch}", rows)


def buffers() -> None:
    rows = {label: of_buffer("speed", name) for label, name in OURS.items()}
    for name in ("stock_uniform", "stock_episodic", "reverb", "empty_loop"):
        rows[name.replace("_", " ")] = of_buffer("speed", name)
    rows["flashbax"] = in_process("peers", "flashbax", python=PEERS.value)
    rows["NumPy ring"] = in_process("peers", "numpy")
    for kind in ("add", "windows"):
        columns = dict.fromkeys(
            c for row in rows.values() for c in row if ("add" in c) == (kind == "add")
        )
        shown = {label: row for label, row in rows.items() if not row or columns.keys() & row}
        print_table("µs", shown, list(columns))


def capacity() -> None:
    rows = {name: of_buffer("scaling", name) for name in ("sequence", "episodic")}
    print_table("time at ten times the capacity, as a ratio", rows)


def priorities() -> None:
    print_table("µs at a million rows", {"in a graph": of_buffer("priorities", "", 10**6)})


def memory() -> None:
    rows = {
        name: of_buffer("footprint", name) | of_buffer("growth", name)
        for name in ("sequence", "episodic")
    }
    print_table("memory", rows)


def pixels() -> None:
    print_table("µs of processor time", in_process("pixels", "speed", threads=1))
    with tempfile.TemporaryDirectory() as folder:
        rows = {step: in_process("pixels", step, folder) for step in ("save", "resume")}
    print_table("100,000 rows of Pong", rows)


def datasets() -> None:
    rows = {}
    for episodes, length in ((1000, 100), (10_000, 100), (1000, 1000)):
        with tempfile.TemporaryDirectory() as folder:
            in_process("datasets", "write", folder, str(episodes), str(length))
            for kind in ("sequence", "episodic"):
                rows[f"{episodes:,} × {length:,}, {kind}"] = in_process("datasets", kind, folder)
    print_table("episodes × rows", rows)


def cells() -> None:
    print_table("steps x batch", in_process("cells", "speed", *CELLS, threads=1))
    rows = {name: in_process("cells", "growth", name, threads=1) for name in CELLS[1:]}
    print_table("µs for each step of a sequence", rows)
    rows = {
        name: in_process("cells", "peak", name, "8192") | in_process("cells", "peak", name, "32768")
        for name in CELLS[1:]
    }
    print_table("MB at the peak", rows)


def cell_learning() -> None:
    rows = {name: in_process("cells", "learning", name, threads=1) for name in CELLS}
    print_table("share of right answers", rows)


def loops() -> None:
    for threads in (1, 0):
        run = functools.partial(in_process, threads=threads)
        rows: dict[str, dict[str, float]] = {"stock loop": {}, "fused loop": {}}
        for task in ("dqn", "recurrent_dqn", "recurrent_sac"):
            rows["stock loop"].update(run("agents", "stock", task))
            rows["fused loop"].update(run("agents", "fused", task, "1"))
        rows["fused loop, 8 updates at once"] = run("agents", "fused", "dqn", "8")
        rows["Stable-Baselines3"] = run("peers", "stable_baselines3", python=PEERS.value)
        print_table(f"µs a step, {'one thread' if threads else 'all cores'}", rows)


def whole_loops() -> None:
    run, rows = functools.partial(in_process, threads=1), {}
    for loop in ("r2d2_lstm", "r2d2_lru", "ppo"):
        row = {
            env: run("whole_loops", loop, env)["speed"] for env in ("tf/CartPole-v1", "CartPole-v1")
        }
        if peer := run("memorax_loops", loop, python=MEMORAX.value):
            row.update(memorax=peer["speed"], ratio=row["tf/CartPole-v1"] / peer["speed"])
        rows[loop] = row
    print_table("steps a second on one core", rows)


def environments() -> None:
    run, sizes = functools.partial(in_process, threads=1), ("16", "64", "256", "1024", "4096")
    rows = {
        "ours": {size: run("whole_loops", "ppo", "tf/CartPole-v1", size) for size in sizes},
        "memorax": {
            size: run("memorax_loops", "ppo", size, python=MEMORAX.value) for size in sizes
        },
    }
    speeds = {
        side: {n: got["speed"] for n, got in row.items() if got} for side, row in rows.items()
    }
    print_table("PPO's steps a second, by environments", speeds)


def start_up() -> None:
    rows = {flag: in_process("start_up", flag) for flag in ("xla", "noxla")}
    print_table("seconds of the README's job", rows)


def calls() -> None:
    rows = {}
    for case in [*CASES, "Learner"]:
        rows[case] = in_process("calls", case, threads=1)
        if RELEASE.value and case in ("vectors", "float actions", "images", "Learner"):
            rows[f"{case}, earlier"] = in_process("calls", case, RELEASE.value, threads=1)
    print_table("processor time", rows)
    print_table("processor time", in_process("calls", "commands", threads=1))


def trials() -> None:
    print_table("left behind", {kind: in_process("trials", kind) for kind in ("run", "bare")})


def cache() -> None:
    rows = {task: in_process("cache", task) for task in ("MinAtar/Breakout-v1", "Janggi-v0")}
    print_table("one thread", rows)


def on_policy() -> None:
    rows = {
        f"{agent}, {task}, {side}": in_process("on_policy", side, agent, task, python=python)
        for agent in ("ppo", "trpo")
        for task in ("Hopper-v4", "HalfCheetah-v4", "Pendulum-v1")
        for side, python in (("ours", ""), ("Stable-Baselines3", PEERS.value))
    }
    print_table("one thread", rows)


def off_policy() -> None:
    rows = {
        f"{agent}, {side}": in_process(
            "off_policy", "speed", side, agent, "HalfCheetah-v4", python=python, threads=1
        )
        for agent in ("sac", "td3")
        for side, python in (("ours", ""), ("Stable-Baselines3", PEERS.value))
    }
    print_table("HalfCheetah, one thread", rows)


def simulators() -> None:
    for kind, counts in (("Sleepy", ["16"]), ("Busy", ["0", "2"])):
        rows = {"no agent": in_process("simulators", "none", kind, "stock", *{"0", *counts})}
        for agent in ("recurrent_dqn", "ppo"):
            rows[agent] = in_process("simulators", agent, kind, *counts, threads=1)
        print_table(f"steps a second of {kind}, by actors", rows)


def actors() -> None:
    tasks = {"recurrent_dqn": "CartPole-P", "sac": "Pendulum-v1"}
    rows = {agent: in_process("actors", "costs", agent, env) for agent, env in tasks.items()}
    print_table("µs of processor time for a window", rows)
    print_table("steps a second", {"10 ms a step": in_process("actors", "scaling")})


def overhead() -> None:
    print_table("a run", {"recurrent_dqn on CartPole-P": in_process("overhead")})
    tasks = {"dqn": "CartPole-v1", "recurrent_dqn": "CartPole-P", "ppo": "CartPole-v1"}
    tasks |= {"a2c": "CartPole-v1", "lambda_dqn": "CartPole-v1", "sac": "Pendulum-v1"}
    rows = {agent: in_process("overhead", agent, env) for agent, env in tasks.items()}
    print_table("of the training time", rows)


def main(_: list[str]) -> None:
    print(machine())
    for part in CHOSEN.value:
        globals()[part]()


if __name__ == "__main__":
    app.run(main)
