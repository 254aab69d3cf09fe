"""Booleans as bits. Element `8 * i + k` of a flattened field is bit `k` of byte `i`."""

import math

import numpy as np
import tensorflow as tf

# Below this, the ops cost more than the bytes.
_FEWEST = 64
_PLACE_VALUES = 2.0 ** np.arange(8, dtype=np.float32)[:, None]
# Each byte's eight flags as one word, so that a gather moves them together.
_FLAGS = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.int64)


def stored_spec(spec: tf.TensorSpec) -> tf.TensorSpec:
    size = math.prod(spec.shape)
    packs = spec.dtype == tf.bool and size >= _FEWEST
    return tf.TensorSpec([math.ceil(size / 8)], tf.uint8) if packs else spec


def pack(values: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """From `[..., *spec.shape]` to `[..., *stored_spec(spec).shape]`."""
    stored = stored_spec(spec)
    if stored is spec:
        return values
    size = math.prod(spec.shape)
    flags = tf.pad(tf.reshape(tf.cast(values, tf.float32), [-1, size]), [[0, 0], [0, -size % 8]])
    packed = tf.cast(tf.matmul(tf.reshape(flags, [-1, 8]), _PLACE_VALUES), tf.uint8)
    return _with_outer_shape(packed, values, spec, stored)


def unpack(packed: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """The inverse of `pack`."""
    stored = stored_spec(spec)
    if stored is spec:
        return packed
    flags = tf.bitcast(tf.gather(_FLAGS, tf.cast(packed, tf.int32)), tf.uint8)
    flags = tf.reshape(flags, [-1, 8 * stored.shape[0]])[:, : math.prod(spec.shape)]
    return _with_outer_shape(tf.cast(flags, tf.bool), packed, stored, spec)


def _with_outer_shape(
    values: tf.Tensor, source: tf.Tensor, source_spec: tf.TensorSpec, spec: tf.TensorSpec
) -> tf.Tensor:
    outer = -source_spec.shape.rank
    values = tf.reshape(values, tf.concat([tf.shape(source)[:outer], spec.shape], 0))
    values.set_shape(source.shape[:outer] + spec.shape)
    return values
