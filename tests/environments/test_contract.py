"""One small task on every back end, which must all keep the same contract.

It shows its age and a random number. Action 1 ends it, and otherwise a time limit does after 3
steps. These tests also guard the private attributes that hold each library's time limit.
"""

import functools

import gym
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.environments import (
    BatchedPyEnvironment,
    PyEnvironment,
    TFEnvironment,
    TFPyEnvironment,
    TimeLimit,
    suite_gym,
)
from tf_agents.specs import BoundedArraySpec, array_spec, tensor_spec
from tf_agents.trajectories import TimeStep, time_step_spec

from tests.environments.test_loading import FIRST, LAST, MID, needs, play
from tfa_ext import environments
from tfa_ext.environments import _registry
from tfa_ext.training import Run

LIMIT = 3
SPEC = {
    "age": BoundedArraySpec((), np.int64, 0, 9),
    "luck": BoundedArraySpec((1,), np.float32, 0, 1),
}
ACTION = BoundedArraySpec((), np.int64, 0, 1)


class Rules:
    def __init__(self, fault=None):
        self.fault, self.random, self.age = fault, np.random.default_rng(0), 0

    def begin(self, seed=None):
        if seed is not None and self.fault != "seed":
            self.random = np.random.default_rng(seed)
        self.age = -1
        return self.advance()

    def advance(self):
        self.age += 1
        luck = self.random.random(1 + (self.fault == "shape"), np.float32)
        return {"age": np.int64(self.age * (20 if self.fault == "bounds" else 1)), "luck": luck}


def gym_like(library, new_api):
    class Env(library.Env):
        spaces = library.spaces
        observation_space = spaces.Dict(age=spaces.Discrete(10), luck=spaces.Box(0, 1, (1,)))
        action_space = spaces.Discrete(2)

        def __init__(self, fault=None):
            self.rules = Rules(fault)

        def seed(self, seed=None):
            self.rules.begin(seed)

        def reset(self, seed=None, options=None):
            return (self.rules.begin(seed), {}) if new_api else self.rules.begin(seed)

        def step(self, action):
            is_cut = [self.rules.age + 1 == LIMIT] * new_api
            return self.rules.advance(), 1.0, bool(action), *is_cut, {}

    return Env


class Python(PyEnvironment):
    """Never resets itself."""

    def __init__(self, fault=None):
        super().__init__()
        self.rules = Rules(fault)

    def observation_spec(self):
        return SPEC

    def action_spec(self):
        return ACTION

    def seed(self, seed):
        self.rules.begin(seed)

    def _reset(self):
        return TimeStep(np.int32(FIRST), np.float32(0), np.float32(1), self.rules.begin())

    def _step(self, action):
        if self.rules.fault == "stuck":
            return self._reset()
        kind = np.int32(LAST if action else MID)
        return TimeStep(kind, np.float32(1), np.float32(not action), self.rules.advance())


def in_tensors(age, luck, fault):
    return {
        "age": age * (20 if fault == "bounds" else 1),
        "luck": tf.tile(luck, [1, 1 + (fault == "shape")]),
    }


class Graph(TFEnvironment):
    def __init__(self, fault=None):
        super().__init__(time_step_spec(tensor_spec.from_spec(SPEC)), tensor_spec.from_spec(ACTION))
        self.fault, self.random = fault, tf.random.Generator.from_seed(0)
        self.age, self.kind = tf.Variable([0], dtype=tf.int64), tf.Variable([FIRST])

    def seed(self, seed):
        self.random.reset_from_seed(0 if self.fault == "seed" else seed)

    def _current_time_step(self, ended=(False,)):
        seen = in_tensors(self.age.read_value(), self.random.uniform([1, 1]), self.fault)
        reward = tf.cast(self.age > 0, tf.float32)
        return TimeStep(self.kind.read_value(), reward, 1 - tf.cast(ended, tf.float32), seen)

    def _reset(self):
        self.age.assign([0]), self.kind.assign([FIRST])
        return self._current_time_step()

    def _step(self, action):
        restarts = (self.kind == LAST) | (self.fault == "stuck")
        ended = (action == 1) & ~restarts
        age = self.age.assign(tf.where(restarts, np.int64(0), self.age + 1))
        self.kind.assign(tf.where(restarts, FIRST, tf.where(ended | (age == LIMIT), LAST, MID)))
        return self._current_time_step(ended)


class Pure(environments.TensorTask):
    observation_spec, action_spec, max_episode_steps = SPEC, ACTION, LIMIT

    def __init__(self, fault=None):
        self.fault = fault

    def start(self, random):
        return np.int64(0), random.uniform([1])

    def advance(self, state, action, random):
        reward = tf.gather([1.0], action) if self.fault == "index" else 1.0
        return (state[0] + 1, random.uniform([1])), reward, action == 1

    def observe(self, state):
        return in_tensors(*state, self.fault)


def old_gym(fault=None):
    return gym.wrappers.TimeLimit(gym_like(gym, False)(fault), LIMIT)


def limited(fault=None):
    return TimeLimit(Python(fault), LIMIT)


BACK_ENDS = {
    "gym": old_gym,
    "gym 0.26": gym_like(gym, True),
    "gymnasium": gym_like(gymnasium, True),
    "PyEnvironment": limited,
    "suite_gym": lambda fault=None: suite_gym.wrap_env(old_gym(fault)),
    "TFPyEnvironment": lambda fault=None: TFPyEnvironment(limited(fault)),
    "TFEnvironment": Graph,
    "TensorTask": Pure,
}


