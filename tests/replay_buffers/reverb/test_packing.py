"""What actors write in place of packed windows, against the pieces that they were given."""

import itertools

import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests import rows as R
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._reverb import cutting

LENGTH = 8
SPEC = RowSpec(R.SPEC)
PADDER = cutting.Padder(SPEC)
PLAN = st.lists(
    st.tuples(st.integers(1, 20), st.sampled_from(["terminal", "limit", "cut", "no_boundary"])),
    min_size=1,
    max_size=4,
)


@given(plans=st.lists(PLAN, min_size=1, max_size=3), stride=st.integers(1, LENGTH - 1))
def test_each_piece_leads_a_window_and_the_newest_episodes_fill_it(plans, stride):
    cutters = [cutting.Cutter(PADDER, LENGTH, stride) for _ in plans]
    filler, earlier = cutting.Filler(PADDER.step_type, LENGTH), ()
    for row in itertools.chain(*R.columns(plans, 40)):
        for fields in cutters[row.env].add(tf.nest.flatten(R.to_trajectory(row))):
            piece = R.to_rows(SPEC.pack(fields))
            window = R.to_rows(SPEC.pack(filler.filled(fields)))
            assert window == (piece + earlier)[:LENGTH]
            for before, after in itertools.pairwise(window):
                goes_on = after[:3] == (before.env, before.episode, before.step + 1)
                assert goes_on or after.step_type == R.FIRST
            earlier = piece + earlier if piece[0].step == 0 else earlier
