"""The encoder for board games whose action is a pair of squares."""

import math
from collections.abc import Sequence

import gin
import numpy as np
import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.networks import Conv2D, Encoder

_PAIRING_SIZE = 8


@gin.configurable(module="tfa_ext.environments")
class BoardEncoder(Encoder):
    """Encodes a `[ranks, files, planes]` board, and scores the actions `squares * from + to`.

    A move's value is the position's, plus the product of a vector for the square that it leaves
    and one for the square that it reaches. What a capture is worth is thus learned once, and
    not for each of thousands of actions. The vectors come from 3 x 3 convolutions, whose numbers
    of filters are the network's `output_fc_layer_params`.

    Args:
      spec: The board's spec, or a nest with one board and other fields, such as the last action.
      name: The layer's name.

    Raises:
      ValueError: If `spec` does not hold exactly one field of three dimensions.
    """

    def __init__(self, spec: Nest, name: str | None = None) -> None:
        super().__init__(spec, name)
        shapes = [leaf.shape for leaf in tf.nest.flatten(self.spec)]
        boards = [shape for shape in shapes if shape.rank == 3]
        if len(boards) != 1:
            raise ValueError(
                f"BoardEncoder needs one [ranks, files, planes] field, but the shapes are {shapes}."
            )
        self._board_shape = boards[0]

    def call(self, observation: Nest) -> tf.Tensor:
        """Lays the board out flat, for the action head and for any dense layers or memory.

        Args:
          observation: A nest like `spec`, each leaf `[N, *shape]`.

        Returns:
          `[N, features]`: the board, then the other fields, with integers scaled to at most 1.
        """
        parts: list[tf.Tensor] = []
        for leaf, spec in zip(tf.nest.flatten(observation), tf.nest.flatten(self.spec)):
            flat = tf.reshape(tf.cast(leaf, tf.float32), [-1, math.prod(spec.shape)])
            if spec.shape.rank == 3:
                parts.insert(0, flat)
            else:
                largest = np.max(getattr(spec, "maximum", 1)) if spec.dtype.is_integer else 1
                parts.append(flat / max(float(largest), 1.0))
        return tf.concat(parts, axis=1)

    def action_head(self, num_actions: int, sizes: Sequence[int]) -> tf.keras.layers.Layer | None:
        """The convolutions and the pairing of squares.

        Args:
          num_actions: How many actions there are.
          sizes: The number of filters of each convolution.

        Returns:
          The head, or `None` unless there is one action for each pair of squares.
        """
        if not pairs_squares(self._board_shape, num_actions):
            return None
        return _PairingHead(self._board_shape, sizes)


class _PairingHead(tf.keras.layers.Layer):
    def __init__(self, board_shape: tf.TensorShape, filters: Sequence[int]) -> None:
        super().__init__()
        self._board_shape = board_shape
        self.trunk = [Conv2D(count, 3, padding="same", activation="relu") for count in filters]
        small = {"kernel_initializer": tf.keras.initializers.VarianceScaling(0.05)}
        self.squares = tf.keras.layers.Dense(2 * _PAIRING_SIZE + 3, **small)
        # It gets variables only where there is something besides the board.
        self._news = tf.keras.layers.Dense(_PAIRING_SIZE)

    def call(self, encoding: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        ranks, files, depth = self._board_shape
        size = ranks * files * depth
        others = [] if context is None else [context]
        if encoding.shape[1] > size:
            encoding, others = encoding[:, :size], [*others, encoding[:, size:]]
        features = planes = tf.reshape(encoding, [-1, ranks, files, depth])
        if others:
            # Memory and the other fields reach every square, as further planes.
            news = self._news(tf.concat(others, axis=1))[:, None, None]
            features = tf.concat([planes, tf.tile(news, [1, ranks, files, 1])], axis=-1)
        for convolution in self.trunk:
            features = convolution(features)
        features = tf.concat([features, tf.nn.relu(planes), tf.nn.relu(-planes)], axis=-1)
        outputs = self.squares(tf.reshape(features, [-1, features.shape[-1]]))
        outputs = tf.reshape(outputs, [-1, ranks * files, outputs.shape[-1]])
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
        return tf.reshape(values, [-1, (ranks * files) ** 2])


def pairs_squares(shape: tf.TensorShape, num_actions: int) -> bool:
    return shape.rank == 3 and num_actions == math.prod(shape[:2]) ** 2
