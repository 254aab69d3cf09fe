import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from tfa_ext._tf import _draws, _xla

pytestmark = pytest.mark.quick


def splitmix64(state, count):
    for _ in range(count):
        state = bits = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        yield bits ^ bits >> 31


@pytest.mark.parametrize("jit_compile", [False, True])
def test_each_environment_draws_its_own_splitmix64_sequence(jit_compile):
    keys = [0, 1234567, 2**64 - 1]
    draw = tf.function(lambda key: _draws.Draws(key).integers(2**62, [5]), jit_compile=jit_compile)
    expected = [[(bits >> 1) % 2**62 for bits in splitmix64(key, 5)] for key in keys]
    assert draw(tf.constant(keys, tf.uint64)).numpy().tolist() == expected


def test_draws_have_their_distributions_and_do_not_follow_each_other():
    random = _draws.Draws(_draws.key(np.arange(20_000), 7))
    first, second = random.uniform([2], -1, [1, 3]).numpy(), random.normal().numpy()
    np.testing.assert_allclose([*first.mean(0), second.mean()], [0, 1, 0], atol=0.03)
    np.testing.assert_allclose([*first.var(0), second.var()], [1 / 3, 4 / 3, 1], rtol=0.03)
    neighbours = np.corrcoef([*first.T, second, np.roll(second, 1)])
    np.testing.assert_allclose(neighbours, np.eye(4), atol=0.03)


@pytest.mark.parametrize(
    "make",
    [
        lambda ones: tfp.distributions.Categorical(probs=ones[:, None] * [0.1, 0.0, 0.9]),
        lambda ones: tfp.distributions.Normal(1.8 * ones, 0.6 * ones),
        lambda ones: tfp.distributions.Logistic(1.8 * ones, 0.6 * 3**0.5 / np.pi),
    ],
)
def test_a_key_seeds_samples_under_xla(make):
    @tf.function(jit_compile=True)
    def sample(step):
        with _draws.keyed(_draws.key(step)):
            return _draws.sample(make(tf.ones(20_000)))

    first, again, other = (sample(tf.constant(step, tf.int64)).numpy() for step in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()
    np.testing.assert_allclose([first.mean(), first.std()], [1.8, 0.6], atol=0.02)


def test_a_nested_function_does_not_keep_the_key():
    inner = tf.function(lambda: _draws.uniform([]))

    @tf.function
    def outer():
        with _draws.keyed(_draws.key(0)):
            return inner()

    assert "tf.random" in _xla.obstacle(outer.get_concrete_function())
    assert inner() != inner()


@pytest.mark.parametrize("jit_compile", [False, True])
def test_tensorflow_still_tells_when_it_traces_for_xla(jit_compile):
    def in_a_loop():
        return _xla.once(tf.constant(True), lambda: tf.constant(int(_xla.is_compiling())), -1)

    assert tf.function(in_a_loop, jit_compile=jit_compile)() == int(jit_compile)
    assert not _xla.is_compiling()


@pytest.mark.parametrize("count", [0, 1, 12, 16])
def test_a_shuffle_mixes_only_the_first_values(count):
    mixed = _draws.shuffled(tf.range(16), tf.constant(count), _draws.key(5)).numpy().tolist()
    assert sorted(mixed[:count]) + mixed[count:] == list(range(16))


def test_a_shuffle_favours_no_place_and_keeps_no_neighbours():
    shuffle = tf.function(
        lambda key: _draws.shuffled(tf.range(10), tf.constant(10), key), jit_compile=True
    )
    orders = np.array([shuffle(key) for key in _draws.key(np.arange(2000))])
    assert np.abs((orders[:, :, None] == np.arange(10)).mean(0) - 1 / 10).max() < 0.03
    assert np.mean(np.abs(np.diff(orders)) == 1) == pytest.approx(2 / 10, abs=0.02)
