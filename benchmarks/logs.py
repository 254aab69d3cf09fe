"""Learns and estimates from logs where the truth is known: python -m benchmarks.logs

It stores each task and seed in `results/logs`, skips those that are there, and prints the tables
of docs/logs.md.
"""

import argparse
import functools
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import logs_tasks as tasks
from benchmarks._measure import machine
from benchmarks.tables import markdown

import numpy as np
import pandas as pd

RESULTS = Path(__file__).parent / "results" / "logs"
EPISODES = 1000
# A policy is clearly better if it gains this many deviations of the logged episodes' returns.
CLEARLY = 0.25


def truths(task):
    def played(rule, noise=0.0):
        return tasks.mean_return(tasks.play(task, rule, task.played, tasks.TRUTH_SEED, noise))

    rules = [played(rule) for rule in task.others]
    return {"logged": played(task.logged, task.noise), "rule": played(task.logged), "rules": rules}


def _run(task, table, seed, **settings):
    from tfa_ext.training import Run

    return Run(logs=table, columns=tasks.columns(task, table), seed=seed, verbose=False, **settings)


def ours(task, table, seed):
    """Six other rules, the logged one without noise, and `best_policy` are estimated."""
    started = time.process_time()
    with _run(task, table, seed) as run:
        run.learn(run.settings.default_steps)
        found = {"seconds": time.process_time() - started}
        found["final"] = tasks.true_return(task, run.predict)
        judge, rules = run._live.judge, [*task.others, task.logged]
        actions = (tasks.would_do(rule, judge.reporting.part.rows) for rule in rules)
        with run._live.store._best.in_use():
            found["learned"] = tasks.true_return(task, run.predict)
            estimates = [*map(judge.reporting.estimate, actions), judge.estimate(0)]
    found["deviation"] = table.groupby("episode").reward.sum().std()
    return {**found, "estimates": [each._asdict() for each in estimates], "machine": machine()}


def cloned(task, table, seed):
    with _run(task, table, seed, inverse_temperature=0) as run:
        # Its last weights are scored, so it needs none of the estimates that `learn` makes.
        run._live.loop.run(run.settings.default_steps)
        return {"learned": tasks.true_return(task, run.predict)}


def d3rlpy(task, table, seed, python):
    """It learns in a process of its own, which then answers observations with actions."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "logs.csv"), index=False)
        script = Path(__file__).with_name("logs_d3rlpy.py")
        command = [python, script, path, str(seed), json.dumps(task.bounds)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen(command, cwd=folder, **pipes) as peer:
            found = json.loads(peer.stdout.readline())

            def act(seen, state, rewards):
                print(json.dumps(seen.tolist()), file=peer.stdin)
                return json.loads(peer.stdout.readline()), None

            return {**found, "learned": tasks.true_return(task, act)}


def stored(name, measure, *arguments):
    if not (path := RESULTS / f"{name}.json").exists():
        RESULTS.mkdir(exist_ok=True)
        path.write_text(json.dumps(measure(*arguments), indent=1) + "\n")


def _runs(name, kind):
    return [json.loads(path.read_text()) for path in sorted(RESULTS.glob(f"{name}-{kind}-?.json"))]


def tables():
    learning, judging, beside = [], [], []
    for name, task in tasks.TASKS.items():
        truth = json.loads((RESULTS / f"{name}-truth.json").read_text())
        runs, peers = _runs(name, "ours"), _runs(name, "d3rlpy")

        def each(values, digits=task.digits):
            return ", ".join(f"{value:.{digits}f}" for value in values)

        def column(key, runs=runs, **options):
            return each((run[key] for run in runs), **options)

        known = each([truth["logged"]]), each([truth["rule"]])
        learning.append(
            [
                task.env,
                *known,
                column("learned", _runs(name, "cloned")),
                column("final"),
                column("learned"),
            ]
        )

        ranks, frames = [], []
        for run in runs:
            frame = pd.DataFrame(run["estimates"])
            frame["truth"] = [*truth["rules"], truth["rule"], run["learned"]]
            frame["gain"] = (frame.truth - truth["logged"]) / run["deviation"]
            ranks.append(np.corrcoef(frame.estimate.rank(), frame.truth.rank())[0, 1])
            frames.append(frame)
        every = pd.concat(frames)
        is_better = every.verdict == "better"
        holds = (every.low <= every.truth) & (every.truth <= every.high)
        shares = (
            *(
                is_better[where]
                for where in (every.gain < 0, every.gain >= CLEARLY, every.gain > 0)
            ),
            every.covered,
            holds[every.covered],
        )
        judging.append([task.env, each(ranks, 2), *(f"{s.sum()} of {len(s)}" for s in shares)])

        estimated = each(run["estimates"][-1]["estimate"] for run in runs)
        beside.append([task.env, "ours", column("learned"), estimated, column("seconds", digits=0)])
        found = column("learned", peers), column("estimate", peers)
        beside.append(["", "d3rlpy", *found, column("seconds", peers, digits=0)])
    verdicts = (f'"better", of {kind}' for kind in ("worse", "clearly better", "any better"))
    return [
        markdown(
            ["task", "logged", "without noise", "cloned", "`policy`", "`best_policy`"], learning
        ),
        markdown(["task", "rank correlation", *verdicts, "covered", "interval holds"], judging),
        markdown(["task", "library", "true return", "estimate", "seconds"], beside),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(tasks.TASKS), choices=tasks.TASKS)
    parser.add_argument("--seeds", nargs="+", default=[0, 1, 2], type=int)
    parser.add_argument("--learners", nargs="*", default=["ours", "cloned"], help="Also d3rlpy.")
    parser.add_argument("--d3rlpy_python", default=sys.executable, help="One that has d3rlpy.")
    flags = parser.parse_args()
    peer = functools.partial(d3rlpy, python=flags.d3rlpy_python)
    learners = {"ours": ours, "cloned": cloned, "d3rlpy": peer}

    def on_logs(learn, task, seed):
        return learn(task, tasks.play(task, task.logged, EPISODES, seed, task.noise), seed)

    for seed, name, learner in itertools.product(flags.seeds, flags.tasks, flags.learners):
        stored(f"{name}-truth", truths, tasks.TASKS[name])
        stored(f"{name}-{learner}-{seed}", on_logs, learners[learner], tasks.TASKS[name], seed)
    if all(_runs(name, "ours") for name in tasks.TASKS):
        print("\n\n".join(tables()))


if __name__ == "__main__":
    from tfa_ext.cli import _common

    _common.import_tensorflow(1, env_may_call_it=False)
    main()
