"""The buffer that stands in for stock's `TFUniformReplayBuffer`."""

from collections.abc import Mapping
from typing import Any, Literal

from tf_agents.replay_buffers import table
from tf_agents.replay_buffers import tf_uniform_replay_buffer as stock

from tfa_ext._system._docstrings import described_like
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import stock_gin
from tfa_ext.replay_buffers._sequence.buffer import SequenceReplayBuffer


@stock_gin.stands_in_for(stock.TFUniformReplayBuffer)
@described_like(SequenceReplayBuffer)
class TFUniformReplayBuffer(SequenceReplayBuffer):
    """A `SequenceReplayBuffer` whose windows cross episode ends, as those of the stock class do.

    It obeys the stock class's gin bindings. Its other arguments are bound through the selector
    `ExtTFUniformReplayBuffer`.

    Args:
      episode_ends: `'cross'` (the default) ignores episodes. `'pad'`, `'skip'` and `'pack'` respect
        their ends, as in `SequenceReplayBuffer`.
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
