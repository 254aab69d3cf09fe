"""The ways in which callers handle episode ids."""

import functools
import threading

import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext.replay_buffers import EpisodicReplayBuffer, StatefulEpisodicReplayBuffer
from tfa_ext.replay_buffers._core.snapshot import Snapshots

Refused = tf.errors.InvalidArgumentError


def add(buffer, rows, ids):
    return buffer.add_batch(R.to_trajectory(rows), tf.constant(ids, tf.int64)).numpy()


@functools.lru_cache(1)
def whole_pass(buffer):
    return buffer.as_dataset(single_deterministic_pass=True)


def episodes_of(buffer):
    return [list(R.to_rows(rows)) for rows in whole_pass(buffer)]


@pytest.mark.parametrize("end", ["terminal", "no_boundary"])
@pytest.mark.parametrize(("first", "gap"), [(0, 1), (1, 1), (7, 10)])
def test_a_caller_may_count_ids_itself(first, gap, end):
    buffer = EpisodicReplayBuffer(R.SPEC, capacity=3, completed_only=True)
    episodes = [R.episode(4, end, number=number) for number in range(7)]
    for number, rows in enumerate([*episodes, R.episode(1, "cut")]):
        for row in rows:
            assert add(buffer, [row], [first + gap * number]) == first + gap * number
    assert episodes_of(buffer) == episodes[-2:]
    assert set(buffer.sample(50)[1].ids.numpy()) == {first + gap * 5, first + gap * 6}


def test_counting_a_row_early_is_explained():
    buffer, rows = EpisodicReplayBuffer(R.SPEC), R.episode(2)
    for row in rows[:-1]:
        add(buffer, [row], [0])
    with pytest.raises(Refused, match=r"after `traj.is_boundary\(\)`"):
        add(buffer, rows[-1:], [1])
    add(buffer, rows[-1:], [0])
    assert episodes_of(buffer) == [rows]


def test_stale_repeated_and_misshapen_ids_are_refused():
    buffer = EpisodicReplayBuffer(R.SPEC, capacity=2)
    first, mid = R.episode(3)[:2]
    ids = add(buffer, [first, first], [-1, -1])
    ids = add(buffer, [first, first], ids)
    before = episodes_of(buffer)
    with pytest.raises(Refused, match="stale.*capacity=2"):
        add(buffer, [mid, mid], [0, ids[1]])
    with pytest.raises(Refused, match="repeated"):
        add(buffer, [mid, mid], [ids[0], ids[0]])
    with pytest.raises(ValueError, match=r"episode_ids.*\(2,\)"):
        add(buffer, [mid, mid], ids[:1])
    assert episodes_of(buffer) == before
    assert list(buffer.get_valid_ids_mask([-1, 0, 2, 3, 4]).numpy()) == [0, 0, 1, 1, 0]
    np.testing.assert_array_equal(add(buffer, [mid, mid], ids), ids)


def test_more_running_episodes_than_capacity_is_an_error():
    buffer, first = EpisodicReplayBuffer(R.SPEC, capacity=2), R.episode(3)[0]
    with pytest.raises(ValueError, match="capacity=2"):
        buffer.add_batch(R.to_trajectory([first] * 3))
    add(buffer, [first], [-1])
    add(buffer, [first], [-1])
    with pytest.raises(Refused, match="capacity=2"):
        add(buffer, [first], [-1])
    assert episodes_of(buffer) == [[first], [first]]


def test_a_long_episode_outlives_many_short_ones():
    buffer = EpisodicReplayBuffer(R.SPEC, capacity=3)
    R.fill(buffer, [[300], [1]], 301)
    assert episodes_of(buffer)[0] == R.episode(300)


@pytest.mark.parametrize("max_frames", [None, 12])
def test_an_abandoned_episode_ages_out_alone(max_frames):
    buffer = EpisodicReplayBuffer(R.SPEC, capacity=4, max_frames=max_frames)
    add(buffer, R.episode(3)[:1], [-1])
    writer = StatefulEpisodicReplayBuffer(buffer)
    for number in range(8):
        for row in R.episode(2, number=number):
            writer.add_batch(R.to_trajectory(row))
        assert buffer.num_frames() == min(1 + 3 * (number + 1), 12)
        assert len(episodes_of(buffer)) == min(number + 2, 4)
    assert [rows[0].episode for rows in episodes_of(buffer)] == [4, 5, 6, 7]


def test_an_idle_episode_does_not_pin_the_storage():
    buffer = EpisodicReplayBuffer(R.SPEC, capacity=4)
    buffer.add_sequence(R.to_trajectory(R.episode(3)))
    sizes = []
    for _ in range(2):
        R.fill(buffer, [[9]], 1000)
        buffer.num_frames()
        sizes.append(sum(variable.numpy().nbytes for variable in buffer.variables))
    assert sizes[0] == sizes[1]


def test_an_episode_that_outgrows_max_frames_fails_at_that_row():
    buffer, rows = EpisodicReplayBuffer(R.SPEC, max_frames=10), R.episode(20)
    for row in rows[:10]:
        buffer.add_batch(R.to_trajectory(row))
    with pytest.raises(Refused, match="max_frames=10"):
        buffer.add_batch(R.to_trajectory(rows[10]))
    assert episodes_of(buffer) == [rows[:10]]


