"""However episodes are written and read, each reward counts once, or the call is refused."""

import functools

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.trajectories import trajectory

from tests import rows as R
from tfa_ext import datasets, shapes
from tfa_ext import replay_buffers as rb

WINDOW = 3
OPTIONS = {"seed": 0, "jit_compile": False}
BUFFERS = {
    "episodic": lambda: rb.EpisodicReplayBuffer(R.SPEC, 20, **OPTIONS),
    "episodic_pad": lambda: rb.EpisodicReplayBuffer(R.SPEC, 20, episode_ends="pad", **OPTIONS),
    "pad": lambda: rb.SequenceReplayBuffer(R.SPEC, 1, 60, **OPTIONS),
    "pack": lambda: rb.SequenceReplayBuffer(
        R.SPEC, 1, 60, episode_ends="pack", stride=2, **OPTIONS
    ),
    "skip": lambda: rb.SequenceReplayBuffer(R.SPEC, 1, 60, episode_ends="skip", **OPTIONS),
    "prioritized": lambda: rb.PrioritizedSequenceReplayBuffer(R.SPEC, 1, 60, **OPTIONS),
}
LENGTHS = st.lists(st.integers(WINDOW, 6), min_size=1, max_size=4)


def numbered(lengths, end):
    """Episodes whose rewards count 1, 2, 3, ... through all of them."""
    episodes, paid = [], 0
    for number, length in enumerate(lengths):
        episode = R.to_trajectory(R.episode(length, end, number=number))
        episode.reward[:length] = paid + 1 + np.arange(length)
        episodes.append(episode)
        paid += length
    return episodes


def stock_episode(rows, discount=None):
    return trajectory.from_episode(rows.observation, rows.action, (), rows.reward, discount)


def row_by_row(buffer, episodes):
    for episode in episodes:
        for at in range(len(episode.reward)):
            buffer.add_batch(
                tf.nest.map_structure(lambda field, at=at: field[at : at + 1], episode)
            )


WRITERS = {
    "driver": lambda buffer, lengths: row_by_row(buffer, numbered(lengths, "terminal")),
    "time_limits": lambda buffer, lengths: row_by_row(buffer, numbered(lengths, "limit")),
    "by_hand": lambda buffer, lengths: row_by_row(buffer, numbered(lengths, "no_boundary")),
    "from_episode": lambda buffer, lengths: buffer.add_episodes(
        stock_episode(rows, rows.discount) for rows in numbered(lengths, "no_boundary")
    ),
    "datasets": lambda buffer, lengths: buffer.add_episodes(
        datasets.episode(rows.observation, rows.action, rows.reward, terminated=True)
        for rows in numbered(lengths, "no_boundary")
    ),
}


def counted(batches):
    """The rewards that a loss would see, in rising order."""
    return sorted(
        int(reward)
        for rows in batches
        for reward in np.asarray(rows.reward)[shapes.valid_mask(rows).numpy()]
    )


@functools.cache
def shared(kind):
    buffer = BUFFERS[kind]()
    sizes = [(2, None)] * kind.startswith("episodic") + [(2, WINDOW)] * (
        kind not in ("episodic", "skip")
    )
    sizes += [(2, 2)] * (kind == "skip")
    return buffer, [buffer.as_dataset(*size, single_deterministic_pass=True) for size in sizes]


@pytest.mark.parametrize("kind", BUFFERS)
@hypothesis.settings(max_examples=hypothesis.settings().max_examples // 2)
@hypothesis.given(st.sampled_from(list(WRITERS)), LENGTHS)
@hypothesis.example("by_hand", [WINDOW, WINDOW])
@hypothesis.example("driver", [WINDOW])
def test_a_pass_has_each_reward_once_and_samples_reach_them_all(kind, writer, lengths):
    buffer, passes = shared(kind)
    buffer.clear()
    WRITERS[writer](buffer, lengths)
    rewards, is_episodic = list(range(1, sum(lengths) + 1)), kind.startswith("episodic")

    assert counted(buffer.episodes()) == rewards
    assert counted([shapes.pad_and_stack(list(buffer.episodes()))]) == rewards
    assert counted([buffer.gather_all()]) == rewards
    for dataset in passes:
        assert counted(each if is_episodic else each[0] for each in dataset) == rewards

    # A ring's window needs a stored row after its first, so the newest end waits for that.
    waits = writer == "by_hand" and not is_episodic
    samples = [buffer.sample(400, WINDOW)]
    samples += [buffer.sample(100), buffer.sample_packed(100, 8)] if is_episodic else []
    for rows, _ in samples:
        assert set(rewards[: len(rewards) - waits]) <= set(counted([rows])) <= set(rewards)


@hypothesis.given(st.sampled_from(["terminal", "limit", "no_boundary"]), LENGTHS)
def test_stacked_episodes_and_a_stock_buffer_have_each_reward_once(end, lengths):
    episodes, rewards = numbered(lengths, end), list(range(1, sum(lengths) + 1))
    assert counted(episodes) == counted([shapes.pad_and_stack(episodes)]) == rewards
    stock = TFUniformReplayBuffer(R.SPEC, 1, 30)
    row_by_row(stock, episodes[:1])
    assert counted(datasets.from_buffer(stock)) == rewards[: lengths[0]]


def test_a_true_end_on_a_windows_last_row_is_left_to_the_next_window():
    rows = R.episode(4) + R.episode(2, number=1)
    for window in (rows[1:4], rows[:7]):
        assert window[-1].true_end
        assert not shapes.valid_mask(R.to_trajectory(window))[-1]


@pytest.mark.parametrize("rewards", [[0, 0, 0, 1], [1, 1, 1, 1]])
@pytest.mark.parametrize("door", ["episodic", "pad", "write"])
def test_a_last_reward_with_no_known_outcome_is_refused(door, rewards, tmp_path):
    (rows,) = numbered([4], "no_boundary")
    episode = stock_episode(rows._replace(reward=np.float32(rewards)))
    if door == "write":
        pytest.importorskip("minari")
        add = functools.partial(datasets.write, tmp_path / "data")
    else:
        add = shared(door)[0].add_episodes
    with pytest.raises(ValueError, match="Episode 0 .* its reward would be lost.* discount 0"):
        add([episode])


def test_a_sequence_that_pays_only_on_such_a_step_is_refused():
    (rows,) = numbered([4], "no_boundary")
    episode = stock_episode(rows._replace(reward=np.float32([0, 0, 0, 1])))
    with pytest.raises(ValueError, match="its reward would be lost"):
        shared("episodic")[0].add_sequence(episode)
