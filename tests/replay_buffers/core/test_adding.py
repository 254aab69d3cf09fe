"""What buffers accept, and what they refuse without losing anything."""

import collections

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers import dynamic_episode_driver, dynamic_step_driver, py_driver, tf_driver
from tf_agents.environments import TFPyEnvironment, suite_gym
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.train import Actor

from tests import rows as R
from tfa_ext import environments, shapes
from tfa_ext.replay_buffers import (
    EpisodicReplayBuffer,
    SequenceReplayBuffer,
    StatefulEpisodicReplayBuffer,
)


def build(kind, spec=R.SPEC, batch_size=2):
    if kind == "sequence":
        return SequenceReplayBuffer(spec, batch_size, 200)
    if kind == "stateful":
        return StatefulEpisodicReplayBuffer(EpisodicReplayBuffer(spec), batch_size)
    return EpisodicReplayBuffer(spec)


def drive(name, kind):
    """Returns a buffer, and the rows that the driver sent to it."""
    seen = []
    if name in ("py", "unbatched", "actor"):
        env = (
            environments.load("CartPole-v1", 2, 0)
            if name == "py"
            else suite_gym.load("CartPole-v1")
        )
        policy = RandomPyPolicy(env.time_step_spec(), env.action_spec(), seed=0)
        buffer = build(kind, policy.trajectory_spec, env.batch_size or 1)
        observers = [
            buffer.add_batch,
            lambda row: seen.extend(np.reshape(row.observation, [-1, 4])),
        ]
        if name == "actor":
            Actor(env, policy, tf.Variable(0), steps_per_run=60, observers=observers).run()
        else:
            py_driver.PyDriver(env, policy, observers, max_steps=60).run(env.reset())
        return buffer, seen
    env = TFPyEnvironment(environments.load("CartPole-v1", 2, 0))
    policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
    buffer = build(kind, policy.trajectory_spec)
    observers = [
        buffer.add_batch,
        lambda row: tf.numpy_function(lambda rows: seen.extend(rows.copy()), [row.observation], []),
    ]
    if name == "step":
        dynamic_step_driver.DynamicStepDriver(env, policy, observers, num_steps=60).run()
    elif name == "episode":
        driver = dynamic_episode_driver.DynamicEpisodeDriver(env, policy, observers, num_episodes=3)
        tf.function(driver.run)()
    else:
        tf_driver.TFDriver(env, policy, observers, max_steps=60).run(env.reset())
    return buffer, seen


@pytest.mark.parametrize("kind", ["sequence", "episodic", "stateful"])
@pytest.mark.parametrize("driver", ["step", "episode", "tf", "py", "unbatched", "actor"])
def test_every_driver_delivers_every_row(driver, kind):
    buffer, seen = drive(driver, kind)
    stored = buffer.gather_all().observation.numpy().reshape(-1, 4)
    assert len(seen) > 30
    assert sorted(map(tuple, stored)) == sorted(map(tuple, seen))


def test_a_second_episode_driver_run_cuts_the_open_episodes():
    env = TFPyEnvironment(environments.load("CartPole-v1", 3, seed=0))
    policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
    buffer = EpisodicReplayBuffer(policy.trajectory_spec)
    driver = dynamic_episode_driver.DynamicEpisodeDriver(env, policy, [buffer.add_batch])
    driver.run()
    driver.run()
    episodes = list(buffer.as_dataset(single_deterministic_pass=True))
    assert len(episodes) >= 6
    assert not all(episode.is_boundary()[-1] for episode in episodes)
    for episode in episodes:
        assert list(episode.is_first().numpy()) == [True] + [False] * (len(episode.reward) - 1)
        assert not shapes.valid_mask(episode)[-1]


@pytest.fixture(scope="module", params=["sequence", "episodic"])
def filled(request):
    buffer = build(request.param)
    R.fill(buffer, [[3], [4]], 2)
    return buffer


GOOD = R.to_trajectory(R.columns([[3], [4]], 3)[2])


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            GOOD._replace(observation=np.zeros((2, 4), np.float32)),
            r"observation.*\(2, 4\).*\(2, 3\)",
        ),
        (GOOD._replace(reward=np.zeros(3, np.float32)), r"reward.*\(3,\).*\(2,\)"),
        (GOOD._replace(reward=np.float32(0)), r"reward.*\(\).*\(2,\)"),
        (GOOD._replace(action=np.zeros(2, np.float32)), "action.*float32.*int64"),
        (GOOD._replace(discount=np.ones(2, bool)), "discount.*bool.*float32"),
        (GOOD._replace(step_type=np.full(2, 2**40)), "step_type.*cannot store"),
        (GOOD._replace(reward=np.full(2, 1e300)), "reward.*cannot store"),
        (GOOD._replace(policy_info={"extra": np.zeros(2)}), "policy_info.*extra"),
        (tf.nest.map_structure(lambda field: field[:1], GOOD), "size 1"),
        (tf.nest.map_structure(lambda field: field[None], GOOD), "one outer dimension"),
    ],
)
def test_a_bad_row_is_named_and_changes_nothing(filled, row, message, in_graph):
    before = R.to_rows(filled.gather_all())
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        (tf.function(filled.add_batch) if in_graph else filled.add_batch)(row)
    assert R.to_rows(filled.gather_all()) == before


