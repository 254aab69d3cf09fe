import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext.replay_buffers import EpisodicReplayBuffer, SequenceReplayBuffer

SPEC = R.SPEC._replace(observation=tf.TensorSpec([27, 30], tf.bool))


@pytest.mark.parametrize("kind", [SequenceReplayBuffer, EpisodicReplayBuffer])
def test_booleans_come_back_on_every_path(kind):
    buffer = kind(SPEC, 1)
    rows = R.to_trajectory(R.episode(39))
    flags = np.random.default_rng(0).random((40, 27, 30)) < 0.5
    rows = rows._replace(observation=flags)
    for step in range(40):
        add = tf.function(buffer.add_batch) if step == 20 else buffer.add_batch
        add(tf.nest.map_structure(lambda field, step=step: field[step, None], rows))
    np.testing.assert_array_equal(buffer.gather_all().observation[0], flags)
    for window in buffer.sample(5, 2)[0].observation.numpy():
        assert (window[0] == flags).all(axis=(1, 2)).any()


def test_a_boolean_takes_a_bit():
    held = sum(v.numpy().nbytes for v in SequenceReplayBuffer(SPEC, 1, 1000).variables())
    assert held < 1000 * (810 / 8 + 30)
