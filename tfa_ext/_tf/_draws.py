"""Random numbers that are a function of a key, and so keep their seed under XLA.

XLA ignores the seeds of `tf.random`'s ops. A compiled loop therefore sets a key around its policy,
and our policies draw through this module, which without a key falls back on `tf.random`.

The bits are SplitMix64's (Steele et al., 2014): a few ops that fuse, where Philox takes hundreds.
"""

import contextlib
import contextvars
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_SHIFTS_AND_FACTORS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
# Each halves the chance that two values are still as far apart as they were.
_SWAPS = 12


def key(*numbers: Any) -> tf.Tensor:
    """A uint64 key that is unrelated to that of any other integers, which may be vectors."""
    mixed = _word(0)
    for number in numbers:
        number = tf.convert_to_tensor(number, dtype_hint=tf.int64)
        mixed = _mix(mixed + (tf.cast(number, tf.uint64) + _word(1)) * _word(_GOLDEN_RATIO))
    return mixed


class Draws:
    """The random numbers of one step. Every call gives new ones, and each environment its own.

    A `TensorTask` gets one as `random`. Each result is `[B, *shape]`.

    Args:
      key: uint64 `[B]`, one for each environment.
    """

    def __init__(self, key: tf.Tensor) -> None:
        self._key = key
        self._calls = itertools.count()

    def uniform(
        self, shape: Sequence[Any] = (), low: Any = 0.0, high: Any = 1.0, dtype: Any = tf.float32
    ) -> tf.Tensor:
        """Draws floats between two bounds.

        Args:
          shape: Of one environment's numbers.
          low: The lower bound, a number or an array of that shape.
          high: The upper bound, likewise.
          dtype: A float type.

        Returns:
          `[B, *shape]`.
        """
        # 23 bits and a half step are exact in a float32, and never give 0 or 1.
        steps = tf.cast(tf.bitwise.right_shift(self._bits(shape), _word(41)), tf.int32)
        low, high = (tf.cast(tf.convert_to_tensor(x, dtype_hint=dtype), dtype) for x in (low, high))
        return low + (high - low) * tf.cast((tf.cast(steps, tf.float32) + 0.5) * 2.0**-23, dtype)

    def normal(self, shape: Sequence[Any] = (), dtype: Any = tf.float32) -> tf.Tensor:
        """Draws from the standard normal distribution.

        Args:
          shape: Of one environment's numbers.
          dtype: A float type.

        Returns:
          `[B, *shape]`.
        """
        return tf.cast(2**0.5 * tf.math.erfinv(self.uniform(shape, -1.0, 1.0)), dtype)

    def integers(self, count: int, shape: Sequence[Any] = ()) -> tf.Tensor:
        """Draws whole numbers.

        Args:
          count: They lie from 0 to `count - 1`.
          shape: Of one environment's numbers.

        Returns:
          int64 `[B, *shape]`.
        """
        return tf.cast(tf.bitwise.right_shift(self._bits(shape), _word(1)), tf.int64) % count

    def _bits(self, shape: Any) -> tf.Tensor:
        shape = tf.convert_to_tensor(shape, dtype_hint=tf.int32)
        places = tf.cast(tf.reshape(tf.range(tf.reduce_prod(shape)), shape), tf.uint64)
        places += _word((next(self._calls) << 32) + 1)
        keys = self._key[(..., *[None] * shape.shape[0])]
        return _mix(keys + places * _word(_GOLDEN_RATIO))


_KEYED: contextvars.ContextVar[tuple[Any, Draws] | None] = contextvars.ContextVar(
    "keyed", default=None
)


@contextlib.contextmanager
def keyed(scalar_key: tf.Tensor) -> Iterator[None]:
    """Inside, the functions below draw from the key."""
    token = _KEYED.set((tf.compat.v1.get_default_graph(), Draws(scalar_key)))
    try:
        yield
    finally:
        _KEYED.reset(token)


def uniform(shape: Any, seed: Any = None, dtype: Any = tf.float32) -> tf.Tensor:
    """Floats between 0 and 1."""
    if draws := _ambient(seed):
        return draws.uniform(shape, dtype=dtype)
    return tf.random.uniform(shape, dtype=dtype, seed=seed)


def normal(shape: Any, seed: Any = None, dtype: Any = tf.float32) -> tf.Tensor:
    if draws := _ambient(seed):
        return draws.normal(shape, dtype)
    return tf.random.normal(shape, dtype=dtype, seed=seed)


def sample(distribution: Any, seed: Any = None) -> Any:
    """One draw from each member of a TFP distribution's batch."""
    kind, draws = type(distribution), _ambient(seed)
    if kind is tfp.distributions.Normal and distribution.loc.shape == distribution.scale.shape:
        # A few ops in place of some thirty, on every step.
        noise = normal(tf.shape(distribution.loc), seed, distribution.dtype)
        return distribution.loc + distribution.scale * noise
    if draws is None:
        return distribution.sample(seed=seed)
    if kind is tfp.distributions.Categorical:
        logits = distribution.logits_parameter()
        gumbel = -tf.math.log(-tf.math.log(draws.uniform(tf.shape(logits))))
        return tf.cast(tf.argmax(tf.cast(logits, tf.float32) + gumbel, -1), distribution.dtype)
    return distribution.sample(seed=tf.cast(draws.integers(2**31, [2]), tf.int32))


def shuffled(values: tf.Tensor, count: tf.Tensor, scalar_key: tf.Tensor) -> tf.Tensor:
    """A vector with its first `count` values in a random order, and the others where they were.

    This is the swap-or-not shuffle (Hoang et al., 2012), since XLA sorts slowly.
    """

    def swap(turn: tf.Tensor, places: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        draws = Draws(_mix(scalar_key + tf.cast(turn, tf.uint64)))
        pivot = tf.cast(draws.integers(2**31), tf.int32) % tf.maximum(count, 1)
        partners = pivot - places + tf.where(places > pivot, count, 0)
        # Both of a pair toss the same coin.
        pairs = tf.cast(tf.maximum(places, partners), tf.uint64)
        heads = tf.bitcast(_mix(draws._bits([]) + pairs * _word(_GOLDEN_RATIO)), tf.int64) < 0
        swaps = heads & (places < count)
        return turn + 1, tf.ensure_shape(tf.where(swaps, partners, places), values.shape)

    start = 0, tf.ensure_shape(tf.range(tf.size(values)), values.shape)
    return tf.gather(values, tf.while_loop(lambda turn, _: turn < _SWAPS, swap, start)[1])


def _ambient(seed: Any) -> Draws | None:
    """A nested `tf.function` outlives this trace, so it must not capture the key."""
    graph, draws = _KEYED.get() or (None, None)
    return draws if seed is None and graph is tf.compat.v1.get_default_graph() else None


def _mix(bits: tf.Tensor) -> tf.Tensor:
    for shift, factor in _SHIFTS_AND_FACTORS:
        bits = _folded(bits, shift) * _word(factor)
    return _folded(bits, 31)


def _folded(bits: tf.Tensor, shift: int) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, _word(shift)))


def _word(number: int) -> tf.Tensor:
    return tf.constant(number, tf.uint64)
