"""Packed sequences: what they hold, and what each transition weighs in a loss over them."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests import rows as R
from tests.replay_buffers.core.test_models import PLANS
from tfa_ext import shapes
from tfa_ext.replay_buffers import SequenceReplayBuffer

LENGTH = 16


@functools.cache
def shared(envs, max_length):
    return SequenceReplayBuffer(
        R.SPEC, envs, max_length, episode_ends="pack", stride=LENGTH - 1, seed=0, thread_safe=False
    )


@functools.cache
def many_draws(buffer):
    """One at a time, since a sequence's odds depend on the size of its batch."""

    def draw(_):
        return tf.nest.map_structure(lambda field: field[0], buffer.sample(1, LENGTH)[0])

    spec = tf.nest.map_structure(lambda s: tf.TensorSpec([LENGTH, *s.shape], s.dtype), R.SPEC)
    return tf.function(
        lambda: tf.map_fn(draw, tf.range(100_000), fn_output_signature=spec),
        jit_compile=True,
        autograph=False,
    )


def filled(plans, count, max_length=400):
    buffer = shared(len(plans), max_length)
    buffer.clear()
    R.fill(buffer, plans, count)
    return buffer


@given(plans=PLANS, count=st.integers(8, 70))
def test_a_sequence_is_stored_rows_from_an_episodes_start_and_then_padding(plans, count):
    buffer = filled(plans, count, max_length=40)
    stored = R.to_rows(buffer.gather_all())
    for sequence in set(R.to_rows(buffer.sample(200, LENGTH)[0])):
        assert sequence[0].step == 0
        rows = stored[sequence[0].env]
        rows = rows[rows.index(sequence[0]) :]
        forms = [R.padded(rows[:n], LENGTH) for n in range(1, LENGTH + 1)]
        assert sequence in forms


@pytest.mark.parametrize(
    ("plan", "count"),
    [([2] * 30 + [150], 241), ([100] + [1] * 40, 181), ([4], 25), ([4], 125), ([9, 3, 40], 330)],
    ids=["long after short", "short after long", "two sequences", "a small file", "mixed"],
)
def test_no_transition_weighs_over_twice_as_much_as_another(plan, count):
    buffer = filled([plan], count)
    rows = many_draws(buffer)()
    valid = shapes.valid_mask(rows).numpy()
    shares = np.broadcast_to(1 / valid.sum(axis=1, keepdims=True), valid.shape)
    places = rows.observation.numpy()[valid] @ [0, 1000, 1]
    weights = np.bincount(np.unique(places, return_inverse=True)[1], shares[valid])
    assert len(weights) == np.sum(shapes.valid_mask(buffer.gather_all()))
    # The margin is for the noise of the draws.
    assert weights.max() < 2.2 * weights.min()


def test_the_newest_rows_are_favoured_only_while_rows_arrive():
    options = {"episode_ends": "pack", "stride": LENGTH - 1, "seed": 0, "thread_safe": False}
    buffer = SequenceReplayBuffer(R.SPEC, 2, 4000, recent_share=0.05, **options)
    R.fill(buffer, [[3], [3]], 4000)
    stored = buffer.gather_all()

    @tf.function(jit_compile=True, autograph=False)
    def ages(adds):
        def draw(turn):
            for _ in range(adds):
                buffer.add_batch(tf.nest.map_structure(lambda f: f[:, turn % 4], stored))
            return buffer._ring.head - buffer.sample(1, LENGTH)[1].ids[0, LENGTH // 2]

        return tf.map_fn(draw, tf.range(4000), fn_output_signature=tf.int64)

    def shares(ages):
        return [np.mean(ages <= columns) for columns in (200, 400, 2000)]

    np.testing.assert_allclose(shares(ages(0)), [0.05, 0.1, 0.5], atol=0.03)
    # A draw reaches x times as far with the chance 1 / x², and is uniform within its reach.
    np.testing.assert_allclose(shares(ages(1)), [2 / 3, 11 / 12, 1], atol=0.03)
    np.testing.assert_allclose(shares(ages(0)[64:]), [0.05, 0.1, 0.5], atol=0.03)
    with pytest.raises(ValueError, match="recent_share needs episode_ends='pack'"):
        SequenceReplayBuffer(R.SPEC, 2, recent_share=0.05)
    with pytest.raises(ValueError, match="recent_share must be above 0 and at most 1, not 400"):
        SequenceReplayBuffer(R.SPEC, 2, recent_share=400, **options)
