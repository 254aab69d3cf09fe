"""A Q network for board games whose action is a pair of squares."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.networks import network

from tfa_ext.networks import _encoding

_PAIRING_SIZE = 8


class BoardQNetwork(network.Network):
    """Maps `[..., ranks, files, planes]` boards to a value for each `squares * from + to`.

    A move's value is the position's, plus the product of a vector for the square that it leaves
    and one for the square that it reaches. What a capture is worth is thus learned once, and
    not for each of thousands of actions.
    """

    def __init__(
        self, board_spec: tf.TensorSpec, filters: Sequence[int], name: str = "BoardQNetwork"
    ) -> None:
        super().__init__(board_spec, (), name)
        self._board_shape = tuple(board_spec.shape)
        self._trunk = [
            tf.keras.layers.Conv2D(count, 3, padding="same", activation="relu") for count in filters
        ]
        small = {"kernel_initializer": tf.keras.initializers.VarianceScaling(0.05)}
        self._squares = tf.keras.layers.Dense(2 * _PAIRING_SIZE + 3, **small)

    def call(
        self,
        board: tf.Tensor,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        squares = self._board_shape[0] * self._board_shape[1]
        planes = tf.reshape(tf.cast(board, tf.float32), [-1, *self._board_shape])
        features = _encoding.apply(self._trunk, planes)
        features = tf.concat([features, tf.nn.relu(planes), tf.nn.relu(-planes)], axis=-1)
        outputs = self._squares(tf.reshape(features, [-1, features.shape[-1]]))
        outputs = tf.reshape(outputs, [-1, squares, outputs.shape[-1]])
        sources, targets, leaving, arriving, worth = tf.split(
            outputs, [_PAIRING_SIZE, _PAIRING_SIZE, 1, 1, 1], axis=2
        )
        leaving += tf.reduce_mean(worth, axis=1, keepdims=True)
        # The sums ride in the one product, which saves two passes over all the values.
        ones = tf.ones_like(leaving)
        values = tf.matmul(
            tf.concat([sources, leaving, ones], axis=2),
            tf.concat([targets, ones, arriving], axis=2),
            transpose_b=True,
        )
        values = tf.reshape(values, tf.concat([tf.shape(board)[:-3], [squares**2]], axis=0))
        return tf.ensure_shape(values, [*board.shape[:-3], squares**2]), ()
