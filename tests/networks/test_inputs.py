"""The changes of float observations, and the convolution that XLA gets."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

from tests import rows as R
from tfa_ext import networks
from tfa_ext.networks import _convolution
from tfa_ext.networks._changes import Changes

SPEC = {"card": BoundedTensorSpec([], tf.int32, 0, 3), "level": tf.TensorSpec([2])}


def test_changes_match_a_naive_loop():
    rng, layer = np.random.default_rng(0), Changes(SPEC)
    levels = np.float32(rng.normal(size=(2, 9, 2)) * [1e-4, 1e3])
    levels[1, 6:] = levels[1, 5]
    first = np.arange(18).reshape(2, 9) == 4
    seen = {"card": np.zeros((2, 9), np.int32), "level": levels}
    start = np.float32([[0, 0, 0], [1, *(3 * levels[1, 0])]])
    expected = np.zeros_like(levels)
    for b, t in np.ndindex(2, 9):
        before = levels[b, t - 1] if t else start[b, 1:]
        expected[b, t] = 0 if first[b, t] or not (t or start[b, 0]) else levels[b, t] - before
    scale = np.sqrt((expected**2).sum((0, 1)) / (expected != 0).sum((0, 1)))

    layer(seen, tf.constant(first), start, training=True)
    changes, state = layer(seen, tf.constant(first), start)
    np.testing.assert_allclose(changes, expected.reshape(18, 2) / scale, rtol=1e-4)
    np.testing.assert_array_equal(state[:, 1:], levels[:, -1])


def test_nothing_goes_around_a_users_encoder():
    class Blind(networks.Encoder):
        def call(self, observation):
            return tf.one_hot(observation["card"], 4)

    network = networks.RecurrentQNetwork(SPEC, R.SPEC.action, cell="gru", encoder=Blind)
    cards = tf.zeros([1, 5], tf.int32)
    values = [network({"card": cards, "level": tf.random.normal([1, 5, 2])})[0] for _ in "ab"]
    np.testing.assert_array_equal(*values)


@pytest.mark.parametrize(
    ("kernel", "strides"), [((3, 3), (1, 1)), ((8, 8), (4, 4)), ((3, 4), (2, 2)), ((2, 4), (4, 6))]
)
def test_the_product_is_the_convolution(kernel, strides):
    images, weights = tf.random.normal([2, 21, 18, 3]), tf.random.normal([*kernel, 3, 5])
    np.testing.assert_allclose(
        _convolution.as_product(images, weights, strides),
        tf.nn.conv2d(images, weights, strides, "VALID"),
        atol=1e-4,
    )


def test_a_compiled_encoder_takes_the_product():
    encoder, images = networks.FieldEncoder(tf.TensorSpec([9, 9, 2])), tf.ones([2, 9, 9, 2])
    expected = encoder(images)
    compiled = tf.function(encoder, jit_compile=True, autograph=False)
    np.testing.assert_allclose(compiled(images), expected, atol=1e-5)
    assert " convolution(" not in compiled.experimental_get_compiler_ir(images)("hlo")


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": (3, 4), "strides": (2, 3), "padding": "same"},
        {"kernel_size": 2, "padding": "same"},
        {"kernel_size": 3, "dilation_rate": 2},
    ],
)
def test_our_convolution_is_that_of_keras(options):
    ours, theirs = networks.Conv2D(3, **options), tf.keras.layers.Conv2D(3, **options)
    images = tf.random.normal([2, 8, 7, 2])
    ours.build(images.shape)
    expected = theirs(images)
    ours.set_weights(theirs.get_weights())
    compiled = tf.function(ours, jit_compile=True, autograph=False)
    np.testing.assert_allclose(compiled(images), expected, atol=1e-5)
