import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tfa_ext.networks import FieldEncoder, _plans

pytestmark = pytest.mark.quick


def box(shape, high=255, dtype=tf.uint8, low=0):
    return BoundedTensorSpec(shape, dtype, low, high)


@pytest.mark.parametrize(
    ("spec", "values", "channels"),
    [
        (box((4, 84, 84)), "pixels", 4),
        (box((84, 84, 4)), "pixels", 4),
        (box((3, 40, 50), 1, tf.float32), "floats", 3),
        (box((12, 40, 50)), "pixels", 12),
        (box((4, 40, 40, 3)), "pixels", 12),
        (box((4, 3, 40, 40)), "pixels", 12),
        (box((40, 40)), "pixels", 1),
        (box((10, 9, 14), 1), "flags", 14),
        (box((16, 8, 8), 1), "flags", 16),
        (box((7, 7, 20), 1), "flags", None),
        (box((7, 7, 3), 10), "one-hot", None),
        (box((9, 9, 2), 4, tf.int32, -1), "one-hot", 12),
        (box((10, 12), 999, tf.int32), "embedded and scaled", 9),
        (box((), 499, tf.int64), "embedded", None),
        (box((), 10**9, tf.int64), "embedded", None),
        (box((2,), 499, tf.int32), "embedded and scaled", None),
        (box((2,), 10**9, tf.int32), "floats", None),
        (box((128,)), "pixels", None),
        (box((30, 8), 1, tf.float32), "floats", None),
    ],
)
def test_a_field_is_read_by_its_shape_and_bounds(spec, values, channels):
    assert _plans.plan(spec).values == values
    encoder = FieldEncoder(spec)
    assert encoder(tf.zeros([2, *spec.shape], spec.dtype)).shape[0] == 2
    kernels = [weights.shape[2] for weights in encoder.weights if weights.shape.rank == 4]
    assert kernels[:1] == [channels] * bool(channels)


def test_a_channel_first_image_gives_the_features_of_its_transpose():
    images = np.random.default_rng(0).integers(256, size=(2, 3, 12, 14), dtype=np.uint8)
    transposed = images.transpose(0, 2, 3, 1)
    first, last = FieldEncoder(box((3, 12, 14))), FieldEncoder(box((12, 14, 3)))
    first(images), last(transposed)
    last.set_weights(first.get_weights())
    np.testing.assert_allclose(first(images), last(transposed), atol=1e-6)


@pytest.mark.parametrize("count", [100, 10**6])
def test_each_code_has_a_vector_of_its_own_and_a_dense_gradient(count):
    encoder = FieldEncoder(box((), count + 4, tf.int64, 5))
    codes = np.unique(np.linspace(5, count + 4, 300, dtype=np.int64))
    with tf.GradientTape() as tape:
        vectors = encoder(codes)
    assert len(np.unique(vectors, axis=0)) == len(codes)
    assert isinstance(tape.gradient(vectors, encoder.weights[0]), tf.Tensor)
