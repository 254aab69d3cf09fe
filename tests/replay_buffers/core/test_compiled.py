"""Adds, samples and priority updates inside one XLA loop."""

import pytest
import tensorflow as tf

from tests import rows as R
from tfa_ext import replay_buffers as rb

PLANS, ROWS = [[3, (5, "limit")], [4, 1]], 2 * 617
KINDS = {
    "pad": lambda: rb.SequenceReplayBuffer(R.SPEC, 2, ROWS // 2, thread_safe=False),
    "prioritized": lambda: rb.PrioritizedSequenceReplayBuffer(
        R.SPEC, 2, ROWS // 2, episode_ends="pack", stride=2, thread_safe=False
    ),
    "episodic": lambda: rb.EpisodicReplayBuffer(R.SPEC, 700, max_frames=ROWS, thread_safe=False),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_loop_compiles_and_copies_nothing_of_the_buffers_size(kind):
    buffer, columns = KINDS[kind](), R.columns(PLANS, 30)
    table = tf.nest.map_structure(tf.constant, R.to_trajectory(columns))

    def body(step, _):
        buffer.add_batch(tf.nest.map_structure(lambda field: field[step], table))
        goes_on = buffer.can_sample(4) | (step < 3)
        rows, info = buffer.sample(16, 4)
        if kind == "prioritized":
            buffer.update_priorities(info.keys, 1 + rows.reward[:, 0])
        if kind == "episodic":
            rows = tf.nest.map_structure(
                lambda own, packed: tf.concat([own[:8], packed], 0),
                rows,
                buffer.sample_packed(8, 4)[0],
            )
        return step + tf.cast(goes_on, tf.int32), rows

    blank = tf.nest.map_structure(lambda spec: tf.zeros([16, 4, *spec.shape], spec.dtype), R.SPEC)
    loop = tf.function(
        lambda: tf.while_loop(lambda step, _: step < 30, body, (0, blank), maximum_iterations=30),
        jit_compile=True,
        autograph=False,
    )
    steps, last = loop()
    added = {row for column in columns for row in column}
    assert steps == 30
    assert {row for lane in R.to_rows(buffer.gather_all()) for row in lane} == added
    for first, second, *_ in R.to_rows(last):
        assert first[:3] in {row[:3] for row in added}
        assert first.step_type == R.LAST or second[:3] == (*first[:2], first.step + 1)
    program = loop.experimental_get_compiler_ir()(stage="optimized_hlo").partition("ENTRY")[0]
    sizes = [f"[{size}{end}" for size in (ROWS, ROWS + 2, 1248, 701) for end in "],"]
    large = [line for line in program.splitlines() if any(s in line.split("(")[0] for s in sizes)]
    assert large
    assert not [line for line in large if " copy(" in line]
