"""Windows drawn in proportion to their priority."""

from typing import Any, NamedTuple

import gin
import numpy as np
import tensorflow as tf
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import inline, stock_gin, storage
from tfa_ext.replay_buffers._sequence import starts
from tfa_ext.replay_buffers._sequence.buffer import SequenceReplayBuffer
from tfa_ext.replay_buffers._sequence.ring import PADDED, Ring, for_each_block
from tfa_ext.replay_buffers._sequence.sum_tree import SumTree
from tfa_ext.shapes import _padding

# Keeps a window whose error was once 0 within reach, and the total above 0.
LOWEST_PRIORITY = 1e-6
UNUSABLE_PRIORITIES = (
    "priorities must be finite and not negative (use the absolute TD error), but are"
)


class PrioritizedInfo(NamedTuple):
    """What comes with a prioritized sample of B windows.

    Attributes:
      ids: `[B, T]`, the rows' numbers within their environment. From Reverb, the `[B]` keys.
      probabilities: `[B]`, each window's chance of being drawn.
      keys: `[B]`, to pass to `update_priorities`.
      weights: `[B]` importance weights for `agent.train`, scaled so that the largest is 1.
    """

    ids: tf.Tensor
    probabilities: tf.Tensor
    keys: tf.Tensor
    weights: tf.Tensor


class _YoungWindows:
    """Which starts were last drawn while their window had rows still to come.

    An update follows its draw at once, so this stays out of checkpoints.
    """

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._flags = storage.variable("young", tf.zeros(ring.size, tf.bool), tf.bool)

    def note(self, rows: tf.Tensor, columns: tf.Tensor, head: tf.Tensor) -> None:
        """Takes the `[B]` starts of a sample, and the columns that it was read from."""
        ring = self._ring
        if columns.shape.rank == 1 or columns.shape[1] <= 2:
            storage.scatter(self._flags, rows, False)
            return
        newest = rows - rows % ring.max_length + (head - 1) % ring.max_length
        running = tf.not_equal(ring.field("step_type", newest), _padding.LAST)
        # Only padding repeats the newest column.
        storage.scatter(self._flags, rows, running & tf.equal(columns[:, -2], head - 1))

    def among(self, rows: tf.Tensor) -> tf.Tensor:
        return storage.gather(self._flags, rows)


