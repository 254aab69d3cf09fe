"""Runs on tasks with any action space, and with masks from anywhere."""

import itertools
import math

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tfa_ext import environments
from tfa_ext.training import Run, _config
from tfa_ext.training._evaluation import playback
from tfa_ext.training._reading import adapter

PARTS = spaces.MultiDiscrete([3, 5, 4, 6], start=[1, -2, 0, 0])
VALVE = spaces.Box(np.array([-0.1, 0.5]), np.array([0.1, 0.5]), dtype=np.float64)
MIXED = spaces.Dict(gear=spaces.Discrete(3, start=1), push=VALVE, lamps=spaces.MultiBinary(2))
OFF_POLICY = {"warmup_steps": 64, "hidden_sizes": (32,), "xla": False, "num_envs": 8}
RECURRENT = {**OFF_POLICY, "rnn_sizes": (), "sequence_length": 2, "batch_size": 64, "burn_in": 0}
ON_POLICY = {"num_envs": 16, "rollout_length": 8, "hidden_sizes": (), "xla": False}
SETTINGS = {
    "dqn": {**OFF_POLICY, "learning_rate": 0.01, "updates_per_step": 0.25},
    "lambda_dqn": {"warmup_steps": 64, "learning_rate": 0.01, "refresh_period": 200},
    "pqn": {**ON_POLICY, "hidden_sizes": (32,), "learning_rate": 0.01, "epsilon_steps": 1000},
    "recurrent_sac": {**RECURRENT, "learning_rate": 0.01, "updates_per_step": 0.125},
    "ppo": {**ON_POLICY, "learning_rate": 0.03, "entropy_regularization": 0.01},
    "trpo": {**ON_POLICY, "max_kl": 0.2},
}