def test_sequences_mix_with_batches():
    buffer = EpisodicReplayBuffer(R.SPEC, completed_only=True)
    running, whole, pieces = (R.episode(4, number=number) for number in range(3))
    for row in running[:2]:
        buffer.add_batch(R.to_trajectory(row))
    buffer.add_sequence(R.to_trajectory(whole))
    episode_id = buffer.add_sequence(R.to_trajectory(pieces[:2]), buffer.create_episode_ids())
    for row in running[2:]:
        buffer.add_batch(R.to_trajectory(row))
    assert episodes_of(buffer) == [running, whole]
    buffer.add_sequence(R.to_trajectory(pieces[2:]), episode_id)
    assert episodes_of(buffer) == [running, whole, pieces]
    assert set(R.to_rows(buffer.sample(60)[0])) == set(map(tuple, [running, whole, pieces]))
    with pytest.raises(Refused, match="one episode"):
        buffer.add_sequence(R.to_trajectory(whole + pieces))


def test_ids_outlast_a_clear():
    buffer, rows = EpisodicReplayBuffer(R.SPEC), R.episode(3)
    ids = add(buffer, rows[:1], [-1])
    buffer.clear()
    assert not buffer.can_sample()
    for row in rows[1:]:
        ids = add(buffer, [row], ids)
    assert episodes_of(buffer) == [rows[1:]]
    assert buffer.num_writes == 3


def test_clearing_all_variables_starts_the_ids_again():
    buffer, rows = EpisodicReplayBuffer(R.SPEC), R.episode(3)
    writer = StatefulEpisodicReplayBuffer(buffer, 2)
    R.fill(writer, [[1], [2]], 7)
    writer._clear(clear_all_variables=True)
    assert not buffer.get_valid_ids_mask(range(9)).numpy().any()
    for row in rows:
        assert list(writer.add_batch(R.to_trajectory([row, row])).numpy()) == [0, 1]
    assert episodes_of(buffer) == [rows, rows]


@pytest.mark.quick
def test_a_checkpoint_holds_a_writers_ids_of_the_same_moment_as_its_rows(tmp_path, monkeypatch):
    shared = EpisodicReplayBuffer(R.SPEC, capacity=4)
    writer, rows, done = StatefulEpisodicReplayBuffer(shared), R.stream([1]), threading.Event()
    adds = [tf.function(writer.add_batch), writer.add_batch, writer.add_batch]
    checkpoint = tf.train.Checkpoint(writer=writer)

    def add_once_each():
        for add in adds:
            add(R.to_trajectory(next(rows)))

    def keep_adding():
        while not done.is_set():
            add_once_each()

    add_once_each()
    thread, paths = threading.Thread(target=keep_adding), []
    thread.start()
    try:
        for number in range(30):
            paths.append(checkpoint.write(f"{tmp_path}/{number}"))
            if number % 3 == 0:
                tf.train.Checkpoint(buffer=shared).write(f"{tmp_path}/alone")
    finally:
        done.set()
        thread.join()

    # A thread seldom gets in just around the read of the rows, so one save is made to suffer that.
    def read_between_adds(snapshots, read_all=Snapshots._read_all):
        add_once_each()
        values = read_all(snapshots)
        add_once_each()
        return values

    monkeypatch.setattr(Snapshots, "_read_all", read_between_adds)
    paths.append(checkpoint.write(f"{tmp_path}/between"))
    newest = set()
    for path in paths:
        assert tf.train.load_variable(path, "writer/_episode_ids/.ATTRIBUTES/VARIABLE_VALUE") >= 0
        checkpoint.read(path).assert_consumed()
        # The stream numbers its episodes as the buffer does.
        episode = R.to_rows(shared.gather_all())[0][-1].episode
        assert writer.episode_ids == episode
        newest.add(episode)
    assert len(newest) > 1


def test_extracted_pieces_extend_another_buffer():
    local, shared = EpisodicReplayBuffer(R.SPEC, capacity=2), EpisodicReplayBuffer(R.SPEC)
    collector = StatefulEpisodicReplayBuffer(shared, num_episodes=2)
    columns = R.columns([[4], [9]], 5)
    for part in (columns[:3], columns[3:]):
        for column in part:
            local.add_batch(R.to_trajectory(column))
        extracted = local.extract([0, 1], clear_data=True)
        assert list(extracted.length.numpy()) == [len(part)] * 2
        assert local.num_frames() == 0
        collector.extend_episodes([0, 1], extracted)
    assert list(extracted.completed.numpy()) == [1, 0]
    assert episodes_of(shared) == [list(rows) for rows in zip(*columns)]


def test_a_finished_episode_can_be_extracted_and_cleared():
    buffer = EpisodicReplayBuffer(R.SPEC, capacity=4)
    R.fill(buffer, [[2]], 8)
    assert list(buffer.extract([1, 3], clear_data=True).length.numpy()) == [3, 0]
    assert buffer.num_frames() == 5
    assert set(buffer.sample(50)[1].ids.numpy()) == {0, 2}
