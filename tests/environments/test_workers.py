"""`actors`: the same steps from other processes, and what happens when one of them fails."""

import functools
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import gin
import gym
import gymnasium
import numpy as np
import psutil
import pytest
import tensorflow as tf

from tests import simulators
from tests.environments.test_loading import FIRST, LAST, MID, play
from tests.simulators import Counter
from tests.toy_envs import agents_cartpole
from tfa_ext import environments
from tfa_ext._system import _signals, _threads
from tfa_ext.environments._backends.workers import process

ZEROS = np.zeros(4, np.int64)


def workers_of(env):
    return [psutil.Process(pid) for pid in dict.fromkeys(i["pid"] for i in env.get_info())]


def have_ended(processes):
    _, alive = psutil.wait_procs(processes, timeout=10)
    return all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param(Counter, {}, marks=pytest.mark.quick),
        ("CartPole-v1", {"max_episode_steps": 6}),
        ("gymnasium/FrozenLake-v1", {"map_name": "8x8"}),
        (agents_cartpole, {"max_episode_steps": 6}),
    ],
)
def test_the_steps_are_those_of_one_process(name, options):
    results = []
    for actors in (0, 2):
        env = environments.load(name, 5, seed=3, actors=actors, **options)
        steps = play(env, 30, lambda t: t % 2)
        env.seed(9)
        results.append((steps, env.reset(), env.take_metrics(), env.first_successes()))
        env.close()
    assert LAST in steps.step_type
    tf.nest.map_structure(np.testing.assert_equal, *results)


def test_workers_import_no_tensorflow_open_no_port_and_end_on_close():
    env = environments.load(Counter, 4, actors=3)
    env.reset()
    workers = workers_of(env)
    assert len(workers) == 3 and os.getpid() not in [worker.pid for worker in workers]
    assert not any(info["has_tensorflow"] for info in env.get_info())
    assert not any(each.net_connections() for each in (*workers, psutil.Process()))
    env.close()
    assert have_ended(workers)


def test_an_error_comes_out_with_its_traceback():
    env = environments.load(Counter, 4, actors=2, fault="raise")
    for _ in range(2):
        assert env.reset().is_first().all()
        with pytest.raises(RuntimeError, match=r"(?s)simulators\.py.*the simulator broke"):
            env.step(ZEROS)


def test_a_dead_worker_is_replaced_and_its_episodes_are_cut():
    env = environments.load(Counter, 4, seed=0, actors=2)
    env.reset()
    before = env.step(ZEROS + 1)
    workers_of(env)[0].kill()
    with pytest.warns(UserWarning, match="status -9.*episodes are truncated"):
        cut = env.step(ZEROS + 1)
    assert cut.step_type.tolist() == [LAST, LAST, MID, MID]
    assert cut.reward.tolist() == [0, 0, 1, 1] and cut.discount.all()
    np.testing.assert_equal(cut.observation[:2], before.observation[:2])
    assert env.first_losses() == [True, True, False, False] and not env.take_metrics()
    after = env.step(ZEROS)
    assert after.step_type.tolist() == [FIRST, FIRST, MID, MID]
    assert after.observation[:, 1].tolist() == [0, 0, 3, 3]
    assert len({*after.observation[:, 0], *before.observation[:, 0]}) == 6
    for _ in range(7):
        env.step(ZEROS)
    assert env.first_losses() == [True, True, False, False]
    assert env.first_metrics() == [{}, {}, {"age": 7}, {"age": 7}]
    env.reset()
    assert not any(env.first_losses())


@pytest.mark.filterwarnings("ignore:A worker ended")
def test_a_worker_that_keeps_dying_stops_the_run():
    env = environments.load(Counter, 4, actors=1, fault="exit")
    with pytest.raises(RuntimeError, match=r"status 3.*actors=0"):
        play(env, 20, lambda t: 0)


def test_a_class_of_a_script_works_and_no_worker_outlives_a_kill(tmp_path):
    (script := tmp_path / "script.py").write_text(
        textwrap.dedent("""
            import ctypes, os
            from tfa_ext import environments
            import gym

            class Hangs(gym.Env):
                observation_space = action_space = gym.spaces.Discrete(2)

                def reset(self):
                    return 0

                def step(self, action):
                    os.write(1, f"{os.getpid()}\\n".encode())
                    ctypes.PyDLL(None).sleep(1000)  # In C, and with Python's lock held.

            env = environments.load(Hangs, 2, actors=2)
            env.reset()
            env.step([0, 0])
        """)
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as run:
        workers = {int(run.stdout.readline()) for _ in range(2)}
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGKILL)
    assert workers <= {child.pid for child in children}
    assert have_ended(children)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (Counter, {"actors": 3}, "from 0 to num_envs=2"),
        (Counter, {"actors": -1}, "from 0 to num_envs=2"),
        ("tf/CartPole-v1", {"actors": 2}, "actors cannot be applied to a task in TensorFlow"),
        (functools.partial(Counter, threading.Lock()), {"actors": 2}, "create such objects itself"),
        (lambda: gymnasium.make_vec("CartPole-v1", 3), {}, "a batch of 3"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {"actors": 2}, "that is a batch"),
    ],
)
def test_what_cannot_be_shared_is_refused(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        environments.load(name, 2, **arguments)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_whose_members_end_apart_loses_no_first_or_final_observation(mode):
    class Apart(Counter):
        def observe(self):
            return super().observe().copy()

        def about(self):
            return {"metrics": {"age": self.age}}

    makers = [functools.partial(Apart, length=length) for length in (1, 2, 5)]
    env = environments.load(lambda: gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode))
    steps = play(env, 11, lambda t: 0)
    for member, length in enumerate((1, 2, 5)):
        names, ages = steps.observation[member].T
        assert ages.tolist() == [t % (length + 1) for t in range(12)]
        np.testing.assert_equal(steps.step_type[member] == LAST, ages == length)
        np.testing.assert_equal(steps.step_type[member] == FIRST, ages == 0)
        np.testing.assert_equal(steps.discount[member], ages != length)
        np.testing.assert_equal(names[1:] != names[:-1], ages[1:] == 0)
    assert env.take_metrics() == {"age": pytest.approx((6 * 1 + 4 * 2 + 2 * 5) / 12)}


