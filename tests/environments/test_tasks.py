"""The `Task` that an environment brings, however it is named."""

import functools
import subprocess
import sys

import gin
import gymnasium
import numpy as np
import psutil
import pytest
from tf_agents.environments import suite_gym  # noqa: F401  (registers stock's selectors)

from tfa_ext import environments
from tfa_ext.environments import Task
from tfa_ext.environments._registry import describe, file_options
from tfa_ext.environments.janggi import JanggiEnv
from tfa_ext.environments.portfolio import PortfolioEnv
from tfa_ext.training import Run


class Costly(PortfolioEnv):
    def __init__(self, **options):
        super().__init__(cost=0.01, **options)


@pytest.mark.parametrize(
    "env",
    [
        "Portfolio-v0",
        "tfa_ext.environments.portfolio:PortfolioEnv",
        PortfolioEnv,
        Costly,
        functools.partial(Costly, window=3),
        functools.partial(PortfolioEnv, period="train"),
    ],
)
def test_a_task_comes_with_every_way_to_give_its_environment(env):
    task = describe(env)
    assert task.held_out == {"period": "test"}
    assert task.settings["trpo"]["gamma"] == 0.8
    assert list(task.files) == ["prices"]


def test_a_function_may_carry_a_task_and_another_kind_of_task_is_ignored():
    def make(year=2020):
        pass

    assert describe(make) == describe("CartPole-v1") == Task()
    make.task = "reach"
    assert describe(make) == Task()
    make.task = Task(held_out={"year": 2024})
    assert describe(make) == describe(functools.partial(make)) == make.task


def test_a_task_does_not_overrule_a_partial():
    task = describe(functools.partial(JanggiEnv, material_reward=0.5))
    assert task.settings["lambda_dqn"]["env_options"] == {}
    assert describe(JanggiEnv).settings["lambda_dqn"]["env_options"] == {"material_reward": 0.1}


class Fixed(PortfolioEnv):
    def __init__(self, window=3):
        super().__init__(window=window)


@pytest.mark.parametrize(
    "env", [Fixed, functools.partial(Fixed, 2), functools.partial(PortfolioEnv, None, "train")]
)
def test_an_environment_that_cannot_be_held_out_is_refused(env):
    run = Run("a2c", env, num_envs=1, eval_episodes=1)
    for start in (run.evaluate, lambda: run.learn(1)):
        with pytest.raises(ValueError, match="evaluated on the data that it trains on.*period"):
            start()


def test_settings_without_an_agents_name_are_refused():
    with pytest.raises(TypeError, match="for each agent"):
        Task(settings={"gamma": 0.9})
    with pytest.raises(TypeError, match="held_out must be a dict"):
        Task(held_out="test")


def test_the_flags_of_files_name_their_task():
    assert file_options()["prices"][0] == "Portfolio-v0"


def test_names_are_described_without_tensorflow_or_gym():
    code = (
        "import sys; from tfa_ext.environments import _registry\n"
        "for name in [*_registry.BUILT_IN, 'CartPole-v1']: _registry.describe(name)\n"
        "print({'tensorflow', 'gym', 'gymnasium', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_batch_that_memory_cannot_hold_is_refused_after_a_few_members():
    built = []

    class Heavy(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def __init__(self):
            built.append(np.ones(2**23, np.uint8))

    with pytest.raises(ValueError, match="num_envs must be at most 1,048,576"):
        environments.load(Heavy, 10**9)
    assert not built
    with pytest.raises(ValueError, match="would take .* Lower num_envs"):
        environments.load(Heavy, min(psutil.virtual_memory().total // 2**19, 2**20))
    assert len(built) < 200


def test_gin_configures_the_environments_and_keeps_stocks_short_names():
    classes = [environments.GymnasiumWrapper, environments.PreviousActionRewardWrapper]
    for kind in [*classes, JanggiEnv, PortfolioEnv]:
        assert gin.get_configurable(kind.__name__)
    try:
        gin.parse_config(["PortfolioEnv.window = 2", "suite_gym.load.discount = 0.5"])
        assert environments.load("Portfolio-v0").observation_spec()["returns"].shape == (2, 3)
    finally:
        gin.clear_config()