@gin.configurable(module=stock_gin.MODULE)
class PrioritizedSequenceReplayBuffer(SequenceReplayBuffer):
    """A `SequenceReplayBuffer` that draws a start with probability `priority ** exponent`.

    A sample is `(experience, PrioritizedInfo)`. New windows get the highest priority given so
    far. Windows are always padded at episode ends.

    Args:
      data_spec: A `Trajectory` of specs.
      batch_size: The number of environments.
      max_length: The rows kept for each environment.
      priority_exponent: 0 samples uniformly, 1 in proportion to the priority.
      importance_exponent: 1 corrects the sampling bias in full. To anneal it, pass a variable
        or a function that returns a tensor.
      **kwargs: Those of `SequenceReplayBuffer`. `episode_ends` must be `'pad'` or `'pack'`, and
        `jit_compile` has no effect.

    Raises:
      ValueError: If a size is not a positive whole number, free memory cannot hold the rows, the
        spec is not a `Trajectory` of fixed shapes, or an option is out of its range.
    """

    def __init__(
        self,
        data_spec: Nest,
        batch_size: int,
        max_length: int = 1000,
        *,
        priority_exponent: float = 0.9,
        importance_exponent: Any = 0.6,
        **kwargs: Any,
    ) -> None:
        if not 0 <= priority_exponent <= 1:
            raise ValueError(f"priority_exponent must lie in [0, 1], not {priority_exponent}.")
        super().__init__(data_spec, batch_size, max_length, **kwargs)
        if self._episode_ends not in PADDED:
            raise ValueError(
                "Prioritized replay needs a Trajectory spec and episode_ends='pad' or 'pack', "
                "where a priority belongs to a start whatever the window's length."
            )
        self._priority_exponent = float(priority_exponent)
        self._importance_exponent = lambda: _present_value(importance_exponent)
        with tf.device(self._device):
            # The extra leaf stays 0, and takes the updates that are ignored.
            self._tree = SumTree(self._ring.size + 1)
            self._young = _YoungWindows(self._ring)
            leaves, *sums = self._tree.levels
            self._keep(
                {
                    "highest_weight": storage.variable("highest_weight", 1.0, tf.float32),
                    "weighed_head": storage.variable("weighed_head"),
                    "first_key": storage.variable("first_key"),
                    "sums_0": self._ring.table(leaves, blank=True),
                    **{f"sums_{depth}": level for depth, level in enumerate(sums, 1)},
                }
            )
        self._header.layout["priority_exponent"] = self._priority_exponent

    @_graph.no_autograph
    def update_priorities(self, keys: types.TensorOrArray, priorities: types.TensorOrArray) -> None:
        """Sets the priorities of sampled windows.

        A window that was drawn before all its rows had come keeps at least about the buffer's
        mean priority, since its error says nothing about those rows.

        Args:
          keys: `[B]`, from a sample's info. Those of overwritten windows are ignored.
          priorities: `[B]`, such as absolute TD errors. Less than 1e-6 counts as 1e-6.

        Raises:
          ValueError: If the two shapes differ.
          tf.errors.InvalidArgumentError: If a priority is negative, not finite, or so large that
            the buffer's sum could overflow. No priority is then changed.
        """
        self._access.run(
            self._update, *keys_and_priorities(keys, priorities), key="update", writes=False
        )

    def _update(self, keys: tf.Tensor, priorities: tf.Tensor) -> None:
        ring = self._ring
        usable = tf.math.is_finite(priorities) & (priorities >= 0)
        weights = tf.maximum(priorities, LOWEST_PRIORITY) ** self._priority_exponent
        # New windows inherit the highest weight, so every leaf may come to hold it.
        heaviest = tf.float32.max / (2 * ring.size)
        overflows = usable & (weights > heaviest)
        too_large = (
            f"priorities ** priority_exponent must stay below {heaviest:.1e}, or their sum "
            "overflows. Scale or clip the priorities, which are"
        )
        checks = [
            _graph.check(tf.reduce_all(usable), UNUSABLE_PRIORITIES, priorities),
            _graph.check(~tf.reduce_any(overflows), too_large, priorities),
        ]
        with tf.control_dependencies(checks):
            keys -= self._saved["first_key"]
        # XLA would copy the tree, unless its writes depend on what the sample read from it.
        never = tf.reduce_any((priorities < -np.inf) & (keys < 0))
        head = self._weigh_new_rows(skip=never)
        columns = keys // ring.batch_size
        rows = keys % ring.batch_size * ring.max_length + columns % ring.max_length
        live = (columns >= ring.oldest(head)) & (columns < head) & (self._tree.get(rows) > 0)
        # XLA drops the checks above.
        live &= usable & ~overflows
        highest = self._saved["highest_weight"]
        ordinary = tf.minimum(self._mean_weight(head), highest)
        weights = tf.where(self._young.among(rows), tf.maximum(weights, ordinary), weights)
        weights = tf.where(live, weights, 0.0)
        self._tree.set(tf.where(live, rows, ring.size), weights)
        highest.assign(tf.maximum(highest, tf.reduce_max(weights)), read_value=False)

    def _mean_weight(self, head: tf.Tensor) -> tf.Tensor:
        """The mean over starts, whose number is estimated as if no episode had ended."""
        ring = self._ring
        columns = tf.cast(head - 1 - ring.oldest(head), tf.float32)
        return self._tree.total() / (tf.maximum(columns / ring.stride, 1.0) * ring.batch_size)

    def _weigh_new_rows(self, skip: Any = False) -> tf.Tensor:
        """Gives the tree the columns added since the last call, and returns the head."""
        ring, weighed = self._ring, self._saved["weighed_head"]
        head, length = ring.checked_head(), starts.block_length(ring)

        def weigh(column: tf.Tensor) -> None:
            columns = tf.expand_dims(column + np.arange(length, dtype=np.int64), 1)
            permitted = ring.may_start(column, length, 2, "pad") & (columns < head - 1)
            rows = tf.where(columns < head, ring.rows_at(columns[:, 0]), ring.size)
            weights = tf.where(permitted, self._saved["highest_weight"], 0.0)
            self._tree.set(tf.reshape(rows, [-1]), tf.reshape(weights, [-1]))
            weighed.assign(head, read_value=False)

        # The column that was newest last time only now has a successor.
        start = tf.where((weighed >= head) | skip, head, tf.maximum(weighed - 1, ring.oldest(head)))
        for_each_block(start, head, length, weigh)
        return head

    def _can_sample(self, num_steps: int | None) -> tf.Tensor:
        self._weigh_new_rows()
        return (self._tree.total() > 0) & ((num_steps or 1) <= self._ring.max_length)

    def _sample(self, batch_size: types.Int, num_steps: int | None) -> tuple[Nest, Any]:
        ring = self._ring
        head = self._weigh_new_rows()
        total = self._tree.total()
        with tf.control_dependencies(self._check_starts(total > 0, head, num_steps)):
            rows = tf.identity(self._tree.draw(batch_size, self._random))
        environments, firsts = rows // ring.max_length, ring.column_of(rows, head)
        experience, columns = self._windows(environments * ring.max_length, firsts, num_steps, head)
        self._young.note(rows, columns, head)
        weights = self._tree.get(rows)
        return experience, PrioritizedInfo(
            ids=columns,
            probabilities=weights / total,
            keys=self._saved["first_key"] + firsts * ring.batch_size + environments,
            weights=importance_weights(weights, self._importance_exponent()),
        )

    def _forget(self, wipe: bool) -> None:
        # Keys go on counting, so that one from before the clear matches no later window.
        self._saved["first_key"].assign_add(self._ring.head * self._ring.batch_size)
        self._saved["weighed_head"].assign(0)
        self._saved["highest_weight"].assign(1.0)
        self._tree.clear()
        super()._forget(wipe)


def keys_and_priorities(
    keys: types.TensorOrArray, priorities: types.TensorOrArray
) -> tuple[tf.Tensor, tf.Tensor]:
    """Both as vectors, of int64 and float32."""
    keys = tf.convert_to_tensor(keys, tf.int64)
    priorities = tf.convert_to_tensor(priorities, dtype_hint=tf.float32)
    if priorities.dtype != tf.float32:
        priorities = tf.cast(priorities, tf.float32)
    if not keys.shape.is_compatible_with(priorities.shape):
        raise ValueError(
            f"keys has shape {keys.shape}, but priorities has {priorities.shape}. Give one "
            "priority for each key."
        )
    if keys.shape.rank != 1:
        keys, priorities = tf.reshape(keys, [-1]), tf.reshape(priorities, [-1])
    return keys, priorities


def _present_value(schedule: Any) -> Any:
    if not callable(schedule):
        return schedule
    # A user's function may hold any graph code.
    return inline.in_pool(lambda: schedule())() if inline.is_tracing() else schedule()


def importance_weights(probabilities: tf.Tensor, exponent: Any) -> tf.Tensor:
    return (tf.reduce_min(probabilities) / probabilities) ** tf.cast(exponent, tf.float32)
