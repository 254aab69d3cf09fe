"""An episode that was cut is never scored as a whole one."""

import os
import signal

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tfa_ext.training import Run, StopAtReturn
from tfa_ext.training._storage import export, records

pytestmark = pytest.mark.filterwarnings("ignore:.*evaluation episodes had not ended")
IDLE = {"verbose": False, "xla": False, "eval_episodes": 2, "hidden_sizes": ()}


class Costly(gymnasium.Env):
    """Each step pays `reward`, whatever the action. It declares no time limit."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    length, reward = 20, -1.0

    def __init__(self, crashes=None):
        self.crashes = crashes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = 0
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.now += 1
        if self.now == 5 and self.crashes and os.listdir(self.crashes):
            os.remove(os.path.join(self.crashes, os.listdir(self.crashes)[0]))
            os.kill(os.getpid(), signal.SIGKILL)
        seen = self.np_random.random(1, np.float32)
        return seen, self.reward, self.now >= self.length, False, {}


@pytest.fixture
def no_exports(monkeypatch):
    monkeypatch.setattr(export, "export", lambda *_: None)


def best_step(run):
    return run._live.store._best_step


def test_a_score_that_the_default_cut_is_marked_and_stops_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(Costly, "length", 1200)
    with Run("dqn", Costly, tmp_path, eval_interval=700, **IDLE) as run:
        with pytest.warns(UserWarning, match="2 of 2 .* eval_max_steps=1000.* cannot stop a run"):
            run.learn(1400, StopAtReturn(-1100))
        rows = [(row.step, row.return_mean, row.cut_at) for row in run.evaluations]
        assert rows == [(700, -1000, 1000), (1400, -1200, 0)]
        assert tuple(records.read_evaluations(tmp_path)) == run.evaluations
    assert tf.saved_model.load(str(tmp_path / "best_policy")).get_train_step() == 1400


@pytest.mark.parametrize(
    ("episodes", "expected"),
    [
        # A cut episode's costs so far are no match for a whole one's, whichever comes first.
        ([(10, -5.0), (99, -1.0)], 1),
        ([(99, -1.0), (10, -5.0)], 2),
        # One that lasts, and earns all the while, beats one that fell early.
        ([(99, 1.0), (10, 1.0)], 1),
        # On a task with no end, all are cut at the same length.
        ([(99, -2.0), (99, -1.0), (99, -3.0)], 2),
    ],
)
def test_the_best_policy_owes_nothing_to_a_cut(episodes, expected, monkeypatch):
    with Run("dqn", Costly, eval_interval=1, eval_max_steps=20, **IDLE) as run:
        for step, (length, reward) in enumerate(episodes, 1):
            monkeypatch.setattr(Costly, "length", length)
            monkeypatch.setattr(Costly, "reward", reward)
            run.learn(step)
        assert best_step(run) == expected


def test_the_best_policy_is_scored_again_at_a_new_length(tmp_path, monkeypatch, no_exports):
    monkeypatch.setattr(Costly, "length", 99)
    Run("dqn", Costly, tmp_path, eval_interval=1, eval_max_steps=5, **IDLE).learn(1).close()
    with Run.load(tmp_path, Costly, eval_max_steps=10, verbose=False) as run:
        assert [row.return_mean for row in run.learn(2).evaluations] == [-5, -10]
        assert best_step(run) == 2
        result = run.evaluate(3)
    assert (result.cut, result.cut_at) == ((0, 1, 2), 10)
    assert str(result).endswith("with episodes cut at 10 steps")


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
@pytest.mark.filterwarnings("ignore:.*worker")
def test_an_episode_whose_worker_died_is_played_again(tmp_path, monkeypatch):
    monkeypatch.setattr("tfa_ext.training._rounds._TRIES", 2)
    options = {"actors": 1, "eval_env_options": {"crashes": str(tmp_path)}}
    with Run("dqn", Costly, **options, **IDLE) as run:
        for play, expected in [
            (lambda: run.evaluate(2).returns, (-20, -20)),
            (lambda: set(run.measure_memory(4).returns), {-20}),
        ]:
            (tmp_path / "once").touch()
            assert play() == expected and not os.listdir(tmp_path)
        for name in "ab":
            (tmp_path / name).touch()
        with pytest.raises(RuntimeError, match="A worker died in each of 2 tries"):
            run.evaluate(2)
