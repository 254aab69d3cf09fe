"""Runs on environments that are slow, or that never end."""

import functools

import numpy as np
import pytest

from tests.simulators import Counter
from tfa_ext.training import Callback, Run, _config, _monitor

SMALL = {"num_envs": 4, "hidden_sizes": (8,), "eval_episodes": 2, "verbose": False}
DQN = {**SMALL, "warmup_steps": 50, "learning_rate": 0.02, "updates_per_step": 0.25}


def weights(run):
    return [variable.numpy() for variable in run.policy.variables()]


@pytest.mark.parametrize("xla", [pytest.param(True, marks=pytest.mark.quick), False])
def test_a_replay_agent_learns_beside_workers_whatever_their_number(xla):
    results = []
    for actors, stops in ((1, [600]), (2, [130, 600])):
        with Run("dqn", Counter, actors=actors, xla=xla, gamma=0.5, **DQN) as run:
            for stop in stops:
                run.learn(stop)
            assert run.evaluations[-1].return_mean == 6
            assert int(run.agent.train_step_counter) == pytest.approx((600 - 50) / 4, abs=2)
            results.append(weights(run))
    np.testing.assert_equal(*results)


def test_an_on_policy_run_is_the_same_with_workers_and_resumes_without(tmp_path):
    settings = {**SMALL, "rollout_length": 16, "xla": False}
    with Run("a2c", Counter, tmp_path, actors=2, **settings) as run:
        shared = weights(run.learn(200))
    with Run("a2c", Counter, **settings) as run:
        np.testing.assert_equal(weights(run.learn(200)), shared)
    with Run.load(tmp_path, Counter, actors=0) as run:
        np.testing.assert_equal(weights(run), shared)


def test_slow_environments_bring_one_word_of_advice(capsys, monkeypatch):
    monkeypatch.setattr(_monitor, "_SECONDS_BEFORE_ADVICE", 0)
    slow = functools.partial(Counter, seconds=0.01)
    Run("dqn", slow, xla=False, **{**SMALL, "verbose": True}).learn(300)
    assert capsys.readouterr().err.count("--actors=N") == 1


def test_a_task_without_ends_reports_its_reward_and_is_evaluated_briefly():
    class Rewards(Callback):
        def on_progress(self, run, metrics):
            rewards.append(metrics["reward"])

    rewards = []
    endless = functools.partial(Counter, length=0)
    with Run("dqn", endless, xla=False, gamma=0.5, epsilon_steps=100, **DQN) as run:
        with pytest.warns(UserWarning, match=r"eval_max_steps=1000\b"):
            run.learn(800, Rewards())
        assert run.evaluations[-1].return_mean == 1000
    assert rewards[0] < 0.8 < rewards[-1] <= 1


def test_a_long_episode_is_evaluated_whole_once_one_has_ended():
    long = functools.partial(Counter, length=1100)
    with Run("dqn", long, xla=False, gamma=0.5, **{**DQN, "num_envs": 1}) as run:
        assert run.learn(1200).evaluations[-1].return_mean == 1099


def test_an_environment_that_is_already_built_is_refused():
    with pytest.raises(TypeError, match="evaluation needs one of its own"):
        Run("dqn", Counter())


def test_there_are_as_many_environments_as_actors_unless_their_number_is_given():
    assert _config.choose("dqn", Counter, {"actors": 3}).settings.num_envs == 3
    assert _config.choose("recurrent_dqn", Counter, {"actors": 3}).settings.num_envs == 16
    with pytest.raises(ValueError, match="from 0 to num_envs=2"):
        Run("dqn", Counter, actors=3, num_envs=2)
