"""Callbacks, stopping, closing, and two runs in one process."""

import gc
import json
import subprocess
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf

from tests.commands import ROOT
from tests.own_parts import Diary, Plain
from tests.toy_envs import Walk
from tfa_ext.training import Callback, Run, StopAtReturn

SMALL = {"warmup_steps": 50, "eval_interval": 100, "buffer_size": 1000, "verbose": False}
SMALL["xla"] = False


def config(folder):
    return json.loads((folder / "config.json").read_text())


def test_callbacks_see_everything_stop_the_run_and_lose_no_training(tmp_path):
    class Failing(Callback):
        def on_evaluation(self, run, evaluation):
            with pytest.raises(RuntimeError, match="while the run learns"):
                run.learn(5)
            raise KeyError("the tracker is down")

    run, diary = Run("dqn", Walk, tmp_path, **SMALL), Diary()
    run.learn(200, [diary])
    assert diary.events == ["start", 100, 200, "end"]
    assert diary.metrics.keys() == {
        *("return", "episode_length", "loss", "steps_per_second", "epsilon", "learning_rate"),
        *("reward", "buffer_fill", "q_mean", "td_error", "gradient_norm"),
    }
    assert diary.metrics["buffer_fill"] == int(run.buffer.num_frames()) / 1000
    assert diary.metrics["learning_rate"] == pytest.approx(1e-3 * 0.5 ** (200 / 15_000))

    diary = Diary()
    with pytest.raises(KeyError, match="tracker"):
        run.learn(900, [diary, Failing()])
    assert diary.events == ["start", 300, "end"]
    assert Run.load(tmp_path, Walk).evaluations == run.evaluations
    assert (config(tmp_path)["finished"], config(tmp_path)["stopped_early"]) == (False, False)

    assert run.learn(900, StopAtReturn(-1)).steps == 300

    class Stopping(Callback):
        def on_progress(self, run, metrics):
            run.save()
            assert config(tmp_path)["steps"] == 900
            run.stop()

    assert 300 < run.learn(900, [Stopping()]).steps < 400
    assert Run.load(tmp_path, Walk).steps == run.steps
    assert config(tmp_path)["stopped_early"]
    Run.load(tmp_path, Walk).save()
    assert (config(tmp_path)["steps"], config(tmp_path)["finished"]) == (900, False)
    with pytest.raises(ValueError, match="instances of training.Callback"):
        run.learn(900, [Stopping])


class Noisy(Walk):
    """Draws from NumPy's global generator, as many environments do."""

    closed = 0

    def step(self, action):
        position, reward, *rest = super().step(action)
        return position, reward + np.random.normal(), *rest

    def close(self):
        Noisy.closed += 1


def test_a_second_run_changes_nothing_in_the_first_nor_the_first_in_the_second():
    def make():
        return Run(Plain, Noisy, verbose=False, eval_episodes=1)

    def rows(run):
        stored = run.buffer.gather_all()
        return stored.action.numpy(), stored.reward.numpy(), run.policy.variables()[-1].numpy()

    with make() as alone:
        expected = rows(alone.learn(80).learn(160))
    first = make().learn(80)
    second = make().learn(80)
    second.evaluate(1)
    tf.random.set_seed(0)
    np.testing.assert_equal(rows(first.learn(160)), expected)
    np.testing.assert_equal(rows(second.learn(160)), expected)


@pytest.mark.parametrize("agent", ["dqn", "recurrent_dqn", "sac"])
def test_a_closed_or_dropped_run_is_freed(agent, tmp_path):
    sizes = {"eval_episodes": 1, "num_envs": 2, "buffer_size": 4000, "warmup_steps": 10}
    run = Run(
        agent,
        "Pendulum-v1" if agent == "sac" else Noisy,
        tmp_path,
        hidden_sizes=(4,),
        verbose=False,
        **sizes,
    ).learn(60)
    largest = max(run.buffer.variables(), key=lambda variable: variable.numpy().size)
    held = [weakref.ref(part) for part in (run.buffer, run.agent, largest.handle)]
    closed_before = Noisy.closed
    del largest
    if agent == "dqn":
        with run:
            pass
        run.close()
        assert (Noisy.closed - closed_before, run.steps) == (3, run.evaluations[-1].step)
        with pytest.raises(RuntimeError, match="closed"):
            run.predict([0, 0])
    else:
        del run
        gc.collect()
    assert [part() for part in held] == [None] * 3


HANGS = """
import os, signal, sys, time
from tfa_ext.training import Run
from tests.toy_envs import Walk

class Hung(Walk):
    def step(self, action):
        if self.fault is None:
            for _ in range(2):
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.5)
            time.sleep(1000)
        return super().step(action)

signal.signal(signal.SIGINT, signal.default_int_handler)
sound = iter([sys.argv[1] == "evaluation", False])
make = lambda: Hung(fault="none" if next(sound) else None)
Run("dqn", make, verbose=False, xla=False, eval_episodes=1).learn(5)
"""


@pytest.mark.parametrize("where", ["training", "evaluation"])
def test_a_second_ctrl_c_ends_a_process_whose_environment_hangs(where):
    command = [sys.executable, "-c", HANGS, where]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert result.stderr.rstrip().endswith("KeyboardInterrupt"), result.stderr
