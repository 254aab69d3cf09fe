"""The recurrent presets' defaults that follow from other settings, and what they learn."""

import dataclasses
import itertools
import json

import gym
import numpy as np
import pytest

from tfa_ext import environments
from tfa_ext.training import Run, _config, presets

STEPS = itertools.count()
SEQUENCES = ("packed", "batch_size", "sequence_length", "burn_in", "stride")


def chosen(agent="recurrent_dqn", **given):
    return _config.choose(agent, "CartPole-P", given).settings


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (True, 1, 511, 0, 511)),
        ({"sequence_length": 20}, (False, 32, 20, 4, 16)),
        ({"sequence_length": 5}, (False, 32, 5, 4, 5)),
        ({"burn_in": 8}, (False, 32, 16, 8, 16)),
        ({"packed": False}, (False, 32, 16, 4, 16)),
        ({"packed": True, "sequence_length": 2000}, (True, 1, 2000, 0, 2000)),
        ({"batch_size": 2}, (True, 2, 255, 0, 255)),
        ({"batch_size": 32}, (True, 32, 127, 0, 127)),
        ({"buffer_size": 1000, "num_envs": 10}, (True, 1, 49, 0, 49)),
    ],
)
def test_sequences_follow_the_other_settings(given, expected):
    assert tuple(getattr(chosen(**given), name) for name in SEQUENCES) == expected


@pytest.mark.parametrize("agent", ["recurrent_dqn", "recurrent_sac"])
def test_targets_follow_the_other_settings(agent):
    plain = chosen(agent)
    assert plain.shorter_gammas and plain.lambda_ and plain.normalize_values
    assert chosen(agent, gamma=0.5).shorter_gammas == (0,)
    assert chosen(agent, n_step=3).lambda_ is None
    assert not chosen(agent, reward_scale=10).normalize_values
    assert chosen(agent, rnn_sizes=(32,)).cell == plain.cell
    assert chosen(agent, gamma=0.5, shorter_gammas=()).shorter_gammas == ()


def test_a_subclass_keeps_its_own_sequences():
    @dataclasses.dataclass(frozen=True)
    class Short(presets.RecurrentDqn):
        sequence_length: int = 40
        packed: bool = True

    assert (chosen(Short).sequence_length, chosen(Short).stride) == (40, 40)


class ManyActions(gym.Env):
    action_space, observation_space = gym.spaces.Discrete(11), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0

    def step(self, action):
        return 1, float(action), True, {}


@pytest.mark.parametrize(
    ("env", "given", "expected"),
    [
        (ManyActions, {}, (True, 1)),
        (ManyActions, {"dueling": False, "advantage_penalty": 0}, (False, 0)),
        (ManyActions, {"shorter_gammas": ()}, (False, 0)),
        ("CartPole-P", {}, (False, 0)),
    ],
)
def test_a_folder_stores_what_the_number_of_actions_decided(env, given, expected, tmp_path):
    for _ in ("new", "resumed"):
        with Run("recurrent_dqn", env, tmp_path, rnn_sizes=(), verbose=False, **given) as run:
            run.save()
            assert (run.agent._q_network._dueling, run.agent._advantage_penalty) == expected
        stored = json.loads((tmp_path / "config.json").read_text())["settings"]
        assert (stored["dueling"], stored["advantage_penalty"]) == expected


class Glitching(gym.Env):
    """A memory chain with tiny observations, and once a huge one and a huge reward."""

    def __init__(self):
        self.env = environments.load("MemoryChain-50").members[0]
        self.action_space = gym.spaces.Discrete(2)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed) * 1e-6

    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        glitch = 1e6 * (next(STEPS) == 3000)
        return seen * 1e-6 + glitch, reward + glitch, *rest


@pytest.mark.default_cell
def test_the_defaults_hold_a_tiny_cue_for_fifty_steps_despite_a_glitch():
    options = {"previous_action_reward": False, "seed": 100, "verbose": False}
    with Run("recurrent_dqn", Glitching, **options) as run:
        assert run.learn(15_000).evaluate(30).mean == 1