class Dials(gymnasium.Env):
    """Pays for each dial that is set high, and forbids one value of each."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = PARTS

    def look(self):
        self.legal = tuple(np.int8(self.np_random.permutation(n) > 0) for n in PARTS.nvec)
        return np.float32([0]), {"action_mask": self.legal}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.look()

    def step(self, action):
        assert PARTS.contains(action)
        chosen = action - PARTS.start
        assert all(legal[value] for legal, value in zip(self.legal, chosen))
        return np.float32([0]), float(chosen.sum() - 7), True, False, {}


class Mixer(gymnasium.Env):
    task = environments.Task(has_mask=True)
    observation_space = spaces.Dict(x=spaces.Box(-1, 1, (1,)), mask=spaces.Box(0, 1, (7,)))
    action_space = MIXED

    def reset(self, seed=None, options=None):
        return {"x": np.float32([0]), "mask": np.float32([1, 1, 0, 1, 1, 1, 0])}, {}

    def step(self, action):
        assert MIXED.contains(action) and action["gear"] < 3 and not action["lamps"][1]
        reward = action["gear"] + action["lamps"][0] + 10 * action["push"][0]
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize("agent", SETTINGS)
def test_a_head_for_each_integer_learns_within_a_mask_from_info(agent):
    with Run(agent, Dials, verbose=False, eval_episodes=16, **SETTINGS[agent]) as run:
        assert run.agent.action_spec.shape == [4]
        # A random legal action scores 0, and the best 6.05 on average.
        assert run.learn(1500).evaluations[-1].return_mean > 4.5


def test_mixed_actions_are_learned_and_exported_inside_their_space(tmp_path):
    settings = {**SETTINGS["ppo"], "previous_action_reward": True}
    run = Run("ppo", Mixer, tmp_path, verbose=False, **settings).learn(1500)
    action, _ = run.predict(Mixer().reset()[0])
    assert MIXED.contains(action) and action["push"][0] == pytest.approx(0.1)
    exported = playback.Playback(tmp_path / "policy", Mixer, {}).evaluate(2, 0)
    assert exported.mean == pytest.approx(4)


def test_a_mask_from_info_is_a_field_for_predict_and_exports(tmp_path):
    run = Run("dqn", Dials, tmp_path, verbose=False, most_joint_actions=360, **OFF_POLICY)
    assert run.agent.action_spec.maximum == 359
    only = np.concatenate([np.arange(n) == 2 for n in PARTS.nvec])
    action, _ = run.predict({"observation": [0], "action_mask": only})
    assert action.tolist() == [3, 0, 2, 2]
    run.save()
    exported = playback.Playback(tmp_path / "policy", Dials, {}).evaluate(8, 3)
    assert exported.returns == run.evaluate(8, 3).returns


def task(observation_space, action_space):
    env = gymnasium.Env()
    env.observation_space, env.action_space = observation_space, action_space
    env.reset = lambda seed=None: (observation_space.sample(), {})
    return env


def reading(observation_space, action_space, agent="dqn", **settings):
    env = environments.load(lambda: task(observation_space, action_space))
    return adapter.TaskAdapter(env, _config.BUILT_IN[agent](**settings), recodes_actions=True)


@pytest.mark.parametrize("most_joint", [1, 10_000])
@pytest.mark.parametrize(
    "space",
    [
        PARTS,
        MIXED,
        VALVE,
        spaces.Discrete(3, start=-1),
        spaces.MultiBinary((2, 3)),
        spaces.Box(0, 1, (2,), bool),
        spaces.Box(-2, 3, (1,), np.int8),
        spaces.Tuple([spaces.Box(-1, 1, ()), spaces.Box(2, 5, (2, 2), np.float16)]),
        spaces.Tuple([spaces.Discrete(2), spaces.Box(1, 1, (1,))]),
    ],
    ids=str,
)
def test_every_action_has_a_code_that_gives_it_back(space, most_joint):
    code = reading(spaces.Discrete(2), space, most_joint_actions=most_joint).code
    space.seed(0)
    actions = tf.nest.map_structure(lambda *each: np.stack(each), *[space.sample() for _ in "abcd"])
    coded = code.encode(actions)
    for values, spec in zip(tf.nest.flatten(coded), tf.nest.flatten(code.spec)):
        assert all(map(spec.check_array, values))
    for form in (coded, tf.nest.map_structure(tf.constant, coded)):
        for got, wanted in zip(tf.nest.flatten(code.decode(form)), tf.nest.flatten(actions)):
            np.testing.assert_allclose(np.float32(got), np.float32(wanted))


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
@pytest.mark.parametrize("shape", [(7,), (2, 4), (3, 4), (12,)])
def test_each_layout_of_a_mask_allows_the_actions_that_it_means(shape, agent):
    fields = spaces.Dict(x=spaces.Discrete(2), action_mask=spaces.Box(0, 1, shape))
    read = reading(fields, spaces.MultiDiscrete([3, 4]), agent)
    mask = np.float32(np.arange(math.prod(shape)) % 3 > 0).reshape(shape)
    seen, flags = read.splitter({"x": tf.constant([1]), "action_mask": tf.constant(mask[None])})
    for a, b in itertools.product(range(3), range(4)):
        meant = {
            (7,): lambda a, b: mask[a] and mask[3 + b],
            (2, 4): lambda a, b: mask[0, a] and mask[1, b],
        }.get(shape, lambda a, b: mask.flat[4 * a + b])(a, b)
        allowed = flags[0, 4 * a + b] if read.code.is_joint else flags[0, a] & flags[0, 3 + b]
        assert bool(allowed) == bool(meant)
    assert seen == [1]


def test_a_mask_that_fits_no_action_is_refused():
    fields = spaces.Dict(x=spaces.Discrete(2), action_mask=spaces.MultiBinary(5))
    with pytest.raises(ValueError, match=r"action_mask has the shape \[5\]"):
        reading(fields, spaces.Discrete(4))
    assert reading(fields, spaces.Discrete(4), action_mask="none").splitter is None


def test_a_field_called_mask_restricts_the_actions_only_on_request():
    fields, actions = (
        spaces.Dict(x=spaces.Discrete(2), mask=spaces.MultiBinary(4)),
        spaces.Discrete(4),
    )
    with pytest.raises(ValueError, match="action_mask=mask"):
        reading(fields, actions)
    assert reading(fields, actions, action_mask="mask").splitter
    assert not reading(fields, actions, action_mask="none").splitter


@pytest.mark.parametrize(
    ("agent", "space", "message"),
    [
        ("dqn", MIXED, "on-policy agent"),
        ("sac", MIXED, "on-policy agent"),
        ("ppo", spaces.Box(1, 1, (2,)), "bounds are equal"),
        ("ppo", spaces.Box(0, 2**30, (2,), np.int32), "tighter bounds"),
    ],
)
def test_actions_that_an_agent_cannot_choose_are_refused(agent, space, message):
    with pytest.raises(ValueError, match=message):
        Run(agent, lambda: task(spaces.Discrete(2), space), verbose=False)


@pytest.mark.parametrize("shape", [(10, 10, 2), (200,)])
def test_images_compile_as_vectors_do(shape):
    class Screen(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 1, shape), spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            return np.zeros(shape, np.float32), {}

    with Run("lambda_dqn", Screen, verbose=False, buffer_size=1000) as run:
        assert run._live.components.parts.loop_options.jit_compile
