"""The recurrent presets' defaults that follow from other settings, and what they learn."""

import dataclasses
import itertools
import json

import gym
import numpy as np
import pytest

from tests import rows as R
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
    def chosen(agent, **given):
        settings = _config.choose(agent, "CartPole-P", given).settings
        return settings._for_task(R.SPEC.action, None)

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


@pytest.mark.parametrize(
    ("env", "expected"), [("CartPole-P", [[0, 0.8], 0.1]), ("Pendulum-P", [[], 0])]
)
def test_a_folder_stores_what_the_kind_of_action_decided(env, expected, tmp_path):
    with Run("recurrent_sac", env, tmp_path, rnn_sizes=(), verbose=False) as run:
        run.save()
    stored = json.loads((tmp_path / "config.json").read_text())["settings"]
    assert [stored["shorter_gammas"], stored["minimum_alpha"]] == expected


@pytest.mark.parametrize(("limit", "reach"), [(None, 512), (20, 512), (2000, 2001), (10**6, 4224)])
def test_the_tape_reaches_as_far_as_the_time_limit(limit, reach):
    assert chosen()._for_task(R.SPEC.action, limit).reach == reach
    assert chosen(reach=9)._for_task(R.SPEC.action, limit).reach == 9
    assert chosen(cell="lru")._for_task(R.SPEC.action, limit).reach is None


def test_a_time_limit_within_one_doubling_needs_no_growing_sequence():
    with Run("recurrent_dqn", "CartPole-P", max_episode_steps=1000, rnn_sizes=()) as run:
        parts = run._live.components.parts
        assert (parts.loop_options.num_steps, parts.longest_sample) == (1024, None)


def test_more_environments_do_not_shorten_the_sequences():
    many = chosen(num_envs=256)
    assert (many.sequence_length, many.longest_sequence) == (511, chosen().longest_sequence)


class Lottery(gym.Env):
    """A coin pays 1 for sure, and a ticket 2,000 once in 500 times."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0

    def step(self, action):
        self.steps += 1
        return 1, 2000.0 * (self.np_random.random() < 0.002) if action else 1.0, self.steps > 9, {}


def test_a_rare_prize_is_taken():
    def tickets(run):
        """In one episode. Its first step alone may never have met a prize."""
        action, state = run.predict(0)
        taken = [action]
        for _ in range(9):
            action, state = run.predict(1, state, 1.0 - action)
            taken.append(action)
        return sum(taken)

    # A few dozen prizes leave the value noisy, so one look or one run would be a matter of luck.
    looks = []
    for seed in (100, 101):
        with Run("recurrent_dqn", Lottery, seed=seed, rnn_sizes=(), verbose=False) as run:
            looks += [tickets(run.learn(steps)) for steps in range(20_000, 80_001, 10_000)]
    assert sum(looks) >= 0.8 * 10 * len(looks)


def test_exploration_finds_one_sequence_of_actions_among_sixteen_thousand():
    def finds_it(seed):
        with Run("recurrent_dqn", "DeepSea-14", seed=seed, rnn_sizes=(), verbose=False) as run:
            return run.learn(40_000).evaluate(1).mean > 0.9

    # Half of all runs find it this soon, and rounding decides which. Without novelty none does.
    assert any(map(finds_it, range(100, 107)))


def test_one_choice_is_learned_through_noisy_rewards_and_inputs():
    with Run("recurrent_dqn", "Umbrella-10", seed=100, cell="lru", verbose=False) as run:
        assert run.learn(50_000).evaluate(200).success_rate > 0.85


class Glitching(gym.Env):
    """A memory chain with tiny observations, and once a huge one."""

    def __init__(self):
        self.env = environments.load("MemoryChain-50").members[0]
        self.action_space = gym.spaces.Discrete(2)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed) * 1e-6

    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        glitch = 1e6 * (next(STEPS) == 3000)
        return seen * 1e-6 + glitch, reward, *rest


@pytest.mark.default_cell
def test_the_defaults_hold_a_tiny_cue_for_fifty_steps_despite_a_glitch():
    options = {"previous_action_reward": False, "seed": 100, "verbose": False}
    with Run("recurrent_dqn", Glitching, **options) as run:
        assert run.learn(15_000).evaluate(30).mean == 1


@pytest.mark.parametrize(
    ("cell", "env", "steps", "options"),
    [
        ("delta", "LookUp-8", 20_000, {}),
        ("clock", "tests.toy_envs:Backwards", 12_000, {"previous_action_reward": False}),
        ("tape", "tests.toy_envs:Backwards", 6_000, {"previous_action_reward": False}),
        ("tally", "tests.toy_envs:Majority", 12_000, {"previous_action_reward": False}),
    ],
)
def test_each_part_of_the_default_cell_learns_its_kind_of_task(cell, env, steps, options):
    with Run("recurrent_dqn", env, cell=cell, seed=100, verbose=False, **options) as run:
        assert run.learn(steps).evaluate(50).mean > 0.9