def test_shapes_that_are_unknown_when_tracing_are_checked_when_running(filled):
    loose = tf.nest.map_structure(
        lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), R.SPEC
    )
    add = tf.function(filled.add_batch, input_signature=[loose])
    before = R.to_rows(filled.gather_all())
    with pytest.raises(tf.errors.InvalidArgumentError, match="reward"):
        add(GOOD._replace(reward=np.zeros(3, np.float32)))
    with pytest.raises(tf.errors.InvalidArgumentError):
        add(tf.nest.map_structure(lambda field: field[:1], GOOD))
    assert R.to_rows(filled.gather_all()) == before


@pytest.mark.quick
@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize("kind", ["sequence", "episodic"])
def test_any_nest_and_dtype_comes_back_as_it_went_in(kind, in_graph):
    observation = collections.OrderedDict(
        wide=np.array([[1 + 1e-12]]),
        count=np.array([2**40]),
        flags=np.array([[True, False]]),
        pixels=np.full((1, 2, 2), 200, np.uint8),
        text=np.array([b"north"], object),
    )
    state = [np.ones((1, 2), np.float32), np.zeros((1, 2), np.float32)]
    rows = [
        R.to_trajectory([row])._replace(observation=observation, policy_info=state)
        for row in R.episode(1)
    ]
    spec = tf.nest.map_structure(
        lambda x: tf.TensorSpec(x.shape[1:], tf.constant(x).dtype), rows[0]
    )
    buffer = build(kind, spec, batch_size=1)
    add = tf.function(buffer.add_batch) if in_graph else buffer.add_batch
    for row in rows:
        add(row._replace(reward=row.reward.astype(np.float64), policy_info=tuple(state)))
    for experience, _ in (buffer.sample(1, 2), next(iter(buffer.as_dataset(1, 2)))):
        for stored, given in zip(tf.nest.flatten(experience), tf.nest.flatten(rows[0])):
            np.testing.assert_array_equal(stored[:, 0], given)
            assert stored.dtype == tf.constant(given).dtype


@pytest.mark.parametrize("kind", ["sequence", "episodic"])
def test_the_caller_may_reuse_its_arrays(kind):
    buffer, row = build(kind, batch_size=1), R.to_trajectory(R.episode(3)[:1])
    for step in range(4):
        row.reward[0] = step
        buffer.add_batch(row)
    assert list(buffer.gather_all().reward[0].numpy()) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SequenceReplayBuffer(R.SPEC, 1000, 10**10), "GiB.*max_length"),
        (lambda: SequenceReplayBuffer(R.SPEC, 10**12, 1), "GiB.*batch_size"),
        (lambda: EpisodicReplayBuffer(R.SPEC, max_frames=10**13), "GiB.*max_frames"),
        (lambda: EpisodicReplayBuffer(R.SPEC, capacity=10**13), "GiB.*capacity"),
        (lambda: EpisodicReplayBuffer(R.SPEC, capacity=0), "capacity"),
        (lambda: SequenceReplayBuffer(R.SPEC, None), "batch_size"),
        (lambda: SequenceReplayBuffer(R.SPEC, 1, stride=0), "stride"),
        (lambda: SequenceReplayBuffer(R.SPEC, 1, episode_ends="drop"), "episode_ends"),
        (lambda: SequenceReplayBuffer(R.SPEC, 1, dataset_window_shift=0), "dataset_window_shift"),
        (lambda: SequenceReplayBuffer(R.SPEC, 1, stride=2, sparse_state=True), "StateRecording"),
        (lambda: SequenceReplayBuffer(tf.TensorSpec([None]), 1), "fixed shape"),
    ],
)
def test_impossible_buffers_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("kind", ["sequence", "episodic"])
def test_a_compiled_add_copies_nothing_of_the_buffers_size(kind):
    rows, options = 2 * 617, {"thread_safe": False}
    buffer = (
        SequenceReplayBuffer(R.SPEC, 2, rows // 2, stride=2, **options)
        if kind == "sequence"
        else EpisodicReplayBuffer(R.SPEC, 10, max_frames=rows, **options)
    )
    row = R.to_trajectory(R.columns([[3], [3]], 1)[0])

    def add(step):
        buffer.add_batch(row._replace(step_type=tf.fill([2], step % 3)))
        return [step + 1]

    loop = tf.function(lambda: tf.while_loop(lambda step: step < 9, add, [0]), jit_compile=True)
    program = loop.experimental_get_compiler_ir()(stage="optimized_hlo").partition("ENTRY")[0]
    large = [line for line in program.splitlines() if f"[{rows}]" in line.partition("(")[0]]
    assert large
    assert not [line for line in large if " copy(" in line]


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["sequence", "episodic"])
def test_a_value_that_is_no_string_is_refused_and_costs_no_other_row(kind):
    buffer = build(kind, R.SPEC._replace(policy_info=tf.TensorSpec([], tf.string)), batch_size=1)
    rows = [R.to_trajectory(row) for row in R.episode(9)]
    good = [b"ends in NUL\0", "λ", tf.constant(b"tensor\0")]
    for row, value in zip(rows, good):
        buffer.add_batch(row._replace(policy_info=value))
    for bad in (None, 7, "\ud800", np.array(object())):
        with pytest.raises(ValueError, match="policy_info.*UTF-8"):
            buffer.add_batch(rows[3]._replace(policy_info=bad))
    stored = buffer.gather_all().policy_info.numpy().tolist()
    assert stored == [[b"ends in NUL\0", "λ".encode(), b"tensor\0"]]
