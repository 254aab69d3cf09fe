"""Environments that break their own contract, or ours."""

import os
import signal
import sys

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from tf_agents.environments import PyEnvironment, suite_gym, wrappers
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import restart, transition

from tests.environments.test_loading import FIRST, LAST, MID, needs, play
from tfa_ext import environments
from tfa_ext.environments._tasks import atari
from tfa_ext.training import Run


class Scripted(gymnasium.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, space, value=lambda time: 0, reward=0.0, info=None, length=10**9):
        self.observation_space, self.value, self.reward = space, value, reward
        self.info, self.length = info or {}, length

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.value(0), {}

    def step(self, action):
        self.time += 1
        return self.value(self.time), self.reward, self.time == self.length, False, self.info


SHARED = np.zeros(1, np.float32)


class Echo(PyEnvironment):
    """Shows its action, in an array that all its instances share."""

    def __init__(self, dtype=np.float32, reward_shape=()):
        super().__init__()
        self.dtype, self.reward_shape = dtype, reward_shape

    def observation_spec(self):
        return ArraySpec((1,), self.dtype)

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 0, 9)

    def reward_spec(self):
        return ArraySpec(self.reward_shape, np.float32)

    def _reset(self):
        SHARED[:] = 0
        return restart(SHARED)

    def _step(self, action):
        SHARED[:] = action / 2
        return transition(SHARED, 0.0)


