"""What a run keeps of its buffer, in memory and in checkpoints."""

import numpy as np
import pytest
import tensorflow as tf

from tests import toy_envs
from tests.own_parts import Plain
from tfa_ext import environments
from tfa_ext.training import Run

WALK = "tests.toy_envs:Walk"


def newest(folder):
    return max((folder / "checkpoints").glob("step-*"))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_a_checkpoint_holds_the_rows_that_exist_or_none(tmp_path):
    first = Run(Plain, WALK, tmp_path, verbose=False, buffer_size=10**6, priority_exponent=0.5)
    first.learn(100)
    assert size_of(newest(tmp_path)) < 300_000
    run = Run.load(tmp_path, trust=True, verbose=False, checkpoint_buffer=False)
    for draw in (lambda buffer: buffer.gather_all(), lambda buffer: buffer.sample(64, 2)):
        np.testing.assert_equal(
            *(tf.nest.map_structure(np.asarray, draw(r.buffer)) for r in (run, first))
        )
    run.learn(200)
    assert size_of(newest(tmp_path)) < 30_000

    # The warm-up takes 50 steps, and no later resume makes up for their updates.
    run = Run.load(tmp_path, trust=True, verbose=False, checkpoint_buffer=True)
    updates = int(run.agent.train_step_counter)
    assert run.buffer.num_frames() == 0
    assert run.learn(260).agent.train_step_counter == updates + 5
    run = Run.load(tmp_path, trust=True, verbose=False)
    assert run.buffer.num_frames() >= 60
    assert run.learn(280).agent.train_step_counter == updates + 15

    (rows := next(newest(tmp_path).glob("buffer.*"))).write_bytes(rows.read_bytes()[:-4])
    with pytest.warns(UserWarning, match="is damaged"):
        assert Run.load(tmp_path, trust=True).steps == 260


def test_a_run_stores_each_frame_once_by_itself(tmp_path):
    sizes = {"buffer_size": 200, "warmup_steps": 290, "eval_episodes": 1, "xla": False}
    run = Run("dqn", toy_envs.stacked, tmp_path, verbose=False, **sizes).learn(300)
    recurrent = Run("recurrent_dqn", toy_envs.stacked, buffer_size=200, num_envs=2)
    for each, field in ((run, "observation"), (recurrent, "observation.observation")):
        assert each.buffer._header.layout["frame_stacks"] == {field: 4}
    rows = Run.load(tmp_path, trust=True).buffer.gather_all()
    stacks, first = rows.observation.numpy(), rows.is_first().numpy()
    assert (stacks[first] == stacks[first][:, -1:]).all()
    assert (stacks[:, 1:, :-1] == stacks[:, :-1, 1:])[~first[:, 1:]].all()
    assert len(np.unique(stacks[:, :, -1].reshape(200, -1), axis=0)) == 200


def test_only_environments_that_are_sure_to_stack_say_so():
    def depth(env=toy_envs.stacked, **options):
        return environments.load(env, **options).frame_stack

    assert [depth(), depth(padding="zero"), depth(max_episode_steps=9)] == [4, 4, 4]
    assert [depth(padding="own"), depth(flips=True), depth("CartPole-v1")] == [1, 1, 1]
    pytest.importorskip("envpool")
    assert [depth("envpool/Pong-v5", stack_num=3), depth("envpool/CartPole-v1")] == [3, 1]
