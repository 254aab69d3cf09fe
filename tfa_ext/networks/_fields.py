"""The default encoder, which reads each field by its `Plan`."""

import math
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _dense, _plans
from tfa_ext.networks._convolution import Conv2D
from tfa_ext.networks._encoder import Encoder, shows_history

# Few batches hold a given code, so its vector has to move further in each than other weights do.
_GAIN = 10.0
# A symbol that is rarer than this gets no louder, so that no feature passes 10.
_RAREST = 0.01


class _Table(tf.keras.layers.Layer):
    """A learned vector for each of `count` codes. More than a table holds are split in two."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__(autocast=False)
        self._base = count if count <= _plans.MOST_ROWS else math.isqrt(count) + 1
        self._is_split = count > _plans.MOST_ROWS
        start = tf.keras.initializers.RandomNormal(stddev=0.03)
        rows = self._base * (1 + self._is_split)
        self.vectors = self.add_weight("embedding", (rows, width), initializer=start)

    def call(self, codes: tf.Tensor) -> tf.Tensor:
        if self._is_split:
            codes = tf.stack([codes % self._base, self._base + codes // self._base], axis=-1)
        # Through a reshape the gradient is dense, as clipping and XLA need it.
        vectors = tf.reshape(self.vectors, self.vectors.shape)
        found = tf.gather(vectors, tf.clip_by_value(codes, 0, vectors.shape[0] - 1))
        return tf.concat(tf.unstack(found, axis=-2), axis=-1) if self._is_split else found


class _Standardized(tf.keras.layers.Layer):
    """Gives one-hot features mean 0 and deviation 1, by how often training has seen each."""

    def build(self, shape: tf.TensorShape) -> None:
        def statistic(name: str, size: list[int], start: float) -> tf.Variable:
            start = tf.constant_initializer(start)
            mean = tf.VariableAggregation.MEAN
            return self.add_weight(name, size, initializer=start, trainable=False, aggregation=mean)

        self.shares = statistic("shares", [shape[-1]], 0.5)
        self.batches = statistic("batches", [], 0.0)

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        shares = tf.identity(self.shares)
        if training:
            seen = tf.reduce_mean(features, axis=0)
            self.shares.assign_add((seen - shares) / self.batches.assign_add(1.0))
        return (features - shares) * tf.math.rsqrt(shares * (1 - shares) + _RAREST)


class Field(tf.keras.layers.Layer):
    """Maps one field's `[N, *shape]` values to `[N, features]`."""

    def __init__(self, spec: tf.TensorSpec, plan: _plans.Plan, convolutions: Any = None) -> None:
        super().__init__(autocast=False)
        self._values, self._axis, self._scale = plan
        self._shape = shape = tuple(spec.shape)
        self._low, self._count = _plans.value_range(spec)
        self._convolutions: list[Any] = []
        if self._axis is not None:
            if convolutions is None:
                # Those of Mnih et al. (2015), or one small one where they do not fit.
                is_large = min(shape[self._axis : self._axis + 2]) >= 36
                convolutions = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if is_large else [(16, 3, 1)]
            self._convolutions = [Conv2D(*sizes, activation="relu") for sizes in convolutions]
        if self._values.startswith("embedded"):
            self._table = _Table(int(self._count), 32 if math.prod(shape) <= 8 else 8)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        values = tf.reshape(values, [-1, *self._shape])
        if self._axis:
            sides = [self._axis + 1, self._axis + 2]
            others = [axis for axis in range(1, values.shape.rank) if axis not in sides]
            values = tf.transpose(values, [0, *sides, *others])
        features = self._features(values)
        if self._axis is not None:
            planes = [-1, *features.shape[1:3], math.prod(features.shape[3:])]
            features = _dense.apply(self._convolutions, tf.reshape(features, planes))
        return tf.reshape(features, [-1, math.prod(features.shape[1:])])

    def _features(self, values: tf.Tensor) -> tf.Tensor:
        if self._values in ("floats", "flags", "pixels"):
            values = tf.cast(values, tf.float32)
            return values if self._scale == 1 else values * self._scale
        codes = tf.cast(tf.cast(values, tf.int64) - self._low, tf.int32)
        if self._values == "one-hot":
            return tf.one_hot(codes, self._count)
        if self._values == "embedded":
            return _GAIN * self._table(codes)
        amounts = tf.cast(codes, tf.float32)[..., None] * (2 / (self._count - 1)) - 1
        return tf.concat([self._table(codes), amounts], axis=-1)


@gin.configurable(module="tfa_ext.networks")
class FieldEncoder(Encoder):
    """Reads each field by its shape and bounds. Our networks use it by default.

    It convolves images and stacks of frames, makes small integers one-hot, embeds those that have
    more than 64 values, and reads a grid of small integers as category codes. A grid of codes with
    up to 49 cells is not convolved.

    Args:
      spec: The nest of `TensorSpec`s of one observation.
      name: The layer's name.
      scale_symbols: Whether one-hot features and flags are scaled by how rare each is. In a memory
        that sums its inputs, a cue that comes once is otherwise lost among distractors that come
        on every step. As in batch normalisation, the frequencies move in calls with
        `training=True`, and count every row of those calls.
      embed: With `False`, only `[height, width, channels]` fields are convolved, integers with
        more than 64 values are read as numbers, and flags are never scaled.
      conv_layer_params: `(filters, kernel, stride)` of each convolution on an image. The default
        depends on the image's size.
    """

    def __init__(
        self,
        spec: Nest,
        name: str | None = None,
        scale_symbols: bool = False,
        embed: bool = True,
        conv_layer_params: Sequence[tuple[int, ...]] | None = None,
    ) -> None:
        super().__init__(spec, name)
        leaves = tf.nest.flatten(self.spec)
        plans = [_plans.plan(leaf, embed) for leaf in leaves]
        self._fields = [Field(*pair, conv_layer_params) for pair in zip(leaves, plans)]
        self._scalers = {
            str(index): _Standardized()
            for index, plan in enumerate(plans)
            if scale_symbols and plan.is_symbol and (embed or plan.values == "one-hot")
        }

    def call(self, observation: Nest) -> tf.Tensor:
        """Encodes each observation alone.

        Args:
          observation: A nest like `spec`, each leaf `[N, *shape]`.

        Returns:
          Floats `[N, features]`.
        """
        parts = [field(leaf) for field, leaf in zip(self._fields, tf.nest.flatten(observation))]
        for index, scaler in self._scalers.items():
            parts[int(index)] = scaler(parts[int(index)])
        if shows_history(self.spec):
            own = len(tf.nest.flatten(self.spec["observation"]))
            self._history_width = sum(part.shape[1] for part in parts[own:])
        return tf.concat(parts, axis=1)
