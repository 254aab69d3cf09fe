"""What only a buffer on a Reverb server does."""

import gc
import itertools
import time
import weakref

import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.replay_buffers import reverb_replay_buffer

from tests import rows as R
from tests.replay_buffers.servers import start_server
from tfa_ext import environments
from tfa_ext.replay_buffers import ReverbObserver, ReverbReplayBuffer


def test_the_stock_reverb_buffer_reads_what_our_observer_writes():
    env = environments.load("CartPole-v1", 3, seed=0)
    tf_env = TFPyEnvironment(env)
    policy = RandomTFPolicy(tf_env.time_step_spec(), tf_env.action_spec())
    server, address = start_server(policy.trajectory_spec)
    observer = ReverbObserver(policy.trajectory_spec, "rows", 4, address)
    DynamicStepDriver(tf_env, policy, [observer], num_steps=30).run()
    observer.flush()
    stock = reverb_replay_buffer.ReverbReplayBuffer(policy.trajectory_spec, "rows", 4, address)
    experience, _ = next(iter(stock.as_dataset(5, num_steps=4)))
    assert experience.observation.shape == (5, 4, 4)
    assert stock.num_frames() >= 21
    server.stop()


def test_mistakes_with_a_server_are_named():
    server, address = start_server(R.SPEC)
    with pytest.raises(ValueError, match="no table 'other', but only: rows"):
        ReverbObserver(R.SPEC, "other", 2, address)
    with pytest.raises(ValueError, match="same agent and settings"):
        ReverbObserver(R.SPEC._replace(observation=tf.TensorSpec([4])), "rows", 2, address)
    buffer = ReverbReplayBuffer(R.SPEC, "rows", 2, address)
    with pytest.raises(ValueError, match="windows of 2 rows"):
        buffer.sample(1, 3)
    R.fill(buffer, [[5]], 4)
    with pytest.raises(ValueError, match="size 2, but earlier ones had 1"):
        R.fill(buffer, [[5], [5]], 1)
    assert buffer.num_frames() == 3
    server.stop()
    started = time.monotonic()
    with pytest.raises(ConnectionError, match=f"No Reverb server answers at {address}"):
        buffer.sample(4)
    assert time.monotonic() - started < 60


def test_a_dropped_buffer_is_freed_though_graphs_have_called_it():
    server, address = start_server(R.SPEC)
    buffer = ReverbReplayBuffer(R.SPEC, "rows", 2, address)
    add = tf.function(buffer.add_batch)
    for row in R.episode(2):
        add(R.to_trajectory([row]))
    assert next(iter(buffer.as_dataset(3)))[0].reward.shape == (3, 2)
    references = [weakref.ref(buffer), weakref.ref(buffer._observer)]
    del buffer, add
    while gc.collect():
        pass
    assert [reference() for reference in references] == [None, None]
    server.stop()


def test_an_observer_packs_episodes_end_to_end():
    server, address = start_server(R.SPEC)
    observer = ReverbObserver(R.SPEC, "rows", 6, address, stride=3, episode_ends="pack")
    columns = R.columns([[2, (7, "limit")], [(4, "cut"), (1, "no_boundary"), 3]], 20)
    for column in columns:
        observer(R.to_trajectory(column))
    observer.flush()
    windows = set(R.to_rows(ReverbReplayBuffer(R.SPEC, "rows", 6, address).sample(400)[0]))
    leading = {
        row
        for rows in zip(*columns)
        for row, following in itertools.pairwise(rows[:16])
        if row.step % 3 == 0 and row.step_type != R.LAST
        if following.step_type != R.FIRST or row.true_end
    }
    assert leading <= {window[0] for window in windows}
    assert any(len({row.env for row in window}) == 2 for window in windows)
    for window in windows:
        for before, after in itertools.pairwise(window):
            goes_on = after[:3] == (before.env, before.episode, before.step + 1)
            assert goes_on or after.step_type != R.MID
    server.stop()