class GymEcho(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(10)

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        SHARED[:] = action / 2
        return SHARED[:], 0.0, False, False, {}


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("kind", [Echo, GymEcho])
def test_an_array_that_is_reused_is_copied(kind, size):
    env = environments.load(kind, size)
    env.reset()
    actions = np.random.default_rng(0).integers(10, size=(300, size), dtype=np.int32)
    seen = [env.step(action).observation for action in actions]
    np.testing.assert_array_equal(np.array(seen)[..., 0], actions / 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Scripted(spaces.Box(0, 9, (), np.int32), lambda t: t / 2), "0.5 in `observation`"),
        (lambda: Scripted(spaces.Box(0, 255, (), np.uint8), lambda t: 300 * t), "300 .* into 44"),
        (lambda: Scripted(spaces.Box(0, 1, (1,), bool), lambda t: [2 * t]), "2 .* into True"),
        (lambda: Scripted(spaces.Dict(a=spaces.Discrete(2)), lambda t: {}), "no `observation.a`"),
        (lambda: Scripted(spaces.Discrete(2), reward=np.ones(2)), "reward must be one number"),
        (lambda: Echo(np.int32), "0.5 in `observation`"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        play(environments.load(make, 2), 2, lambda t: 1)


def test_whole_floats_and_rewards_in_an_array_of_one_are_kept():
    lengths = iter([1, 5])
    env = environments.load(
        lambda: Scripted(spaces.Discrete(9), float, np.ones(1), length=next(lengths)), 2
    )
    steps = play(env, 2)
    assert steps.observation.tolist() == [[0, 1, 0], [0, 1, 2]]
    assert steps.reward.tolist() == [[0, 1, 0], [0, 1, 1]]


def test_a_late_value_out_of_bounds_is_kept_and_warned_of_once():
    env = environments.load(lambda: Scripted(spaces.Box(0, 700, ()), float))
    with pytest.warns(UserWarning, match="701.0 in `observation`, outside") as said:
        assert play(env, 1000).observation[0, -1] == 1000
    assert len(said) == 1


def test_a_run_refuses_a_category_out_of_bounds_unless_it_ends_the_episode():
    def run(length):
        return Run("dqn", lambda: Scripted(spaces.Discrete(3), int, length=length), verbose=False)

    with pytest.raises(ValueError, match="3 in `observation`.* category"):
        play(run(5)._live.components.adapter.env, 4)
    with pytest.warns(UserWarning, match="3 in `observation`"):
        play(run(3)._live.components.adapter.env, 4)


@pytest.mark.quick
def test_a_run_warns_of_codes_that_are_declared_as_pixels():
    space = spaces.Box(0, 255, (5, 5, 1), np.uint8)
    run = Run("dqn", lambda: Scripted(space, lambda t: space.low + t % 7), verbose=False)
    with pytest.warns(UserWarning, match="has not passed 6"):
        play(run._live.components.adapter.env, 300)


def test_a_run_refuses_a_mask_that_only_steps_give():
    info = {"action_mask": [1, 0]}
    run = Run("dqn", lambda: Scripted(spaces.Discrete(2), info=info), verbose=False)
    with pytest.raises(ValueError, match="the first reset did not"):
        play(run._live.components.adapter.env, 2)


def test_one_object_cannot_be_two_environments():
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(ValueError, match="same environment"):
        environments.load(lambda: gymnasium.Wrapper(env), 2)
    with pytest.raises(ValueError, match="same environment"):
        Run("dqn", lambda: env, eval_episodes=1)


def test_a_run_refuses_a_reward_spec_of_several_numbers():
    with pytest.raises(ValueError, match="reward must be one number"):
        Run("dqn", lambda: Echo(reward_shape=(2,)))


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_running_statistics_are_refused(name):
    with pytest.raises(ValueError, match=f"{name}.*normalize_"):
        Run("dqn", lambda: getattr(gymnasium.wrappers, name)(gymnasium.make("CartPole-v1")))


@pytest.mark.parametrize("key", ["is_success", "success"])
def test_either_name_for_success_is_read(key):
    env = environments.load(lambda: Scripted(spaces.Discrete(2), info={key: 1.0}, length=2))
    play(env, 2)
    assert env.first_successes() == [True]


def test_a_run_says_how_it_reads_the_task(capsys):
    name = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
    Run("dqn", f"gymnasium/{name}", eval_episodes=1, xla=False).learn(1)
    assert (
        "  observation: int64 [], embedded\n  action: one of 6\n"
        "  mask: info['action_mask'], with flags for each action\n  time limit: 200 steps\n"
    ) in capsys.readouterr().err


@pytest.mark.parametrize("env_id", ["Registered-v0", "Unversioned"])
def test_a_module_may_register_the_id(env_id, tmp_path, monkeypatch):
    entry = "gymnasium.envs.classic_control:PendulumEnv"
    (tmp_path / "own.py").write_text(f"import gymnasium; gymnasium.register({env_id!r}, {entry!r})")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        for name in (f"own:{env_id}", f"gymnasium/own:{env_id}"):
            assert environments.load(name).reset().observation.shape == (1, 3)
    finally:
        sys.modules.pop("own", None)
        gymnasium.registry.pop(env_id, None)


@needs("envpool")
@pytest.mark.parametrize("name", ["Hopper-v3", "LunarLander-v2", "BipedalWalker-v3"])
def test_a_library_that_cannot_build_an_id_gives_way(name):
    with pytest.warns(UserWarning, match=f"Using envpool/{name}"):
        play(environments.load(name), 1, lambda t: 0)


@needs("envpool")
@pytest.mark.parametrize("name", ["Catch-v0", "CliffWalking-v0", "Game2048-v1"])
def test_envpool_keeps_a_limit_that_its_task_ignores(name):
    steps = play(environments.load(f"envpool/{name}", 2, 0, max_episode_steps=2), 6, lambda t: 0)
    assert steps.step_type.tolist() == [[FIRST, MID, LAST] * 2 + [FIRST]] * 2
    assert steps.discount.all()
    if name == "CliffWalking-v0":
        assert steps.observation[1].tolist() == [36, 24, 12] * 2 + [36]


@needs("envpool")
def test_envpool_refuses_several_players_and_reports_success():
    with pytest.raises(ValueError, match="2 players"):
        environments.load("envpool/Go9x9-v1")
    env = environments.load("envpool/MiniGrid-Empty-5x5-v0")
    play(env, 5, [2, 2, 1, 2, 2].__getitem__)
    assert env.first_successes() == [True]
    env = environments.load("envpool/FetchReach-v4", seed=0)
    play(env, 50, lambda t: 1)
    assert env.first_successes() == [False]


@needs("envpool")
def test_atari_trains_on_lives_and_is_scored_on_games():
    import envpool

    games = [n for n, spec in envpool.registration.registry.specs.items() if "atari" in spec[0]]
    assert set(games) == {name for name in atari.NAMES if "/" not in name}
    options = {"noop_max": 5, "max_episode_steps": 900}
    run = Run("dqn", "Pong-v5", buffer_size=100, eval_episodes=1, eval_env_options=options)
    for env, wanted in [
        (run._live.components.adapter.batch, [True, True, 30, 27_000]),
        (run._live.judge._envs[0], [True, False, 5, 900]),
    ]:
        names = "episodic_life", "reward_clip", *options
        assert [env._pool.config[name] for name in names] == wanted
    assert run._live.judge._envs[0]._joins_lives
    shapes = [tuple(v.shape) for v in run.agent._q_network.trainable_variables[::2]]
    assert shapes == [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512), (512, 6)]


@needs("minigrid")
def test_minigrids_bare_view_is_read_as_codes():
    environments.load("MiniGrid-Empty-5x5-v0")
    from minigrid.wrappers import ImgObsWrapper

    names = [lambda: ImgObsWrapper(gymnasium.make("MiniGrid-Empty-5x5-v0"))]
    for name in names + ["envpool/MiniGrid-Empty-5x5-v0"] * ("envpool" in sys.modules):
        run = Run("dqn", name, previous_action_reward=True, eval_episodes=1)
        assert "uint8 [7, 7, 3], one-hot\n" in str(run._live.components.adapter)


@needs("minatar")
def test_minatar_forgets_its_sticky_action_under_a_new_seed():
    env = environments.load("MinAtar/Breakout-v1", seed=0, sticky_action_prob=0.8)
    first = play(env, 5, lambda t: 1).observation
    play(env, 30, lambda t: 2)
    env.seed(0)
    np.testing.assert_array_equal(play(env, 5, lambda t: 1).observation, first)


class Road(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, changes_at=0, **changes):
        self.resets, self.changes_at, self.changes = 0, changes_at, changes

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        if self.resets == self.changes_at:
            vars(self).update(self.changes)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2 - action, np.float32), 0.0, True, False, {}


