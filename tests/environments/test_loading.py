import importlib.util
import sys

import gym
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.environments import utils
from tf_agents.specs import array_spec

from tests import toy_envs
from tfa_ext import environments, networks

FIRST, MID, LAST = 0, 1, 2


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


LIBRARIES = ["gym", "gymnasium", pytest.param("envpool", marks=needs("envpool"))]


def play(env, steps, act=lambda t: t // 3 % 2):
    spec, results = env.action_spec(), [env.reset()]
    for t in range(steps):
        results.append(
            env.step(
                np.full(
                    (env.batch_size, *spec.shape), act(t), tf.as_dtype(spec.dtype).as_numpy_dtype
                )
            )
        )
    return tf.nest.map_structure(lambda *fields: np.stack(fields, 1), *results)


def plain(library, seed, limit):
    """`reset()` and `step(action) -> observation, reward, terminated, done` of a bare CartPole."""
    if library == "envpool":
        import envpool

        pool = envpool.make_dm("CartPole-v1", num_envs=1, seed=seed, max_episode_steps=limit)

        steps = [0]

        def step_pool(action):
            result = pool.step(np.array([action]))
            observation = result.observation.obs[0]
            steps[0] = 0 if result.last()[0] and steps[0] + 1 < limit else steps[0] + 1
            # EnvPool counts any end on the limit's own step as a truncation.
            fell = steps[0] == 0
            steps[0] %= limit
            return observation, result.reward[0], fell, result.last()[0]

        return lambda: pool.reset().observation.obs[0], step_pool
    seeds = [seed]
    if library == "gym":
        env = gym.wrappers.TimeLimit(gym.make("CartPole-v1").unwrapped, limit)

        def step_gym(action):
            observation, reward, done, info = env.step(action)
            return observation, reward, done and not info.get("TimeLimit.truncated"), done

        return lambda: env.reset(seed=seeds.pop() if seeds else None), step_gym
    env = gymnasium.make("CartPole-v1", max_episode_steps=limit)

    def step(action):
        observation, reward, terminated, truncated, _ = env.step(action)
        return observation, reward, terminated, terminated or truncated

    return lambda: env.reset(seed=seeds.pop() if seeds else None)[0], step


@pytest.mark.quick
@pytest.mark.parametrize("library", LIBRARIES)
def test_each_member_steps_as_one_plain_environment(library):
    steps = play(environments.load(f"{library}/CartPole-v1", 3, seed=5, max_episode_steps=20), 400)
    ends = set()
    for member in range(3):
        reset, step = plain(library, 5 + member, 20)
        expected, done = [(FIRST, 0, 1, *reset())], False
        for t in range(400):
            if done:
                expected.append((FIRST, 0, 1, *reset()))
                done = False
                continue
            observation, reward, terminated, done = step(t // 3 % 2)
            expected.append((LAST if done else MID, reward, not terminated, *observation))
            ends.add((bool(done), bool(terminated)))
        np.testing.assert_allclose(np.column_stack([field[member] for field in steps]), expected)
    assert ends == {(False, False), (True, False), (True, True)}


@pytest.mark.parametrize("limit", [None, 50, 400])
@pytest.mark.parametrize(
    "name",
    [
        "Pendulum-v1",
        "Pendulum-V",
        "gymnasium/Pendulum-v1",
        pytest.param("envpool/Pendulum-v1", marks=needs("envpool")),
    ],
)
def test_the_time_limit_is_the_one_asked_for_and_bootstraps(name, limit):
    steps = play(environments.load(name, max_episode_steps=limit), 402)
    assert np.argmax(steps.step_type[0] == LAST) == (limit or 200)
    assert (steps.discount == 1).all()


@pytest.mark.parametrize(
    "name",
    [
        "CartPole-P",
        "CartPole-V",
        "Pendulum-P",
        "tests.toy_envs:Walk",
        "tests.toy_envs:agents_cartpole",
        "gymnasium/Blackjack-v1",
        pytest.param("envpool/Blackjack-v1", marks=needs("envpool")),
        pytest.param("popgym-RepeatPreviousEasy-v0", marks=needs("popgym")),
    ],
)
def test_a_seed_repeats_and_steps_fit_their_spec(name):
    def observations(env):
        steps = play(env, 30)
        assert array_spec.check_arrays_nest(
            tf.nest.map_structure(lambda f: f[0, -1], steps), env.time_step_spec()
        )
        return np.stack(tf.nest.flatten(steps.observation), -1).tolist()

    env = environments.load(name, 2, seed=1)
    first = observations(env)
    assert first[0] != first[1]
    assert first != observations(environments.load(name, 2, seed=7))
    env.seed(1)
    assert first == observations(env)


@pytest.mark.parametrize("make", [toy_envs.GymEcho, toy_envs.GymnasiumEcho])
def test_every_space_passes_both_ways(make):
    env = environments.load(make, 2, seed=0)
    action = env.reset().observation
    tf.nest.map_structure(np.testing.assert_array_equal, env.step(action).observation, action)
    assert (env.action_spec()["discrete"].minimum, env.action_spec()["discrete"].maximum) == (2, 4)
    utils.validate_py_environment(
        environments.GymnasiumWrapper(make(), max_episode_steps=4), episodes=2
    )


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64", "float16", "float64"]
)
def test_a_network_can_be_built_on_a_box_of_any_dtype(dtype):
    env = gym.Env()
    env.observation_space = gym.spaces.Box(0, 1, (2,), dtype)
    env.action_space = gym.spaces.Discrete(3)
    env = environments.GymnasiumWrapper(env)
    network = networks.RecurrentQNetwork(env.observation_spec(), env.action_spec(), rnn_size=())
    assert network.create_variables().shape == [3]


def test_a_users_agents_environment_takes_a_longer_limit():
    steps = play(
        environments.load("tests.toy_envs:agents_cartpole", seed=0, max_episode_steps=9),
        9,
        lambda t: t % 2,
    )
    assert list(steps.step_type[0, 7:]) == [MID, MID, LAST]


def test_alternation_pays_1000_with_memory_and_0_without():
    env = environments.load("Alternation-v0")
    steps = play(env, 100, lambda t: (t + 1) // 2 % 2)
    assert steps.observation[0, :5].tolist() == [[0], [0], [1], [1], [0]]
    assert (steps.observation.dtype, steps.step_type[0, -1], steps.reward.sum()) == (
        np.int32,
        LAST,
        1000,
    )
    for answers in ([0, 0], [0, 1], [1, 0], [1, 1]):
        assert play(env, 100, lambda t, a=answers: a[t // 2 % 2]).reward.sum() == 0


@pytest.mark.parametrize("batched", [False, True])
def test_the_previous_action_and_reward_are_blank_at_each_start(batched):
    inner = environments.GymnasiumWrapper(gym.make("CartPole-v1"), max_episode_steps=2)
    if batched:
        inner = environments.load("CartPole-v1", max_episode_steps=2)
    env = environments.PreviousActionRewardWrapper(inner)
    steps = [env.reset()] + [env.step(np.ones([1] * batched, np.int64)) for _ in range(4)]
    for field in ("previous_action", "previous_reward"):
        assert [step.observation[field].item() for step in steps] == [0, 1, 1, 0, 1]
    assert set(env.time_step_spec().observation) == set(steps[0].observation)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cartpole-v1", "nearest names: CartPole-v1"),
        ("tests.toy_envs:Run", "module:name"),
        ("builtins:dict", "returned a dict"),
    ],
)
def test_a_wrong_name_gets_a_way_forward(name, message):
    with pytest.raises((ValueError, TypeError), match=message):
        environments.load(name)


def test_a_missing_library_names_its_extra(monkeypatch):
    for module in ("envpool", "popgym"):
        monkeypatch.setitem(sys.modules, module, None)
    for name, extra in [
        ("envpool/Ant-v4", "envpool"),
        ("popgym-RepeatFirstEasy-v0", "popgym"),
        ("Pong-v5", "envpool"),
    ]:
        with pytest.raises((ImportError, ValueError), match=rf"pip install '\.\[{extra}\]'"):
            environments.load(name)


@pytest.mark.quick
@pytest.mark.parametrize(
    "name", ["CartPole-P", "Pendulum-V", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
)
def test_the_classic_tasks_draw_after_a_step(name, monkeypatch):
    for variable in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        monkeypatch.setenv(variable, "dummy")
    from_gymnasium = name == "Acrobot-v1" and not hasattr(np, "float_")
    env = environments.load(name, seed=0, **{"render_mode": "rgb_array"} if from_gymnasium else {})
    env.reset()
    env.step(np.ones((1, *env.action_spec().shape), env.action_spec().dtype))
    assert env.render().std() > 0
    env.close()
