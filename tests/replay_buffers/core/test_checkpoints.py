"""`tf.train.Checkpoint` of buffers. The staged rows here also guard `_trackable_children`."""

import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext import replay_buffers as rb
from tfa_ext.replay_buffers._core import header

PLANS = [[9, 2], [4, (3, "limit")]]
KINDS = {
    "sequence": lambda: rb.SequenceReplayBuffer(R.SPEC, 2, 30, stride=2),
    "prioritized": lambda: rb.PrioritizedSequenceReplayBuffer(R.SPEC, 2, 30),
    "episodic": lambda: rb.EpisodicReplayBuffer(R.SPEC, 12),
    "stateful": lambda: rb.StatefulEpisodicReplayBuffer(rb.EpisodicReplayBuffer(R.SPEC, 12), 2),
}


@pytest.mark.quick
@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_a_restored_buffer_goes_on_as_the_original(make, tmp_path):
    original, restored, columns = make(), make(), R.columns(PLANS, 60)
    for column in columns[:43]:
        original.add_batch(R.to_trajectory(column))
    # Neither this buffer's index nor its staged rows may survive the restore.
    R.fill(restored, [[1], [2]], 50)
    restored.sample(16, 3)
    R.fill(restored, [[1], [2]], 3)

    path = tf.train.Checkpoint(buffer=original).save(str(tmp_path / "buffer"))
    tf.train.Checkpoint(buffer=restored).restore(path).assert_consumed()
    for buffer in (original, restored):
        for column in columns[43:]:
            buffer.add_batch(R.to_trajectory(column))
    assert R.to_rows(restored.gather_all()) == R.to_rows(original.gather_all())
    assert R.to_rows(restored.sample(16, 3)[0]) == R.to_rows(original.sample(16, 3)[0])


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, monkeypatch):
    path = tf.train.Checkpoint(b=rb.SequenceReplayBuffer(R.SPEC, 2, 30)).save(str(tmp_path / "b"))
    other = rb.SequenceReplayBuffer(R.SPEC, 3, 20)
    added = R.fill(other, [[4]] * 3, 2)
    with pytest.raises(ValueError, match="batch_size=2.*3"):
        tf.train.Checkpoint(b=other).restore(path)
    monkeypatch.setattr(header, "_FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade"):
        tf.train.Checkpoint(b=other).restore(path)
    assert R.to_rows(other.gather_all()) == tuple(zip(*added))