@pytest.mark.parametrize("changes_at", [1, 3])
@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("action", gymnasium.spaces.Discrete(9)),
        ("action", gymnasium.spaces.Discrete(2, start=1)),
        ("observation", gymnasium.spaces.Box(0, 9, (3,))),
    ],
)
def test_a_space_that_a_reset_changes_is_refused(name, space, changes_at):
    env = environments.load(Road, changes_at=changes_at, **{f"{name}_space": space})
    for _ in range(changes_at - 1):
        env.reset()
    with pytest.raises(ValueError, match=f"changed the environment's {name} space"):
        env.reset()


def test_an_observations_bounds_may_change():
    env = environments.load(Road, changes_at=1, observation_space=gymnasium.spaces.Box(0, 5, (2,)))
    assert env.reset().is_first().all()


def test_one_member_with_a_wrong_shape_is_refused_by_name():
    env = environments.load(Road, 3)
    env.reset()
    with pytest.raises(ValueError, match=r"observation of shape \(1,\), but declares \(2,\)"):
        env.step(np.array([0, 1, 0]))


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper, suite_gym.wrap_env])
def test_a_seed_that_is_a_number_is_left_alone(wrap):
    class Numbered(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)
        seed = 5

        def reset(self):
            return 1

    env = environments.load(lambda: wrap(Numbered()), 2, seed=0)
    assert env.reset().observation.tolist() == [1, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.ActionRepeat(suite_gym.load("MountainCar-v0"), 3),
        lambda: gymnasium.wrappers.MaxAndSkipObservation(gymnasium.make("MountainCar-v0"), 3),
        lambda: wrappers.TimeLimit(wrappers.ActionRepeat(suite_gym.load("MountainCar-v0"), 2), 67),
    ],
)
def test_the_time_limit_counts_the_agents_steps(make):
    env, steps = environments.load(make), 0
    env.reset()
    while not env.current_time_step().is_last()[0]:
        env.step(np.zeros(1, np.int64))
        steps += 1
    assert env.time_limit == steps == 67


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_running_statistics_inside_a_vector_are_refused(mode):
    inside = [gymnasium.wrappers.NormalizeReward]
    with pytest.raises(ValueError, match="running statistics"):
        environments.load(lambda: gymnasium.make_vec("CartPole-v1", 2, mode, wrappers=inside))


def test_an_async_vector_steps_on_after_ctrl_c():
    env = environments.load(lambda: gymnasium.make_vec("CartPole-v1", 2, "async"))
    env.reset()
    for process in env.members[0].processes:
        os.kill(process.pid, signal.SIGINT)
        process.join(0.1)
    assert env.step(np.zeros(2, np.int64)).is_mid().all()
    env.close()


def test_a_vectors_info_without_flags_belongs_to_every_member():
    class Plain(gymnasium.vector.VectorWrapper):
        def reset(self, **arguments):
            flagged = {"rare": np.array([0, 7]), "_rare": np.array([False, True])}
            info = {"action_mask": np.eye(2), "game": "pong", "more": {"lives": [3, 4]}}
            return self.env.reset(**arguments)[0], info | flagged

    env = environments.load(lambda: Plain(gymnasium.make_vec("CartPole-v1", 2, "sync")))
    env.reset()
    np.testing.assert_equal(
        env.get_info(),
        [
            {"action_mask": [1, 0], "game": "pong", "more": {"lives": 3}},
            {"action_mask": [0, 1], "game": "pong", "more": {"lives": 4}, "rare": 7},
        ],
    )


def test_attempts_keep_the_tasks_metrics():
    env = environments.load("Inventory-v0", seed=0, attempts=2, max_episode_steps=1)
    for _ in range(3):
        env.step(np.zeros(1, np.int64))
    assert env.first_metrics() == [{"fill_rate": 1}] == [env.take_metrics()]
