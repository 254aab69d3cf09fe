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
