"""What buffers and their datasets leave behind."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext import replay_buffers as rb
from tfa_ext._tf import _graph

GOALS = R.SPEC._replace(
    observation=dict.fromkeys(["achieved_goal", "desired_goal"], R.SPEC.observation)
)
KINDS = {
    "prioritized": lambda: rb.PrioritizedSequenceReplayBuffer(GOALS, 1, 20),
    "hindsight": lambda: rb.HindsightReplayBuffer(
        GOALS, 1, 20, compute_reward=lambda achieved, *_: achieved[:, 0]
    ),
    "episodic": lambda: rb.EpisodicReplayBuffer(GOALS, 10),
}


def filled(kind):
    buffer = KINDS[kind]()
    for row in map(R.to_trajectory, R.episode(3)):
        buffer.add_batch(
            row._replace(observation=dict.fromkeys(GOALS.observation, row.observation))
        )
    return buffer


@pytest.mark.parametrize("kind", KINDS)
def test_a_dropped_buffer_is_freed_once_its_iterator_is(kind, tmp_path):
    buffer = filled(kind)
    iterator = iter(buffer.as_dataset(2, 2))
    references = [weakref.ref(part) for part in (buffer, *buffer._saved.values())]
    del buffer
    gc.collect()
    assert np.all(next(iterator)[0].step_type[:, 0] != R.LAST)
    tf.train.Checkpoint(buffer=references[0]()).write(str(tmp_path / "buffer"))
    del iterator
    # Freeing a graph lets go of the next ring of objects.
    while gc.collect():
        pass
    assert not [reference() for reference in references if reference() is not None]


def test_new_datasets_share_one_compiled_draw_and_one_pass(monkeypatch):
    compiled, calls = _graph.compiled, []
    monkeypatch.setattr(_graph, "compiled", lambda *args: calls.append(1) or compiled(*args))

    class Scaled(rb.TFUniformReplayBuffer):
        def _get_next(self, *args):
            return count * super()._get_next(*args)[0], ()

    buffer = Scaled(tf.TensorSpec([]), 1)
    for count in (1, 2, 3):
        buffer.add_batch(np.float32(count))
        assert next(iter(buffer.as_dataset(64)))[0].numpy().max() == count**2
        assert len(list(buffer.as_dataset(single_deterministic_pass=True))) == count
    assert len(calls) == 1
    assert buffer.as_dataset(None, None, None, True) is buffer.as_dataset(None, None, None, True)


def test_a_buffer_with_no_hook_of_the_users_builds_each_dataset_once():
    buffer = rb.TFUniformReplayBuffer(tf.TensorSpec([]), 1)
    assert buffer.as_dataset(4) is buffer.as_dataset(4) is not buffer.as_dataset(5)
