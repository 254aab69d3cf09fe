"""Recorded state that is kept only where a window can start."""

import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext.policies import StateRecordingPolicy
from tfa_ext.policies._state_recording import RecordedInfo
from tfa_ext.replay_buffers import SequenceReplayBuffer


@pytest.mark.parametrize("in_graph", [False, True])
def test_sparse_state_is_right_at_row_0_and_small(in_graph):
    spec = R.SPEC._replace(policy_info=RecordedInfo((tf.TensorSpec([64]),), ()))
    sparse, dense = (
        SequenceReplayBuffer(spec, 2, 61, stride=5, sparse_state=flag) for flag in (True, False)
    )
    add = tf.function(sparse.add_batch) if in_graph else sparse.add_batch

    def state_of(rows):
        """Unique to each row, but the same at every episode's start, as a policy's is."""
        observation = np.asarray(rows.observation)
        return (observation @ np.float32([1e4, 100, 1])) * (observation[..., 2] > 0) + 0.5

    for column in R.columns([[1, 23, 6, 5], [11, (7, "cut")]], 150):
        rows = R.to_trajectory(column)
        add(rows._replace(policy_info=RecordedInfo((np.tile(state_of(rows)[:, None], 64),), ())))
    windows, _ = sparse.sample(500, 3)
    np.testing.assert_array_equal(
        StateRecordingPolicy.initial_state(windows)[0][:, 7], state_of(windows)[:, 0]
    )
    sizes = [sum(v.numpy().nbytes for v in buffer.variables()) for buffer in (sparse, dense)]
    assert sizes[0] < 0.4 * sizes[1]
