"""The tape's reads, and its search for the offsets that help."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfa_ext import networks
from tfa_ext.networks._cells._tape import Tape

REACH = 6
STEPS = np.array([*range(9), *range(4), *range(7)])
FIRST = tf.constant(STEPS[:, None] == 0)


def naive_reads(entries):
    """`[T, pointer, offset, size]`: a delay, a fixed step, and the episode backwards."""
    reads = np.zeros((len(STEPS), 3, REACH, entries.shape[1]))
    for row, now in enumerate(STEPS):
        for offset in range(REACH):
            for pointer, step in enumerate((now - offset, offset, offset - now)):
                if max(now - REACH, -1) < step <= now:
                    reads[row, pointer, offset] = entries[row - now + step]
    return reads


def test_reads_and_their_search_match_a_naive_loop():
    cell, inputs = Tape(2, REACH), tf.random.normal([len(STEPS), 1, 3])
    state = tuple(tf.zeros([1, *spec.shape]) for spec in cell.state_spec)
    offsets, signs = [5, 1, 4], np.float32([[1], [-1], [1]])
    cell.scores.assign(signs * tf.one_hot(offsets, REACH))
    slopes = tf.random.normal([len(STEPS), 3, 2])
    with tf.GradientTape() as tape:
        outputs = tf.reshape(cell(inputs, FIRST, state)[0], slopes.shape)
    reads = naive_reads(cell.entry(inputs[:, 0]).numpy())
    np.testing.assert_allclose(outputs, 3 * signs * reads[:, range(3), offsets], atol=1e-5)
    search = tape.gradient(outputs, cell.scores, slopes)
    products = np.einsum("tpos,tpr->tposr", reads, slopes)
    plain = np.sum(products[::2].sum(0) * products[1::2].sum(0), (2, 3)) / np.linalg.norm(slopes)
    trios = [[abs(offset - 1), offset, 5 - abs(4 - offset)] for offset in range(REACH)]
    growth = np.where(cell.scores < 0, search, -search)
    evidence = plain - np.median(plain[:, trios], 2)
    np.testing.assert_allclose(growth, np.where(evidence > 0, evidence / 2, evidence), atol=1e-4)


@pytest.mark.parametrize("wiring", [[[1, 0], [0, 1]], [[-1, 0], [0, -1]], [[0, 1], [-1, 0]]])
def test_the_search_finds_a_delay_however_the_head_is_wired(wiring):
    cell, inputs = Tape(2, 40), np.float32(np.random.default_rng(0).normal(size=[256, 1, 2]))
    cell.entry.kernel_initializer = tf.keras.initializers.Identity()
    state = tuple(tf.zeros([1, *spec.shape]) for spec in cell.state_spec)
    with tf.GradientTape() as tape:
        delayed = cell(tf.constant(inputs), tf.range(256)[:, None] == 0, state)[0][..., :2]
    slopes = np.roll(inputs, 17, axis=0) @ np.float32(wiring)
    assert np.argmin(tape.gradient(delayed, cell.scores, tf.constant(slopes))[0]) == 17


def test_noise_raises_no_score_however_long_it_lasts():
    cell, optimizer = Tape(2, 40), tf.keras.optimizers.legacy.Adam(0.01)
    state = tuple(tf.zeros([1, *spec.shape]) for spec in cell.state_spec)

    @tf.function(autograph=False)
    def train():
        with tf.GradientTape() as tape:
            outputs = cell(tf.random.normal([64, 1, 3]), tf.range(64)[:, None] == 0, state)[0]
        slopes = tf.random.normal(outputs.shape)
        optimizer.apply_gradients([(tape.gradient(outputs, cell.scores, slopes), cell.scores)])

    for _ in range(2000):
        train()
    assert np.mean(np.abs(cell.scores)) < 0.1


def test_what_all_entries_share_favours_no_delay():
    cell, first = Tape(2, 60), tf.range(64)[:, None] == 0
    cell.entry.bias_initializer = tf.ones_initializer()
    state = tuple(tf.zeros([1, *spec.shape]) for spec in cell.state_spec)
    with tf.GradientTape() as tape:
        outputs = cell(tf.zeros([64, 1, 3]), first, state)[0]
    np.testing.assert_allclose(tape.gradient(outputs, cell.scores)[0, 8:-8], 0, atol=1e-4)


def test_the_edge_between_two_phases_favours_no_step():
    cell, steps = Tape(2, 60), tf.range(64)[:, None]
    state = tuple(tf.zeros([1, *spec.shape]) for spec in cell.state_spec)
    with tf.GradientTape() as tape:
        last = cell(tf.cast(steps[..., None] < 30, tf.float32), steps == 0, state)[0][59]
    np.testing.assert_allclose(tape.gradient(last, cell.scores)[:2], 0, atol=1e-6)


def test_it_learns_to_say_a_thousand_symbols_backwards():
    count, cell, head = 1000, Tape(4, 2000), tf.keras.layers.Dense(4)
    state = tuple(tf.zeros([1, *spec.shape]) for spec in cell.state_spec)
    first, optimizer = tf.range(2 * count)[:, None] == 0, tf.keras.optimizers.legacy.Adam(0.01)

    @tf.function(autograph=False)
    def train():
        symbols = tf.random.uniform([count], maxval=4, dtype=tf.int32)
        shown = tf.pad(tf.one_hot(symbols, 4), [[0, count], [0, 0]])[:, None]
        with tf.GradientTape() as tape:
            logits = head(cell(shown, first, state)[0][count:, 0])
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(symbols[::-1], logits)
        variables = cell.trainable_variables + head.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
        return tf.argmax(logits, 1, tf.int32) == symbols[::-1]

    assert [np.mean(train()) for _ in range(150)][-1] == 1


def test_a_reach_needs_a_tape():
    specs = tf.TensorSpec([3]), BoundedTensorSpec([], tf.int64, 0, 2)
    with pytest.raises(ValueError, match="cell='lstm' has none"):
        networks.RecurrentQNetwork(*specs, cell="lstm", reach=9)
    network = networks.RecurrentQNetwork(*specs, cell="tape", reach=9)
    assert network.state_spec[0].shape == [8 * 4]
