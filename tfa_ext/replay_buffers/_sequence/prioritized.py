"""Windows drawn in proportion to their priority."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfa_ext import _graph
from tfa_ext._graph import Nest
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._sequence import starts
from tfa_ext.replay_buffers._sequence.buffer import SequenceReplayBuffer
from tfa_ext.replay_buffers._sequence.sum_tree import SumTree

# Keeps a window whose error was once 0 within reach, and the total above 0.
LOWEST_PRIORITY = 1e-6
UNUSABLE_PRIORITIES = (
    "priorities must be finite and not negative (use the absolute TD error), but are"
)


class PrioritizedInfo(NamedTuple):
    """What comes with a prioritized sample."""

    ids: tf.Tensor
    probabilities: tf.Tensor
    keys: tf.Tensor
    weights: tf.Tensor


class PrioritizedSequenceReplayBuffer(SequenceReplayBuffer):
    """A `SequenceReplayBuffer` that draws a start with probability `priority ** exponent`.

    A sample's info has `ids` and `probabilities`, `keys` for `update_priorities`, and importance
    `weights` for `agent.train`, scaled so that the batch's largest is 1. New windows get the
    highest priority given so far. Windows are always padded at episode ends.

    Args:
      data_spec: A `Trajectory` of specs.
      batch_size: The number of environments.
      max_length: The rows kept for each environment.
      priority_exponent: 0 samples uniformly, 1 in proportion to the priority.
      importance_exponent: 1 corrects the sampling bias in full. To anneal it, pass a variable
        or a function that returns a tensor.
      **kwargs: As for `SequenceReplayBuffer`.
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
        if self._episode_ends != "pad":
            raise ValueError(
                "Prioritized replay needs a Trajectory spec and episode_ends='pad', where a "
                "priority belongs to a start whatever the window's length."
            )
        self._priority_exponent = float(priority_exponent)
        self._importance_exponent = lambda: (
            importance_exponent() if callable(importance_exponent) else importance_exponent
        )
        with tf.device(self._device):
            # The extra leaf stays 0, and takes the updates that are ignored.
            self._tree = SumTree(self._ring.size + 1)
            self._saved.update(
                highest_weight=storage.variable("highest_weight", 1.0, tf.float32),
                weighed_head=storage.variable("weighed_head"),
                first_key=storage.variable("first_key"),
                **{f"sums_{depth}": level for depth, level in enumerate(self._tree.levels)},
            )
        self._header.layout["priority_exponent"] = self._priority_exponent

    @_graph.no_autograph
    def update_priorities(self, keys: Any, priorities: Any) -> None:
        """Sets the priorities of sampled windows. Keys that were overwritten are ignored."""
        self._access.run(self._update, *keys_and_priorities(keys, priorities), key="update")

    def _update(self, keys: tf.Tensor, priorities: tf.Tensor) -> None:
        ring = self._ring
        usable = tf.math.is_finite(priorities) & (priorities >= 0)
        checked = _graph.check(tf.reduce_all(usable), UNUSABLE_PRIORITIES, priorities)
        with tf.control_dependencies([checked]):
            keys -= self._saved["first_key"]
        head = self._weigh_new_rows()
        columns = keys // ring.batch_size
        rows = keys % ring.batch_size * ring.max_length + columns % ring.max_length
        # `usable` is for XLA, which drops the check above.
        live = (
            (columns >= ring.oldest(head)) & (columns < head) & (self._tree.get(rows) > 0) & usable
        )
        weights = tf.maximum(priorities, LOWEST_PRIORITY) ** self._priority_exponent
        weights = tf.where(live, weights, 0.0)
        self._tree.set(tf.where(live, rows, ring.size), weights)
        highest = self._saved["highest_weight"]
        highest.assign(tf.maximum(highest, tf.reduce_max(weights)), read_value=False)

    def _weigh_new_rows(self) -> tf.Tensor:
        """Gives the tree the columns added since the last call, and returns the head."""
        ring, weighed = self._ring, self._saved["weighed_head"]
        head, length = ring.head.read_value(), starts.block_length(ring)

        def weigh(column: tf.Tensor) -> None:
            columns = tf.expand_dims(column + np.arange(length), 1)
            permitted = ring.may_start(column, length, 2, "pad") & (columns < head - 1)
            rows = tf.where(columns < head, ring.rows_at(columns[:, 0]), ring.size)
            weights = tf.where(permitted, self._saved["highest_weight"], 0.0)
            self._tree.set(tf.reshape(rows, [-1]), tf.reshape(weights, [-1]))
            weighed.assign(head, read_value=False)

        # The column that was newest last time only now has a successor.
        start = tf.where(weighed < head, tf.maximum(weighed - 1, ring.oldest(head)), head)
        starts.for_each_block(start, head, length, weigh)
        return head

    def _can_sample(self, num_steps: int | None) -> tf.Tensor:
        self._weigh_new_rows()
        return (self._tree.total() > 0) & ((num_steps or 1) <= self._ring.max_length)

    def _sample(self, batch_size: Any, num_steps: int | None) -> tuple[Nest, Any]:
        ring = self._ring
        head = self._weigh_new_rows()
        total = self._tree.total()
        with tf.control_dependencies([self._check_not_empty(total > 0, num_steps)]):
            rows = tf.identity(self._tree.draw(batch_size, self._random))
        environments, firsts = rows // ring.max_length, ring.column_of(rows, head)
        experience, columns = self._windows(environments * ring.max_length, firsts, num_steps, head)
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


def keys_and_priorities(keys: Any, priorities: Any) -> tuple[tf.Tensor, tf.Tensor]:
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


def importance_weights(probabilities: tf.Tensor, exponent: Any) -> tf.Tensor:
    return (tf.reduce_min(probabilities) / probabilities) ** tf.cast(exponent, tf.float32)