@pytest.fixture
def bindings():
    yield gin
    gin.clear_config()


@pytest.mark.quick
def test_workers_get_what_the_script_set_up(monkeypatch, bindings):
    """It also guards gin's private list of bindings."""
    monkeypatch.setattr(simulators, "PRICES", np.array([4.0]))
    monkeypatch.setattr(simulators.Configured, "level", 2)
    bindings.bind_parameter("Configured.bound", 3)
    bindings.bind_parameter("Configured.scale", range(5))
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", "tests.simulators:Configured")
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    gym.register("Old-v0", entry_point="gym.envs.classic_control:CartPoleEnv")
    env = environments.load(lambda: gym.make("Old-v0") and gymnasium.make("Mine-v0"), 2, actors=1)
    env.reset()
    assert env.get_info() == [{"bound": 3, "scale": range(5), "price": 4, "level": 2}] * 2
    env.close()


def test_what_cannot_be_sent_to_workers_is_refused_by_name(monkeypatch, bindings):
    lock = threading.Lock()
    monkeypatch.setattr(simulators, "PRICES", [lock])
    with pytest.raises(ValueError, match=r"tests\.simulators\.PRICES.*cannot be sent"):
        environments.load(simulators.Configured, actors=1).reset()
    bindings.bind_parameter("Configured.scale", lambda: lock)
    with pytest.raises(RuntimeError, match=r"gin's binding of .*Configured\.scale"):
        environments.load(simulators.Configured, actors=1).reset()


def test_a_worker_with_another_task_is_refused():
    ours = os.getpid()
    env = environments.load(
        lambda: gymnasium.wrappers.TimeLimit(Counter(), 5 if os.getpid() == ours else 9), actors=1
    )
    for _ in range(2):
        with pytest.raises(ValueError, match="time limit is 5 in this process, but 9 in a worker"):
            env.reset()


def test_the_global_generators_follow_the_seed_with_any_number_of_actors():
    def seen(seed, actors):
        np.random.seed(0)
        return play(environments.load(simulators.Noisy, 2, seed, actors=actors), 6).observation

    first = seen(0, 1)
    np.testing.assert_equal(first, seen(0, 2))
    assert len(np.unique(first[..., 1])) > 8 and not np.isin(first[0], first[1]).any()
    np.testing.assert_equal(seen(None, 1), seen(None, 1))


def test_a_worker_that_dies_in_the_middle_of_a_reply_is_replaced():
    env = environments.load(simulators.Camera, 2, actors=2)
    env.reset()
    with pytest.warns(UserWarning, match="status 3"):
        assert env.step(np.array([0, 1])).step_type.tolist() == [MID, LAST]


def test_closing_waits_for_every_member(tmp_path, monkeypatch):
    class Slow(Counter):
        def close(self):
            if hasattr(self, "name"):
                time.sleep(0.2)
                (tmp_path / str(self.name)).touch()

    monkeypatch.setattr(process, "_SECONDS_TO_END", 0.1)
    env = environments.load(Slow, 3, seed=0, actors=1)
    env.reset()
    env.close()
    assert len(list(tmp_path.iterdir())) == 3


def test_a_step_that_hangs_does_not_hold_up_a_stop(monkeypatch):
    monkeypatch.setattr(process, "_LEAST_PATIENCE", 0.1)
    env = environments.load(Counter, actors=1, seconds=1000)
    env.reset()
    workers = workers_of(env)
    with pytest.raises(RuntimeError, match="hangs"), _signals.deferred():
        signal.raise_signal(signal.SIGTERM)
        env.step(ZEROS[:1])
    assert have_ended(workers)


def test_the_runs_thread_limit_does_not_raise_a_workers_share(monkeypatch):
    monkeypatch.setattr(_threads, "usable_cpus", lambda: 8)
    for exported, share in (("8", "4"), ("3", "3")):
        monkeypatch.setenv("OMP_NUM_THREADS", exported)
        env = environments.load(Counter, 2, actors=2)
        env.reset()
        assert [info["threads"] for info in env.get_info()] == [share] * 2
        env.close()