def vector(mode):
    def make(fault=None):
        one = functools.partial(BACK_ENDS["gymnasium"], fault)
        return gymnasium.vector.SyncVectorEnv([one] * 2, autoreset_mode=mode)

    return make


BACK_ENDS.update({f"vector, {mode}": vector(mode) for mode in ("NextStep", "SameStep", "Disabled")})
BACK_ENDS["BatchedPyEnvironment"] = lambda fault=None: BatchedPyEnvironment(
    [limited(fault), limited(fault)]
)
POOL = pytest.param("EnvPool", marks=needs("envpool"))


def load(name, seed=0):
    if name == "EnvPool":
        return environments.load("envpool/CartPole-v1", 2, seed, max_episode_steps=LIMIT)
    return environments.load(BACK_ENDS[name], 2, seed)


def run_on(name, fault=None, **settings):
    small = {"hidden_sizes": (), "eval_episodes": 1, "xla": False}
    if not name.startswith(("vector", "Batched")):
        small["num_envs"] = 4
    return Run("dqn", functools.partial(BACK_ENDS[name], fault), verbose=False, **small | settings)


@pytest.mark.quick
@pytest.mark.parametrize("name", [*BACK_ENDS, POOL])
def test_a_time_limit_keeps_its_discount_and_a_reset_follows(name):
    env = load(name)
    steps = play(env, 8, lambda t: 0)
    assert steps.step_type.tolist() == [[FIRST, MID, MID, LAST] * 2 + [FIRST]] * 2
    assert steps.reward.tolist() == [[0, 1, 1, 1] * 2 + [0]] * 2
    assert steps.discount.all()
    spec = tensor_spec.to_nest_array_spec(tensor_spec.from_spec(env.time_step_spec()))
    assert array_spec.check_arrays_nest(tf.nest.map_structure(lambda f: f[0, 3], steps), spec)
    hides_it = name.startswith(("gym 0.26", "gymnasium", "TFEnvironment", "vector", "Batched"))
    assert env.time_limit == (None if hides_it else LIMIT)


@pytest.mark.parametrize("name", [*BACK_ENDS, POOL])
def test_a_true_end_has_discount_zero_and_the_final_observation(name):
    env = environments.load("envpool/CartPole-v1", 2, 0) if name == "EnvPool" else load(name)
    steps = play(env, 20, lambda t: 1)
    end = np.argmax(steps.step_type[0] == LAST)
    assert steps.discount[0, : end + 2].tolist() == [1] * end + [0, 1]
    assert steps.step_type[0, end + 1] == FIRST
    if name == "EnvPool":
        assert abs(steps.observation[0, end, 2]) > 0.2
    else:
        assert steps.observation["age"][0, :4].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("name", [*BACK_ENDS, POOL])
def test_member_i_follows_seed_plus_i(name):
    def seen(seed):
        return tf.nest.flatten(play(load(name, seed), 5, lambda t: 0).observation)[-1].tolist()

    first, second = seen(3), seen(4)
    assert first[0] != first[1] == second[0]


@pytest.mark.parametrize("name", BACK_ENDS)
def test_a_run_trains_and_evaluates(name):
    with run_on(name) as run:
        assert run.learn(40).evaluate(2).mean in (1, 1.5, 2, 2.5, 3)
        assert 0.2 < np.mean(run.buffer.gather_all().is_boundary()) < 0.5


@pytest.mark.parametrize("name", BACK_ENDS)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("shape", r"observation.*[(,] ?2\b|, 2\) as its observation"),
        ("bounds", "in `observation.age`.*category"),
    ],
)
def test_an_observation_that_breaks_its_spec_is_refused_by_name(name, fault, message):
    if name.startswith("vector") and fault == "shape":
        message = "wrong shape"  # gymnasium's own words
    with pytest.raises(ValueError, match=message):
        run_on(name, fault).learn(40)


@pytest.mark.parametrize("name", ["PyEnvironment", "TFPyEnvironment", "TFEnvironment"])
def test_an_environment_that_is_stuck_on_first_is_refused(name):
    with pytest.raises(ValueError, match="FIRST again"):
        run_on(name, "stuck").learn(40)


@pytest.mark.parametrize("name", ["gymnasium", "PyEnvironment", "TFEnvironment"])
def test_members_that_ignore_their_seeds_get_a_warning(name):
    with pytest.warns(UserWarning, match="ignore their seeds"):
        run = run_on(name, "seed", eval_episodes=10)
        run.learn(1).evaluate()


def test_an_index_that_xla_would_clamp_is_refused():
    with pytest.raises(ValueError, match="fails on a random action.*indices"):
        Run("dqn", functools.partial(Pure, "index"), verbose=False).learn(40)


@needs("envpool")
def test_atari_serves_after_a_lost_life_in_evaluation_too():
    task = _registry.describe("Breakout-v5")
    training = task.settings["dqn"]["env_options"]
    for options, games in ((training, 5), ({**training, **task.held_out}, 1)):
        steps = play(environments.load("Breakout-v5", seed=0, **options), 200, lambda t: 0)
        first_game = steps.step_type[0, : np.flatnonzero(steps.step_type[0] == LAST)[games - 1]]
        assert 100 < len(first_game) < 200


@needs("envpool")
def test_envpools_discount_on_a_lost_life_counts():
    env = environments.load("Breakout-v5", seed=0, zero_discount_on_life_loss=True)
    steps = play(env, 60, lambda t: 1)
    assert np.any((steps.discount == 0) & (steps.step_type == MID))
