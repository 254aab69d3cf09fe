"""Samples, datasets and the deterministic pass."""

import threading

import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext import shapes
from tfa_ext.replay_buffers import EpisodicReplayBuffer, SequenceReplayBuffer

PLANS = [[3, (5, "limit"), (2, "cut"), (2, "no_boundary")], [4, 1]]
KINDS = {
    "sequence": lambda **options: SequenceReplayBuffer(R.SPEC, 2, 50, **options),
    "episodic": lambda **options: EpisodicReplayBuffer(R.SPEC, 30, **options),
}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@each_kind
def test_an_early_iterator_fails_clearly_and_then_works(make):
    buffer = make()
    iterator = iter(buffer.as_dataset(4, 2, num_parallel_calls=3))
    assert not buffer.can_sample(2)
    for draw in (lambda: next(iterator), lambda: buffer.sample(4, 2)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="is empty.*needs.*can_sample"):
            draw()
    R.fill(buffer, PLANS, 2)
    assert next(iterator)[0].observation.shape == (4, 2, 3)
    assert next(iterator)[0].reward.numpy()[0, 0] == 1


@each_kind
def test_a_graph_traced_earlier_sees_rows_staged_later(make):
    buffer = make()
    count = tf.function(buffer.num_frames)
    assert count() == 0
    for step, column in enumerate(R.columns(PLANS, 6), 1):
        buffer.add_batch(R.to_trajectory(column))
        if step % 3 == 0:
            assert count() == 2 * step


@each_kind
def test_a_seed_repeats_the_samples(make):
    def draws(seed):
        buffer = make(seed=seed, jit_compile=False)
        R.fill(buffer, PLANS, 30)
        return [R.to_rows(buffer.sample(8, 3)[0]) for _ in range(2)]

    first = draws(1)
    assert first == draws(1) != draws(2)
    assert first[0] != first[1]


def test_a_window_longer_than_every_episode_is_padded_or_refused():
    buffers = [
        KINDS["sequence"](),
        KINDS["episodic"](pad_windows=True),
        KINDS["sequence"](episode_ends="skip"),
        KINDS["episodic"](),
    ]
    for buffer in buffers:
        R.fill(buffer, PLANS, 30)
    for buffer in buffers[:2]:
        assert np.all(next(iter(buffer.as_dataset(4, 20)))[0].step_type[:, 6:] == R.LAST)
    for buffer in buffers[2:]:
        assert not buffer.can_sample(20)
        with pytest.raises(tf.errors.InvalidArgumentError, match="20 .*rows"):
            next(iter(buffer.as_dataset(4, 20)))
    with pytest.raises(ValueError, match="num_steps=51.*max_length=50"):
        buffers[0].as_dataset(4, 51)


@pytest.mark.parametrize(
    ("kind", "options"), [("sequence", {}), ("episodic", {"pad_windows": True})]
)
@pytest.mark.parametrize(("batch_size", "num_steps"), [(None, 2), (3, 4)])
def test_a_padded_pass_covers_each_transition_once(kind, options, batch_size, num_steps):
    buffer = KINDS[kind](**options)
    R.fill(buffer, PLANS, 83)
    seen = []
    for element in buffer.as_dataset(batch_size, num_steps, single_deterministic_pass=True):
        windows = element[0] if isinstance(buffer, SequenceReplayBuffer) else element
        seen += map(tuple, windows.observation[shapes.valid_mask(windows)].numpy())
    stored = buffer.gather_all()
    true_ends = (stored.next_step_type == R.LAST) & (stored.discount == 0)
    transitions = shapes.valid_mask(stored) | true_ends
    assert seen == list(map(tuple, stored.observation[transitions].numpy()))


@each_kind
def test_a_pass_that_is_overtaken_says_so(make):
    buffer = make()
    R.fill(buffer, PLANS, 20)
    iterator = iter(buffer.as_dataset(num_steps=2, single_deterministic_pass=True))
    next(iterator)
    R.fill(buffer, PLANS, 200)
    with pytest.raises(tf.errors.InvalidArgumentError, match="overwritten"):
        next(iterator)


@each_kind
def test_sampling_while_another_thread_adds_gives_no_torn_window(make):
    buffer, columns = make(), R.columns([[7], [4]], 1200)
    add_in_graph = tf.function(buffer.add_batch)
    for column in columns[:10]:
        add_in_graph(R.to_trajectory(column))
    iterator = iter(buffer.as_dataset(16, 4).prefetch(2))
    batches = [next(iterator)[0]]

    def write():
        for step, column in enumerate(columns[10:]):
            (add_in_graph if step % 7 == 0 else buffer.add_batch)(R.to_trajectory(column))

    writer = threading.Thread(target=write)
    writer.start()
    while writer.is_alive():
        batches.append(next(iterator)[0])
    written = {row for column in columns for row in column}
    for window in {window for batch in batches for window in R.to_rows(batch)}:
        last = window[-1].step
        assert [row[:3] for row in window] == [
            (*window[0][:2], min(window[0].step + t, last)) for t in range(4)
        ]
        assert all(row in written for row in window if row.step < last)
    assert len(batches) > 20
    assert set(columns[-1]) <= {row for rows in R.to_rows(buffer.gather_all()) for row in rows}


@pytest.mark.quick
@pytest.mark.parametrize(
    "make",
    [KINDS["sequence"], lambda **options: KINDS["episodic"](max_frames=40, **options)],
    ids=KINDS,
)
def test_xla_adds_and_samples_as_a_plain_graph_does(make):
    rows = tf.nest.map_structure(tf.constant, R.to_trajectory(R.columns(PLANS, 70)))

    def result(jit_compile):
        buffer = make(thread_safe=False, seed=0, jit_compile=False)

        @tf.function(jit_compile=jit_compile)
        def run():
            for step in tf.range(70):
                buffer.add_batch(tf.nest.map_structure(lambda field, at=step: field[at], rows))
            return buffer.sample(2000, 3)[0]

        return set(R.to_rows(run())), R.to_rows(buffer.gather_all())

    assert result(True) == result(False)


@pytest.mark.parametrize(
    "ask",
    [
        lambda buffer: buffer.sample(10**12, 2),
        lambda buffer: buffer.sample(2, 10**12),
        lambda buffer: buffer.as_dataset(10**12, 2),
        lambda buffer: buffer.as_dataset(2, 10**12, single_deterministic_pass=True),
    ],
)
@each_kind
def test_a_sample_that_no_memory_can_hold_is_refused(make, ask):
    with pytest.raises(ValueError, match="Lower .*num_steps"):
        ask(make())
