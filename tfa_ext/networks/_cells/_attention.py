"""Causal attention over the latest steps of the episode."""

import gin
import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks._cells._base import MemoryCell, for_each_row, normalised
from tfa_ext.networks._cells._sweep import sweep

_BLOCK = 64
_HIDDEN = -1e9
# A score must move by several units to single out one age, which takes Adam thousands of steps.
_AGE_RATE = 30.0


@gin.configurable(module="tfa_ext.networks")
class AttentionCell(MemoryCell):
    """Attends to the episode's last `window` steps, by their content and by their age.

    The state is a cache of one short vector a step, which every head uses as key and as value.
    It holds `(window - 1) * size / heads` floats, and a count of the steps that are in it.

    Args:
      size: The width of the output, rounded up to a multiple of `heads`.
      window: How many steps a step can see, itself included. Nothing older has any effect.
      heads: How many weighted means of the window a step takes.
      name: The layer's name.

    Raises:
      ValueError: If `size` or `heads` is below 1, or `window` below 2.
    """

    marks_first = True

    def __init__(
        self, size: int, window: int = 256, heads: int = 4, name: str | None = None
    ) -> None:
        super().__init__(size, name)
        if window < 2 or heads < 1:
            raise ValueError(f"window must be 2 or more and heads 1 or more: {window}, {heads}.")
        self._past, self._heads, self._width = window - 1, heads, -(-size // heads)
        self.query = tf.keras.layers.Dense(heads * self._width)
        self.entry = tf.keras.layers.Dense(self._width)
        # One head starts with no regard for age, and the others prefer ever more recent steps.
        slopes = np.append(0, np.geomspace(1 / window, 1 / 8, heads - 1))
        start = tf.constant_initializer(-np.outer(slopes, np.arange(window)) / _AGE_RATE)
        self.age_scores = self.add_weight("age_scores", [heads, window], initializer=start)

    @property
    def state_spec(self) -> Nest:
        """The cache, flat and oldest first, and how many of its steps belong to the episode."""
        return tf.TensorSpec([self._past * self._width]), tf.TensorSpec([1])

    def step(self, inputs: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Advances by one step.

        Args:
          inputs: Floats `[B, features + 1]`, the last of which marks an episode's first step.
          state: The cache and its count, as in `state_spec`.

        Returns:
          The outputs `[B, size]`, and the next state.
        """
        cache, held = state
        entries = tf.concat([cache, self.entry(inputs)], axis=1)
        outputs = self._attend(
            tf.expand_dims(self.query(inputs), 1),
            tf.reshape(entries, [-1, self._past + 1, self._width]),
            held,
        )
        return tf.squeeze(outputs, 1), (entries[:, self._width :], self._one_more(held))

    def sequence(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Attends in blocks of steps, so that time and memory grow in proportion to `T`.

        Args:
          inputs: Floats `[T, B, features + 1]`, the last of which marks an episode's first step.
          first: Booleans `[T, B]`, true on an episode's first step.
          state: The cache and its count before the first step, as in `state_spec`.

        Returns:
          The outputs `[T, B, size]`, and the state after the last step.
        """
        length, batch_size = _graph.dimension(inputs, 0), _graph.dimension(inputs, 1)
        ones = tf.ones([length, batch_size, 1])
        (counts,) = sweep([tf.ones([1])], [ones], first[..., None], [tf.stop_gradient(state[1])])
        queries, entries, held = (
            tf.transpose(part, [1, 0, 2])
            for part in (
                for_each_row(self.query, inputs),
                for_each_row(self.entry, inputs),
                counts - 1,
            )
        )
        cache = tf.reshape(_graph.where(first[0], 0, state[0]), [-1, self._past, self._width])
        entries = tf.concat([cache, entries], axis=1)

        blocks = (length + _BLOCK - 1) // _BLOCK
        block = _BLOCK if inputs.shape[0] is None else (length + blocks - 1) // blocks
        padding = [[0, 0], [0, blocks * block - length], [0, 0]]
        reach = tf.range(blocks)[:, None] * block + tf.range(self._past + block)
        seen = tf.gather(tf.pad(entries, padding), reach, axis=1)
        outputs = self._attend(
            tf.reshape(tf.pad(queries, padding), [-1, block, queries.shape[2]]),
            tf.reshape(seen, [-1, self._past + block, self._width]),
            tf.reshape(tf.pad(held, padding), [-1, block]),
        )
        outputs = tf.reshape(outputs, [batch_size, -1, queries.shape[2]])[:, :length]
        outputs = tf.ensure_shape(outputs, queries.shape)

        count = self._one_more(held[:, -1])
        of_this_episode = np.arange(self._past, dtype=np.float32)[::-1] < count
        cache = tf.where(of_this_episode[..., None], entries[:, length:], 0.0)
        cache = tf.reshape(cache, [batch_size, self._past * self._width])
        return tf.transpose(outputs, [1, 0, 2]), (cache, count)

    def _one_more(self, held: tf.Tensor) -> tf.Tensor:
        return tf.minimum(held + 1, self._past)

    def _attend(self, queries: tf.Tensor, entries: tf.Tensor, held: tf.Tensor) -> tf.Tensor:
        """Maps `[N, L, size]` queries, `[N, past + L, width]` entries and `[N, L]` counts."""
        steps, reach, heads = queries.shape[1], entries.shape[1], self._heads
        ages = self._past + np.arange(steps)[:, None] - np.arange(reach)
        by_age = tf.gather(tf.transpose(self.age_scores) * _AGE_RATE, ages.clip(0, self._past))
        # Later steps and those past the window are older than any count.
        ages = np.where((ages < 0) | (ages > self._past), np.inf, ages).astype(np.float32)
        hidden = tf.where(ages <= held[..., None], 0.0, _HIDDEN)

        queries = tf.reshape(queries * self._width**-0.5, [-1, steps * heads, self._width])
        scores = tf.reshape(
            tf.matmul(queries, entries, transpose_b=True), [-1, steps, heads, reach]
        )
        scores += tf.transpose(by_age, [0, 2, 1]) + tf.expand_dims(hidden, 2)
        weights = tf.nn.softmax(tf.reshape(scores, [-1, steps * heads, reach]))
        return normalised(tf.reshape(tf.matmul(weights, entries), [-1, steps, heads * self._width]))
