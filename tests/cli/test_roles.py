"""Servers, learners and actors as real processes, and what happens when one of them dies."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.ports import free_port
from tfa_ext.training import Run
from tfa_ext.training._storage import checkpoints, records

pytest.importorskip("reverb")

SMALL = [
    *("--warmup_steps=100", "--eval_interval=200", "--buffer_size=2000", "--batch_size=16"),
    *("--hidden_sizes=16", "--learning_rate=0.01", "--updates_per_step=0.5", "--threads=1"),
    "--listen_on_network",
]


class Job:
    def __init__(self, log, *arguments):
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tfa_ext.cli.train", *arguments],
                cwd=Path(__file__).parents[2],
                stdout=file,
                stderr=file,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not (result := condition()):
            assert self.process.poll() is None or condition(), self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.05)
        return result

    def says(self, pattern):
        return self.wait_for(lambda: re.search(pattern, self.output))

    def end(self, number=None):
        if number:
            self.process.send_signal(number)
        return self.process.wait(timeout=120)


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start_job(*arguments):
        log = tmp_path / f"{len(jobs)}.log"
        jobs.append(Job(log, *SMALL, f"--root_dir={tmp_path}/run", *arguments))
        return jobs[-1]

    yield start_job
    for job in jobs:
        job.end(signal.SIGKILL)


def evaluations(tmp_path):
    return records.read_evaluations(tmp_path / "run")


@pytest.fixture
def roles(start):
    """Starts a server, and gives it and a function that starts any role of its run."""

    def serve(*flags):
        address = f"--address=127.0.0.1:{free_port()}"
        role = lambda name: start(*flags, f"--role={name}", address)  # noqa: E731
        server = role("server")
        server.says("Serving 0 ")
        return server, role

    return serve


def test_a_learner_learns_from_actors_that_come_and_go(roles, start, tmp_path):
    flags = "--agent=td3", "--env=tests.toy_envs:Aim", "--priority_exponent=0.6", "--steps=1e6"
    server, role = roles(*flags)
    job, actor = role("learner"), role("actor")
    job.wait_for(lambda: evaluations(tmp_path))
    assert "every network interface" in server.output
    actor.end(signal.SIGKILL)
    role("actor")
    seen = len(evaluations(tmp_path))
    job.wait_for(lambda: len(evaluations(tmp_path)) > seen + 3)
    job.wait_for(lambda: evaluations(tmp_path)[-1].return_mean > -0.3)

    assert job.end(signal.SIGINT) == 130
    assert "Traceback" not in job.output
    run = Run.load(tmp_path / "run", trust=True)
    assert run.evaluate(20).mean > -0.5
    # The rate limiter holds the ratio, give or take its slack and the reports on their way.
    assert run.agent.train_step_counter.numpy() == pytest.approx((run.steps - 100) / 2, abs=60)
    with pytest.raises(ValueError, match="--role"):
        run.learn(10**6)
    local = start(*flags)
    assert local.end() == 1 and "Resume it with --role" in local.output


def test_roles_survive_a_killed_learner_and_a_stopped_server(roles, tmp_path):
    task = "--agent=dqn", "--env=tests.toy_envs:Walk", "--steps=1e6", "--checkpoint_seconds=0"
    server, role = roles(*task)
    learner, actor = role("learner"), role("actor")
    learner.wait_for(lambda: checkpoints.newest_step(tmp_path / "run") >= 200)
    learner.end(signal.SIGKILL)

    learner = role("learner")
    resumed = int(learner.says(r"Resuming .* from step (\d+)")[1])
    learner.wait_for(lambda: any(row.step > resumed + 200 for row in evaluations(tmp_path)))
    steps = [row.step for row in evaluations(tmp_path)]
    assert steps == list(range(200, steps[-1] + 1, 200))

    assert server.end(signal.SIGTERM) == 143
    for client in (learner, actor):
        assert client.end() == 1
        assert client.output.splitlines()[-1].startswith("Error: No Reverb server answers")
    assert checkpoints.newest_step(tmp_path / "run") >= steps[-1]
    assert int(role("server").says(r"Serving (\d+) ")[1]) > 300


@pytest.mark.parametrize("sequences", ["--packed", "--sequence_length=0"])
def test_updates_follow_the_steps_however_long_episodes_are(roles, tmp_path, sequences):
    flags = "--agent=recurrent_dqn", "--env=tests.toy_envs:Walk", "--num_envs=2", "--rnn_sizes=8"
    flags += "--noxla", "--eval_interval=1000"
    _, role = roles(*flags, "--cell=lru", sequences, "--updates_per_step=0.1", "--steps=1000")
    job, _ = role("learner"), role("actor")
    assert job.end() == 0, job.output
    run = Run.load(tmp_path / "run", trust=True)
    # Still owed may be a part of one update, and those of the last two reports. Two environments
    # pass a report's 50 steps by at most one.
    owed = (run.steps - 100) / 10 - run.agent.train_step_counter.numpy()
    assert 0 <= owed < 1 + 2 * 51 / 10
