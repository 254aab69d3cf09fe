"""A record of the episode's steps, which three pointers read."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._system import _defaults
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks._cells import _loops
from tfa_ext.networks._cells._base import MemoryCell, for_each_row
from tfa_ext.networks._cells._sweep import sweep

# At step t, a pointer with the offset c reads the entry of the age `slope * t + sign * c`. That is
# step t - c, step c, or step c - t: a delay, a fixed step, or the episode backwards.
_SLOPES = np.array([[0], [1], [2]], np.int32)
_SIGNS = np.array([[1], [-1], [-1]], np.int32)
_POINTERS = len(_SLOPES)
_GAIN = 3.0
# A score must move by several units to single out one offset among hundreds.
_SCORE_RATE = 20.0
# The rows of a sequence on which every offset is tried.
_PROBES = 64
# Evidence for an offset counts less than evidence against it. Otherwise the scores of useless
# offsets would wander, and in a long run one of them would pass the right one.
_BELIEF = 0.5


class Tape(MemoryCell):
    """Stores `size` floats for each of the last `reach` steps, and replays them by their places.

    All steps share a pointer's offset, so a long episode teaches it as quickly as a short one. Only
    the best offset is read, and so the cost of a step hardly depends on `reach`. The offsets
    are learned from sequences, and not from single steps.
    """

    def __init__(self, size: int, reach: int = _defaults.Memory.reach) -> None:
        super().__init__(size)
        if reach < 2:
            raise ValueError(f"reach must be at least 2 steps, not {reach}.")
        self._reach = reach
        self.entry = tf.keras.layers.Dense(size)
        # The size of a score chooses, and its sign is the read's.
        self.scores = self.add_weight("offsets", [_POINTERS, reach], initializer="zeros")

    @property
    def state_spec(self) -> Nest:
        """The latest entries, flat and oldest first, and the episode's steps so far."""
        return tf.TensorSpec([(self._reach - 1) * self.size]), tf.TensorSpec([1])

    def step(self, inputs: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        tape, steps = tf.concat([state[0], self.entry(inputs)], axis=1), _whole(state[1])
        newest = (tf.range(_graph.dimension(steps, 0))[:, None] + 1) * self._reach - 1
        outputs = self._best_reads(tf.reshape(tape, [-1, self.size]), newest, steps)
        return outputs, (tape[:, self.size :], state[1] + 1)

    def sequence(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        length, batch_size = _graph.dimension(inputs, 0), _graph.dimension(inputs, 1)
        past = self._reach - 1
        ones = tf.ones([length, batch_size, 1])
        (counts,) = sweep([tf.ones([1])], [ones], first[..., None], [tf.stop_gradient(state[1])])
        own = tf.transpose(for_each_row(self.entry, inputs), [1, 0, 2])
        before = tf.reshape(_graph.where(first[0], 0, state[0]), [batch_size, past, self.size])
        tape = tf.concat([before, own], axis=1)

        places = past + tf.range(length)[:, None] + (past + length) * tf.range(batch_size)
        entries = tf.reshape(tape, [-1, self.size])
        rows = entries, tf.reshape(places, [-1, 1]), tf.reshape(_whole(counts - 1), [-1, 1])
        outputs = self._best_reads(*rows)
        # TensorFlow never frees a graph that holds a custom gradient, so it must not be this one.
        arguments = outputs, tf.identity(self.scores), tf.stop_gradient(entries), *rows[1:]
        (outputs,) = _loops.shared(_with_search, arguments, like=[outputs], compiled=False)
        outputs = tf.reshape(outputs, [length, batch_size, _POINTERS * self.size])

        of_this_episode = np.arange(past, dtype=np.float32)[::-1] < counts[-1]
        kept = tf.where(of_this_episode[..., None], tape[:, length:], 0.0)
        return outputs, (tf.reshape(kept, [batch_size, past * self.size]), counts[-1])

    def _best_reads(self, entries: tf.Tensor, places: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        """`[N, pointers * size]`. A pointer fades in as its best offset draws ahead of the rest."""
        scores = tf.stop_gradient(self.scores)
        sizes = _SCORE_RATE * tf.abs(scores)
        best = tf.argmax(sizes, axis=1, output_type=tf.int32)
        shares = tf.nn.softmax(sizes) * tf.sign(scores) * tf.one_hot(best, self._reach)
        reads = _reads(entries, places, steps, best[:, None], self._reach)
        reads *= _GAIN * tf.reduce_sum(shares, axis=1)[:, None, None]
        return tf.reshape(reads, [-1, _POINTERS * self.size])


def _reads(entries: Any, places: Any, steps: Any, offsets: Any, reach: Any) -> tf.Tensor:
    """`[N, pointers, offsets, size]`, for `[N, 1]` rows at those `places` among `entries`."""
    steps = steps[:, None]
    ages = _SLOPES * steps + _SIGNS * offsets
    held = tf.minimum(tf.maximum(ages, 0), tf.minimum(steps, reach - 1))
    found = tf.gather(entries, places[:, None] - held)
    return found * tf.cast(tf.equal(ages, held), tf.float32)[..., None]


def _with_search(outputs: Any, scores: Any, entries: Any, places: Any, steps: Any) -> Any:
    """`[outputs]`, whose gradient raises the size of a score if its offset foretells the slopes.

    That takes all offsets of a row, so only the rows with the largest gradients are tried.
    """

    @tf.custom_gradient
    def unchanged(outputs: Any, scores: Any) -> Any:
        def gradients(slopes: tf.Tensor) -> Any:
            probes, reach = _largest(tf.reduce_sum(slopes * slopes, axis=1)), tf.shape(scores)[1]
            # A probe past the last row has no gradient.
            wanted = tf.gather(tf.pad(slopes, [[0, _PROBES], [0, 0]]), probes)
            probes = tf.minimum(probes, tf.shape(slopes)[0] - 1)
            rows = tf.gather(places, probes), tf.gather(steps, probes)
            reads = _reads(entries, *rows, tf.range(reach), reach)
            evidence = _above_neighbours(_relations(wanted, reads))
            evidence = tf.minimum(evidence, _BELIEF * evidence)
            return slopes, evidence * tf.where(scores < 0, 1.0, -1.0)

        return tf.identity(outputs), gradients

    return [unchanged(outputs, scores)]


def _relations(slopes: tf.Tensor, reads: tf.Tensor) -> tf.Tensor:
    """`[pointers, offsets]`: how much the probes' slopes depend on each offset's reads.

    A weight's own gradient would pass through a head that has yet to learn the read, so it can be
    0, or change its sign. This takes the product of every slope with every float, and multiplies
    its sums over the even and the odd probes: above 0 for any linear relation, and 0 for noise.
    """
    halves = [_PROBES // 2, 2, _POINTERS]
    # The result stays in proportion to the loss, as clipping and Adam expect of a gradient.
    slopes *= tf.math.rsqrt(tf.norm(slopes) + 1e-20)
    slopes = tf.reshape(slopes, [*halves, -1])
    reads = tf.reshape(reads, [*halves, -1, tf.shape(slopes)[-1]])
    sums = tf.einsum("nhpi,nhpoj->hpoij", slopes, reads)
    return tf.reduce_sum(sums[0] * sums[1], [2, 3])


def _above_neighbours(relations: tf.Tensor) -> tf.Tensor:
    """Each offset's relation less the median of it and its two neighbours.

    What entries share, such as their mean in one phase of an episode, moves whole ranges of
    offsets, and hides the one. A median removes those ranges, and unlike a mean, their edges too.
    """
    padded = tf.pad(relations, [[0, 0], [1, 1]], "REFLECT")
    before, after = padded[:, :-2], padded[:, 2:]
    median = tf.clip_by_value(relations, tf.minimum(before, after), tf.maximum(before, after))
    return relations - median


def _largest(values: tf.Tensor) -> tf.Tensor:
    """The index of the largest in each of `_PROBES` runs of a vector. XLA sorts too slowly."""
    count = _graph.dimension(values, 0)
    run = (count + _PROBES - 1) // _PROBES
    runs = tf.reshape(tf.pad(values, [[0, run * _PROBES - count]]), [_PROBES, run])
    return tf.argmax(runs, axis=1, output_type=tf.int32) + run * tf.range(_PROBES)


def _whole(count: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.maximum(tf.round(count), 0), tf.int32)
