"""The buffer that stands in for stock's `TFUniformReplayBuffer`."""

from collections.abc import Mapping
from typing import Any, Literal

from tf_agents.replay_buffers import table
from tf_agents.replay_buffers import tf_uniform_replay_buffer as stock

from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import stock_gin
from tfa_ext.replay_buffers._sequence.buffer import SequenceReplayBuffer


@stock_gin.stands_in_for(stock.TFUniformReplayBuffer)
class TFUniformReplayBuffer(SequenceReplayBuffer):
    """A `SequenceReplayBuffer` whose windows cross episode ends, as those of the stock class do.

    It obeys the stock class's gin bindings. Its other arguments are bound through the selector
    `ExtTFUniformReplayBuffer`.

    Args:
      data_spec: The specs of one row. Only a `Trajectory` has episodes.
      batch_size: The number of environments. Each add takes one row from each.
      max_length: The rows kept for each environment.
      scope: A name scope for the variables.
      device: Where the rows live.
      table_fn: Must be the stock default: this buffer has its own storage.
      dataset_drop_remainder: Whether the deterministic pass drops a short last element.
      dataset_window_shift: The distance between windows in the deterministic pass. Within
        episodes the default is `num_steps - 1`, which covers each transition exactly once.
      stateful_dataset: Has no effect but on the property of that name.
      episode_ends: `'pad'` stops a window at its episode's end and pads it, `'skip'` draws only
        windows that fit inside an episode, and `'cross'` (the default) ignores episodes.
        `'pack'` starts where `'pad'` does, goes on through the episodes that follow, and is
        padded only past the newest row.
      stride: Windows start only at multiples of this, counted from an episode's first row.
      sparse_state: Keeps the state that `StateRecordingPolicy` records only where a window can
        start. It is then valid at a sample's row 0.
      frame_stacks: The fields that are stacks of frames, oldest first along their first axis, and
        the frames in each, such as `{"observation": 4}`. Each frame is then stored once.
      seed: Makes samples repeat.
      thread_safe: `False` drops the lock and the staging of rows from Python. Graphs get
        faster and compile under XLA, but only one thread may use the buffer.
      jit_compile: Whether to draw samples with XLA. That is faster, after a pause of about a
        second for each new sample shape.

    Raises:
      ValueError: If a size is not a positive whole number, free memory cannot hold the rows, a spec
        has no fixed shape, or an option has a value that is not listed here.
    """

    def __init__(
        self,
        data_spec: Nest,
        batch_size: int,
        max_length: int = 1000,
        scope: str = "TFUniformReplayBuffer",
        device: str = "cpu:*",
        table_fn: Any = table.Table,
        dataset_drop_remainder: bool = False,
        dataset_window_shift: int | None = None,
        stateful_dataset: bool = False,
        *,
        episode_ends: Literal["pad", "pack", "skip", "cross"] | None = None,
        stride: int = 1,
        sparse_state: bool = False,
        frame_stacks: Mapping[str, int] | None = None,
        seed: int | None = None,
        thread_safe: bool = True,
        jit_compile: bool = True,
    ) -> None:
        # Every argument is passed on, so that no binding of `SequenceReplayBuffer` fills one in.
        super().__init__(
            data_spec,
            batch_size,
            max_length,
            scope,
            device,
            table_fn,
            dataset_drop_remainder,
            dataset_window_shift,
            stateful_dataset,
            episode_ends=episode_ends or "cross",
            stride=stride,
            sparse_state=sparse_state,
            frame_stacks=frame_stacks,
            seed=seed,
            thread_safe=thread_safe,
            jit_compile=jit_compile,
            sample_shape=None,
            longest_sample=None,
        )

    as_dataset = stock_gin.bound_like(stock.TFUniformReplayBuffer.as_dataset)(
        SequenceReplayBuffer.as_dataset
    )
