"""λ-returns for a sample of a sequence buffer, rebuilt from the current network."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext import shapes
from tfa_ext._system import _defaults
from tfa_ext._tf import _graph, _xla
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._core.header import Header
from tfa_ext.replay_buffers._sequence import cache_entries
from tfa_ext.replay_buffers._sequence.buffer import SequenceReplayBuffer
from tfa_ext.replay_buffers._sequence.ring import for_each_block
from tfa_ext.shapes import _padding

# Enough rows to hide the cost of an op, and few enough for the processor's cache.
_STATES_AT_ONCE, _BYTES_AT_ONCE = 512, 2**20
# Keeps proportional sampling defined when every error is 0.
_LEAST_WEIGHT = 1e-6


class CacheSample(NamedTuple):
    """The arguments of `LambdaDqnAgent.train_on_returns`, each `[batch_size, num_steps]`.

    Args:
      experience: The entries' rows.
      returns: Their λ-returns, from the last refresh.
      valid: Bool, the rows that are real transitions.
    """

    experience: Trajectory
    returns: tf.Tensor
    valid: tf.Tensor


@runtime_checkable
class _ComputesReturns(Protocol):
    def compute_returns(self, experience: Trajectory) -> tuple[tf.Tensor, tf.Tensor]: ...

    def train_on_cache(self, cache: "LambdaReturnCache") -> tf.Tensor: ...


@gin.configurable(module="tfa_ext.replay_buffers")
class LambdaReturnCache(tf.Module):
    """Holds λ-returns, and the places of their rows, for random blocks of a buffer.

    After each add, call `train()` if `refresh_due()`. Everything runs inside a graph too.

    Args:
      buffer: A `SequenceReplayBuffer` of trajectories.
      agent: A `LambdaDqnAgent`.
      cache_size: The steps that a refresh draws, a multiple of `block_size`.
      block_size: The consecutive steps of a block, which may span episodes.
      batch_size: The entries in an update.
      num_steps: The steps of an entry, a divisor of `block_size`. Raise it for a network with
        memory, which unrolls an entry from its stored state.
      refresh_period: How long after a refresh the next is due.
      refresh_unit: What that counts, over all environments: `'steps'` or `'episodes'`.
      updates_per_refresh: By default, enough to draw `cache_size` steps.
      priorities: `'uniform'`; `'proportional'` to an entry's mean absolute TD error; or
        `'median'`, which favours the entries whose error is above the median.
      priority_strength: The median rule weighs entries `1 +- priority_strength`.
      priority_steps: The steps in which that strength falls to 0. With 0 it stays.
      prepare: Maps stored rows to what the agent sees, keeping their `[B, T]`.
      seed: Makes blocks and samples repeat.

    Raises:
      ValueError: If the buffer or the agent is of another kind, or the sizes do not fit each
        other or the buffer.
    """

    def __init__(
        self,
        buffer: SequenceReplayBuffer,
        agent: TFAgent,
        *,
        cache_size: int = _defaults.Cache.cache_size,
        block_size: int = _defaults.Cache.block_size,
        batch_size: int = _defaults.Cache.batch_size,
        num_steps: int = 1,
        refresh_period: int = _defaults.Cache.refresh_period,
        refresh_unit: Literal["steps", "episodes"] = "steps",
        updates_per_refresh: int | None = None,
        priorities: Literal["uniform", "median", "proportional"] = "uniform",
        priority_strength: float = _defaults.Cache.priority_strength,
        priority_steps: int = 0,
        prepare: Callable[[Trajectory], Trajectory] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if not (isinstance(buffer, SequenceReplayBuffer) and buffer._rows.is_trajectory):
            raise ValueError("buffer must be a tfa_ext SequenceReplayBuffer of trajectories.")
        if not isinstance(agent, _ComputesReturns):
            raise ValueError(f"agent must be a LambdaDqnAgent, not a {type(agent).__name__}.")
        for name, value, choices in (
            ("refresh_unit", refresh_unit, ("steps", "episodes")),
            ("priorities", priorities, ("uniform", "median", "proportional")),
        ):
            if value not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        if not (0 <= priority_strength < 1 and priority_steps >= 0):
            raise ValueError("priority_strength must lie in [0, 1), and priority_steps at 0 or up.")
        self._size = storage.positive_int("cache_size", cache_size)
        self._block_size = storage.positive_int("block_size", block_size)
        self._batch_size = storage.positive_int("batch_size", batch_size)
        self._num_steps = storage.positive_int("num_steps", num_steps)
        self._period = storage.positive_int("refresh_period", refresh_period)
        self._counts_episodes = refresh_unit == "episodes"
        self._ring, self._access = buffer._ring, buffer._access
        self._check_sizes()
        self._updates = storage.optional_positive_int(
            "updates_per_refresh", updates_per_refresh
        ) or self._size // (self._batch_size * self._num_steps)
        self._priorities = priorities
        self._strength, self._priority_steps = priority_strength, priority_steps
        self._prepare = prepare or (lambda experience: experience)
        # Functions keep the buffer and the agent out of this module's checkpoint.
        self._add = lambda items: buffer.add_batch(items)
        self._compute_returns = lambda rows: agent.compute_returns(rows)
        self._train = lambda: agent.train_on_cache(self)
        self._train_graph = tf.function(self._train, autograph=False).__call__
        self._thread_safe = buffer.thread_safe

        with tf.device(buffer.device):
            self._entries = cache_entries.Entries(
                self._ring, self._size // self._num_steps, self._num_steps
            )
            self._random = _graph.RandomStream(seed)
            self._counted_columns = storage.variable("counted_columns")
            self._steps = storage.variable("steps")
            self._since_refresh = storage.variable("since_refresh")
        self._random_state = self._random.state
        self._header = Header({}, lambda: None)

    @property
    def updates_per_refresh(self) -> int:
        """The updates that `train` makes."""
        return self._updates

    @property
    def thread_safe(self) -> bool:
        """Whether its buffer has a lock."""
        return self._thread_safe

    def add_batch(self, items: Trajectory) -> Any:
        """Adds to the buffer. Adding to the buffer itself does the same.

        Args:
          items: One row from each environment, `[batch_size, ...]`.

        Returns:
          What the buffer's `add_batch` returns.
        """
        return self._add(items)

    @_graph.no_autograph
    def refresh_due(self) -> tf.Tensor:
        """Returns a bool scalar: whether the period has passed, and the buffer holds a block."""

        def is_due() -> tf.Tensor:
            head = self._count_new_rows()
            return (self._since_refresh >= self._period) & (head > self._block_size)

        return self._run(is_due, "due")

    @_graph.no_autograph
    def refresh(self) -> None:
        """Replaces the entries by new blocks, with returns from the network as it is now.

        Raises:
          tf.errors.InvalidArgumentError: If the buffer does not hold a block yet.
        """
        self._run(self._refresh, "refresh")

    @_graph.no_autograph
    def can_sample(self) -> tf.Tensor:
        """Returns a bool scalar: whether an entry holds a transition that is still stored."""
        return self._run(self._entries.any_live, "live")

    @_graph.no_autograph
    def sample(self) -> CacheSample:
        """Draws entries, with replacement, from those whose rows are still in the buffer.

        Returns:
          A `CacheSample` of `[batch_size, num_steps]` rows.

        Raises:
          tf.errors.InvalidArgumentError: If there is no such entry. `can_sample` tells before.
        """
        return self._run(lambda: self._sample(self._batch_size), "sample")

    @_graph.no_autograph
    def train(self) -> tf.Tensor:
        """Has the agent refresh the cache and make `updates_per_refresh` updates, in one graph.

        Returns:
          Their mean loss, a scalar.

        Raises:
          tf.errors.InvalidArgumentError: If the buffer does not hold a block yet.
        """
        return self._train() if _xla.is_compiling() else self._train_graph()

    def _check_sizes(self) -> None:
        ring, size, block = self._ring, self._size, self._block_size
        if ring.has_sparse_state:
            raise ValueError(
                "An entry can start on any row: build the buffer without sparse_state."
            )
        if size % block or block % self._num_steps:
            raise ValueError(
                f"cache_size={size} must be a multiple of block_size={block}, and that of "
                f"num_steps={self._num_steps}."
            )
        if block >= ring.max_length:
            raise ValueError(
                f"A block of block_size={block} steps takes {block + 1} rows of one environment, "
                f"but the buffer keeps max_length={ring.max_length}. Lower one, or raise the other."
            )
        if self._batch_size * self._num_steps > size:
            raise ValueError(
                f"batch_size={self._batch_size} entries of {self._num_steps} steps are more than "
                f"cache_size={size}. Lower one, or raise the other."
            )
        if self._period * (1 + self._counts_episodes) > ring.size:
            raise ValueError(
                f"With refresh_period={self._period}, the buffer's {ring.size} rows would be "
                "overwritten before a refresh sees them. Lower it, or enlarge the buffer."
            )

    def _run(self, body: Callable[[], Any], name: str) -> Any:
        return self._access.run(body, key=(self, name))

    def _count_new_rows(self) -> tf.Tensor:
        """Brings the counts of steps and episodes up to date, and returns the buffer's head."""
        ring, head = self._ring, self._ring.head.read_value()
        first = tf.clip_by_value(self._counted_columns, ring.oldest(head), head)

        def count(columns: tf.Tensor) -> None:
            reached = ring.field("next_step_type", ring.rows_at(columns))
            steps = tf.math.count_nonzero(tf.not_equal(reached, _padding.FIRST))
            episodes = tf.math.count_nonzero(tf.equal(reached, _padding.LAST))
            self._steps.assign_add(steps, read_value=False)
            self._since_refresh.assign_add(episodes if self._counts_episodes else steps)

        if _xla.is_compiling():
            for_each_block(first, head, 1, lambda column: count(column[None]))
        else:
            count(tf.range(first, head))
        self._counted_columns.assign(head, read_value=False)
        return head

    def _refresh(self) -> None:
        ring, length, blocks = self._ring, self._block_size, self._size // self._block_size
        head = self._count_new_rows()
        oldest = ring.oldest(head)
        has_block = _graph.check(
            head > length,
            f"A refresh needs block_size + 1 = {length + 1} rows from each environment. Add more "
            "first; refresh_due() tells when they are there.",
        )
        with tf.control_dependencies([has_block]):
            places = self._random.below((head - oldest - length) * ring.batch_size, blocks)
        origins = (places % ring.batch_size * ring.max_length)[:, None]
        columns = (oldest + places // ring.batch_size)[:, None] + np.arange(
            length + 1, dtype=np.int64
        )

        returns, errors, valid = (
            tf.reshape(part, [-1, self._num_steps]) for part in self._evaluate(origins, columns)
        )
        self._entries.replace(
            tf.repeat(origins[:, 0], length // self._num_steps),
            tf.reshape(columns[:, : -1 : self._num_steps], [-1]),
            returns,
            valid,
            self._weights(errors, valid),
        )
        # The remainder stays, so that batched environments do not stretch the period.
        due = self._since_refresh >= self._period
        self._since_refresh.assign(tf.where(due, self._since_refresh % self._period, 0))

    def _evaluate(self, origins: tf.Tensor, columns: tf.Tensor) -> list[tf.Tensor]:
        """Returns, TD errors and validity, `[blocks, block_size]`, a few blocks at a time."""
        blocks = self._size // self._block_size
        states = min(_STATES_AT_ONCE, _BYTES_AT_ONCE // self._ring.spec.row_bytes)
        chunks = math.ceil(blocks / max(states // self._block_size, 1))
        at_once = math.ceil(blocks / chunks)

        def body(index: tf.Tensor, results: list[tf.TensorArray]) -> Any:
            # The last block fills up the last chunk, so that all have one shape.
            chunk = tf.minimum(index * at_once + tf.range(at_once), blocks - 1)
            rows = self._ring.read(tf.gather(origins, chunk), tf.gather(columns, chunk))
            rows = self._prepare(rows)
            parts = *self._compute_returns(rows), shapes.valid_mask(rows)[:, :-1]
            return index + 1, [array.write(index, part) for array, part in zip(results, parts)]

        arrays = [
            tf.TensorArray(dtype, chunks, element_shape=[at_once, self._block_size])
            for dtype in (tf.float32, tf.float32, tf.bool)
        ]
        _, arrays = tf.while_loop(
            lambda index, _: index < chunks, body, (0, arrays), parallel_iterations=1
        )
        return [tf.reshape(array.stack(), [-1, self._block_size])[:blocks] for array in arrays]

    def _weights(self, errors: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
        counts = tf.reduce_sum(tf.cast(valid, tf.float32), axis=1)
        errors = tf.reduce_sum(tf.abs(errors), axis=1) / tf.maximum(counts, 1.0)
        weights = tf.ones_like(errors)
        if self._priorities == "proportional":
            weights = errors + _LEAST_WEIGHT
        elif self._priorities == "median":
            spent = tf.cast(self._steps, tf.float32) / (self._priority_steps or np.inf)
            strength = self._strength * tf.maximum(1 - spent, 0.0)
            weights = cache_entries.median_rule(errors, counts > 0, strength)
        # A NaN is left for the loss to show.
        return tf.where(counts > 0, tf.where(tf.math.is_finite(weights), weights, 1.0), 0.0)

    def _sample(self, batch_size: types.Int) -> CacheSample:
        origins, columns, returns, valid = self._entries.draw(batch_size, self._random)
        rows = self._ring.read(
            origins[:, None], columns[:, None] + np.arange(self._num_steps, dtype=np.int64)
        )
        return CacheSample(self._prepare(rows), returns, valid)
