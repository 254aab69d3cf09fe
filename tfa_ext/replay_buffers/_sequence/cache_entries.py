"""The entries of a return cache: where each lies in the ring, its returns, and its chance."""

from typing import Any

import tensorflow as tf

from tfa_ext._tf import _graph, _xla
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._sequence.ring import Ring


class Entries:
    """Kept in order of age, so that the overwritten ones are a prefix that a draw leaves out.

    They are derived from the ring and the network, and so are not checkpointed.
    """

    def __init__(self, ring: Ring, count: int, num_steps: int) -> None:
        def zeros(name: str, dtype: tf.DType, *shape: int) -> tf.Variable:
            return storage.variable(name, tf.zeros(shape, dtype), dtype)

        self._ring = ring
        self._origins = zeros("origins", tf.int64, count)
        self._columns = zeros("columns", tf.int64, count)
        self._returns = zeros("returns", tf.float32, count, num_steps)
        self._valid = zeros("valid", tf.bool, count, num_steps)
        self._weight_before = zeros("weight_before", tf.float64, count + 1)
        self._generation = storage.variable("generation", -1)

    def replace(
        self,
        origins: tf.Tensor,
        columns: tf.Tensor,
        returns: tf.Tensor,
        valid: tf.Tensor,
        weights: tf.Tensor,
    ) -> None:
        order = tf.argsort(tf.cast(columns - tf.reduce_min(columns), tf.int32))
        self._origins.assign(tf.gather(origins, order), read_value=False)
        self._columns.assign(tf.gather(columns, order), read_value=False)
        self._returns.assign(tf.gather(returns, order), read_value=False)
        self._valid.assign(tf.gather(valid, order), read_value=False)
        sums = _running_sums(tf.cast(tf.gather(weights, order), tf.float64))
        self._weight_before.assign(tf.pad(sums, [[1, 0]]), read_value=False)
        self._generation.assign(self._ring.generation, read_value=False)

    def any_live(self) -> tf.Tensor:
        low, high = self._live_range(self._weight_before.read_value())
        return low < high

    def draw(self, count: int, random: _graph.RandomStream) -> list[tf.Tensor]:
        """The origins and columns, `[count]`, and the returns and validity, `[count, T]`."""
        weight_before = self._weight_before.read_value()
        low, high = self._live_range(weight_before)
        has_entries = _graph.check(
            low < high,
            "LambdaReturnCache has no entry: it was not refreshed since the buffer was built, "
            "cleared or restored, or its rows were overwritten. Call refresh().",
        )
        with tf.control_dependencies([has_entries]):
            fractions = tf.cast(random.below(tf.constant(2**40, tf.int64), count), tf.float64)
            points = low + fractions * 2.0**-40 * (high - low)
        chosen = _count_up_to(weight_before, points) - 1
        fields = self._origins, self._columns, self._returns, self._valid
        return [storage.gather(field, chosen) for field in fields]

    def _live_range(self, weight_before: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ring = self._ring
        oldest = ring.oldest(ring.head.read_value())
        first = _count_up_to(self._columns.read_value(), oldest[None] - 1)[0]
        low = tf.gather(weight_before, first)
        return low, tf.where(tf.equal(self._generation, ring.generation), weight_before[-1], low)


def _count_up_to(ranked: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
    """How many of the sorted values are at most each limit. XLA's own op would compare them all."""
    if not _xla.is_compiling():
        return tf.searchsorted(ranked, limits, side="right")
    size = ranked.shape[0]

    def bisect(step: tf.Tensor, count: tf.Tensor) -> Any:
        more = tf.minimum(count + step, size)
        return step // 2, tf.where(tf.gather(ranked, more - 1) <= limits, more, count)

    start = 2 ** (size.bit_length() - 1), tf.zeros(limits.shape, tf.int32)
    return tf.while_loop(lambda step, _: step > 0, bisect, start)[1]


def _running_sums(weights: tf.Tensor) -> tf.Tensor:
    """XLA's `cumsum` adds each prefix anew, so a sum may round to less than the one before."""
    if not _xla.is_compiling():
        return tf.cumsum(weights)
    return tf.scan(tf.add, weights, tf.zeros([], weights.dtype))


def median_rule(errors: tf.Tensor, usable: tf.Tensor, strength: tf.Tensor) -> tf.Tensor:
    """`1 + strength` above the median of the usable errors, `1 - strength` below, 1 at it."""
    count = tf.maximum(tf.reduce_sum(tf.cast(usable, tf.int32)), 1)
    # NthElement would be faster, but has no GPU kernel.
    ranked = tf.sort(tf.where(usable, errors, errors.dtype.max))
    lower, upper = ranked[(count - 1) // 2], ranked[count // 2]
    return 1 + strength * tf.sign(errors - (lower / 2 + upper / 2))
