"""Attention that goes by the step of the episode."""

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks._cells._base import MemoryCell, for_each_row
from tfa_ext.networks._cells._sweep import sweep

_WINDOW = 128
_BLOCK = 32
_HIDDEN = -1e9
# A norm would blow up the mean of many entries, and the noise would keep the scores from learning.
_GAIN = 3.0
# A score must move by several units to single out one age, and few rows of a batch share it.
_SCORE_RATE = 30.0


class Clock(MemoryCell):
    """Each of an episode's first 128 steps learns which earlier steps to read.

    That replays a sequence in any fixed order, such as backwards, where the delay differs from
    step to step. Later steps share one choice among the last 128. A step stores `size` floats.
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.entry = tf.keras.layers.Dense(size)
        # By step, and then by age with the oldest first.
        self.scores = self.add_weight("scores", [_WINDOW, _WINDOW], initializer="zeros")

    @property
    def state_spec(self) -> Nest:
        """The latest entries, flat and oldest first, and how many of them there are."""
        return tf.TensorSpec([(_WINDOW - 1) * self.size]), tf.TensorSpec([1])

    def step(self, inputs: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        cache, held = state[0], _steps_held(state[1])
        entries = tf.concat([cache, self.entry(inputs)], axis=1)
        weights = _weights(self._rows(self.scores, held), held)[:, None]
        outputs = tf.matmul(weights, tf.reshape(entries, [-1, _WINDOW, self.size]))[:, 0]
        return _GAIN * outputs, (entries[:, self.size :], tf.minimum(held + 1, _WINDOW - 1))

    def sequence(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        length, batch_size = _graph.dimension(inputs, 0), _graph.dimension(inputs, 1)
        past, blocks = _WINDOW - 1, (length + _BLOCK - 1) // _BLOCK
        ones = tf.ones([length, batch_size, 1])
        (counts,) = sweep([tf.ones([1])], [ones], first[..., None], [_steps_held(state[1])])
        own = for_each_row(self.entry, inputs)
        held, entries = (tf.transpose(part, [1, 0, 2]) for part in (counts - 1, own))
        cache = tf.reshape(_graph.where(first[0], 0, state[0]), [batch_size, past, self.size])
        entries = tf.concat([cache, entries], axis=1)

        extra = blocks * _BLOCK - length
        by_step = _weights(self.scores, np.arange(_WINDOW, dtype=np.float32)[:, None])
        by_step = tf.pad(by_step, [[0, 0], [0, _BLOCK + 1]])
        weights = self._rows(by_step, tf.pad(held, [[0, 0], [0, extra], [0, 0]]))
        # Read in rows that are one shorter, each step's weights lie one further to the right.
        reach = _WINDOW + _BLOCK
        weights = tf.reshape(weights, [-1, _BLOCK * (reach + 1)])[:, : _BLOCK * reach]
        padded = tf.pad(entries, [[0, 0], [0, extra + 1], [0, 0]])
        padded = tf.reshape(padded, [batch_size, -1, _BLOCK * self.size])
        seen = tf.concat([padded[:, at : at + blocks] for at in range(reach // _BLOCK)], axis=2)
        outputs = tf.matmul(
            tf.reshape(weights, [-1, _BLOCK, reach]), tf.reshape(seen, [-1, reach, self.size])
        )
        outputs = tf.reshape(outputs, [batch_size, -1, self.size])[:, :length]
        outputs = tf.ensure_shape(tf.transpose(outputs, [1, 0, 2]), own.shape)

        count = tf.minimum(counts[-1], past)
        of_this_episode = np.arange(past, dtype=np.float32)[::-1] < count
        cache = tf.where(of_this_episode[..., None], entries[:, length:], 0.0)
        return _GAIN * outputs, (tf.reshape(cache, [batch_size, past * self.size]), count)

    def _rows(self, table: tf.Tensor, held: tf.Tensor) -> tf.Tensor:
        steps = tf.cast(tf.minimum(tf.reshape(held, [-1]), _WINDOW - 1), tf.int32)
        # Through a reshape the gradient is dense, as clipping and XLA need it.
        return tf.gather(tf.reshape(table, table.shape), steps)


def _weights(scores: tf.Tensor, held: tf.Tensor) -> tf.Tensor:
    ages = np.arange(_WINDOW, dtype=np.float32)[::-1]
    return tf.nn.softmax(tf.where(ages <= held, _SCORE_RATE * scores, _HIDDEN))


def _steps_held(count: tf.Tensor) -> tf.Tensor:
    return tf.stop_gradient(tf.clip_by_value(tf.round(count), 0, _WINDOW - 1))
