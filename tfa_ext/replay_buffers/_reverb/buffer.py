"""A Reverb table behind the calls of the local buffers."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import gin
import numpy as np
import tensorflow as tf
from tf_agents.replay_buffers import replay_buffer
from tf_agents.replay_buffers.tf_uniform_replay_buffer import BufferInfo
from tf_agents.typing import types

from tfa_ext._system import _versions
from tfa_ext._system._docstrings import described_like
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import datasets, stock_gin, storage
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._reverb.observer import ReverbObserver
from tfa_ext.replay_buffers._reverb.reader import Reader
from tfa_ext.replay_buffers._sequence import prioritized


# The stock class, whose arguments differ, has the short name in gin.
@gin.configurable("ExtReverbReplayBuffer", module=stock_gin.MODULE)
@described_like(ReverbObserver)
class ReverbReplayBuffer(replay_buffer.ReplayBuffer):
    """Samples what `ReverbObserver`s wrote, eagerly or in a graph, as the local buffers do.

    `sample` waits until the table's rate limiter lets it through, and up to one batch is drawn
    ahead. From a prioritized table its info has `keys` and `weights`. Every call raises
    `ConnectionError` if the server is down. The rows are in the server's checkpoints, not ours.

    Args:
      importance_exponent: 1 corrects a prioritized table's bias in full. To anneal it, pass a
        variable or a function that returns a tensor.
    """

    def __init__(
        self,
        data_spec: Nest,
        table_name: str,
        sequence_length: int | None,
        server_address: str,
        *,
        stride: int = 1,
        episode_ends: Literal["pad", "pack"] = "pad",
        importance_exponent: Any = 0.6,
    ) -> None:
        self._reader = reader = Reader(data_spec, table_name, sequence_length, server_address)
        self._observer = ReverbObserver(
            data_spec,
            table_name,
            sequence_length,
            server_address,
            stride=stride,
            episode_ends=episode_ends,
            priority=lambda: reader.highest_priority,
        )
        info = reader.connection.info()
        super().__init__(reader.rows.structure, info.max_size, stateful_dataset=True)
        self._prioritized = info.sampler_options.HasField("prioritized")
        self._importance_exponent = lambda: (
            importance_exponent() if callable(importance_exponent) else importance_exponent
        )

    @staticmethod
    def make_table(
        data_spec: Nest,
        name: str,
        max_size: int,
        priority_exponent: float = 0.0,
        rate_limiter: Any = None,
    ) -> Any:
        """Makes a table for a `reverb.Server`, which drops its oldest item when it is full.

        Args:
          data_spec: A `Trajectory` of specs.
          name: The table's name.
          max_size: The number of windows or episodes that it holds.
          priority_exponent: 0 samples uniformly, 1 in proportion to the priority.
          rate_limiter: One of `reverb.rate_limiters`. By default, samples wait for one item.

        Returns:
          A `reverb.Table`.

        Raises:
          ValueError: If `max_size` is not a positive whole number, or a spec has no fixed shape.
          ImportError: If Reverb is not installed.
        """
        reverb = _versions.require_reverb()
        selectors, rows = reverb.selectors, RowSpec(data_spec)
        return reverb.Table(
            name,
            selectors.Prioritized(priority_exponent) if priority_exponent else selectors.Uniform(),
            selectors.Fifo(),
            storage.positive_int("max_size", max_size),
            rate_limiter or reverb.rate_limiters.MinSize(1),
            signature=rows.pack(_graph.any_batch(list(rows.specs))),
        )

    @property
    def highest_priority(self) -> float:
        """The highest given so far, which `add_batch` gives to new items."""
        return self._reader.highest_priority

    def add_batch(self, items: Nest) -> tf.Tensor | None:
        """Adds one row for each environment, through a `ReverbObserver`.

        Args:
          items: `[B, ...]` tensors or arrays, with the same B in every call, or one unbatched row.

        Returns:
          `None`, or inside a graph a tensor for the driver to group.

        Raises:
          ValueError: If a field does not fit its spec, or B has changed.
          ConnectionError: If the server does not answer.
        """
        return self._add_batch(items)

    @_graph.no_autograph
    def sample(
        self, batch_size: int | None = None, num_steps: int | None = None
    ) -> tuple[Nest, Any]:
        """Draws windows, or whole padded episodes, and waits until there are some.

        Args:
          batch_size: B, the number of sequences. `None` gives one, with no batch dimension.
          num_steps: `None`, or the buffer's `sequence_length`.

        Returns:
          `[B, T, ...]` experience and its `BufferInfo`, whose `ids` are the items' `[B]` keys.
          From a prioritized table the info is a `PrioritizedInfo`.

        Raises:
          ValueError: If `num_steps` differs, or `batch_size` is not positive or beyond memory.
          ConnectionError: If the server does not answer.
        """
        rows, length = self._reader.rows, self._check_length(num_steps)
        size = storage.optional_positive_int("The sample's batch size", batch_size) or 1
        storage.check_fits(size * (length or 1), rows.row_bytes, "the sample's batch size")
        specs = [tf.TensorSpec([size], tf.int64), tf.TensorSpec([size], tf.float32)]
        specs += [tf.TensorSpec([size, length, *spec.shape], spec.dtype) for spec in rows.specs]
        keys, probabilities, *fields = self._on_host(self._draw, specs, size)
        info: Any = BufferInfo(keys, probabilities)
        if self._prioritized:
            weights = prioritized.importance_weights(probabilities, self._importance_exponent())
            info = prioritized.PrioritizedInfo(keys, probabilities, keys, weights)
        drawn = rows.pack(fields), info
        return drawn if batch_size is not None else datasets.first_of_batch(drawn)

    @_graph.no_autograph
    def can_sample(self, num_steps: int | None = None) -> tf.Tensor:
        """Tells whether the table has reached its rate limiter's least size.

        Args:
          num_steps: `None`, or the buffer's `sequence_length`.

        Returns:
          A bool scalar.

        Raises:
          ValueError: If `num_steps` differs.
          ConnectionError: If the server does not answer.
        """
        self._check_length(num_steps)
        return self._on_host(self._is_filled, [tf.TensorSpec([], tf.bool)])[0]

    @_graph.no_autograph
    def update_priorities(self, keys: types.TensorOrArray, priorities: types.TensorOrArray) -> None:
        """Sets the priorities of sampled items.

        Args:
          keys: `[B]`, from a sample's info. Those that have left the table are ignored.
          priorities: `[B]`, such as absolute TD errors. Less than 1e-6 counts as 1e-6.

        Raises:
          ValueError: If the shapes differ, or a priority is negative or not finite.
          ConnectionError: If the server does not answer.
        """
        arguments = prioritized.keys_and_priorities(keys, priorities)
        self._on_host(self._update, [], *arguments)

    def as_dataset(
        self,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        """Makes an endless dataset of samples.

        Args:
          sample_batch_size: B, the sequences in an element. `None` gives no batch dimension.
          num_steps: `None`, or the buffer's `sequence_length`.
          num_parallel_calls: Ignored, since drawing further ahead would hold stale batches.

        Returns:
          A dataset of `(experience, info)`, where the experience is `[B, T, ...]`.

        Raises:
          ValueError: If `num_steps` differs, or the batch size is not positive or beyond memory.
        """
        return self._as_dataset(
            sample_batch_size=sample_batch_size,
            num_steps=num_steps,
            sequence_preprocess_fn=None,
            num_parallel_calls=num_parallel_calls,
        )

    def _as_dataset(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        sequence_preprocess_fn: Callable[[Nest], Nest] | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        return datasets.endless_dataset(
            functools.partial(self._get_next, sample_batch_size, num_steps, True)
        )

    def _add_batch(self, items: Nest) -> tf.Tensor | None:
        return self._observer(items)

    @_graph.no_autograph
    def _get_next(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        time_stacked: bool = True,
    ) -> Any:
        if not time_stacked:
            raise NotImplementedError("time_stacked=False is not supported: use tf.unstack.")
        return self.sample(sample_batch_size, num_steps)

    def _num_frames(self) -> tf.Tensor:
        """Counts windows or episodes, as the stock Reverb buffer does."""
        return self._on_host(self._count_items, [tf.TensorSpec([], tf.int64)])[0]

    def _clear(self) -> None:
        self._observer.reset()
        self._reader.clear()

    def _gather_all(self) -> Nest:
        raise NotImplementedError("A Reverb table can only be sampled.")

    def _single_deterministic_pass_dataset(self, *_: Any) -> Any:
        return self._gather_all()

    def _check_length(self, num_steps: int | None) -> int | None:
        length = self._reader.length
        if num_steps not in (None, length):
            held = f"windows of {length} rows" if length else "whole episodes"
            raise ValueError(
                f"The table holds {held}, so it cannot give num_steps={num_steps}. Write the "
                "length that you train on, as sequence_length."
            )
        return length

    def _on_host(self, method: Any, specs: list[tf.TensorSpec], *args: Any) -> list[tf.Tensor]:
        """Calls one of the methods below. Each first sends the server what `add_batch` holds."""
        if tf.executing_eagerly():
            return list(map(tf.constant, method(*map(np.asarray, args))))
        results = _graph.on_host(method, args, [spec.dtype for spec in specs])
        results = tf.nest.flatten(results) if specs else []
        return [tf.ensure_shape(result, spec.shape) for result, spec in zip(results, specs)]

    def _draw(self, size: np.ndarray) -> list[np.ndarray]:
        self._observer.flush()
        return self._reader.draw(int(size))

    def _update(self, keys: np.ndarray, priorities: np.ndarray) -> list[Any]:
        self._observer.flush()
        return self._reader.update(keys, priorities)

    def _is_filled(self) -> list[Any]:
        self._observer.flush()
        info = self._reader.connection.info()
        return [info.current_size >= info.rate_limiter_info.min_size_to_sample]

    def _count_items(self) -> list[Any]:
        self._observer.flush()
        return [np.int64(self._reader.connection.info().current_size)]
