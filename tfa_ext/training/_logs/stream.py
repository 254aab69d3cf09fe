"""Updates on logged episodes, which pass as one shuffled stream of rows."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import Normalizer
from tfa_ext.agents._common.recurrent import affordable
from tfa_ext.training._log_files.episodes import Part

_FEWEST_ROWS, _MOST_ROWS = 1024, 4224
# A pass ends in rows that fill no window, so it is at least this many windows long.
_FEWEST_WINDOWS = 8
_SAMPLE_WINDOWS = 64


class Stream:
    """Cuts the stream into `[1, T]` windows, and carries the recurrent state from each to the next.

    So every row has the same weight, none is padding, one compiled update serves episodes of any
    length, and a window holds most episodes whole, so that a late reward reaches an early cue.
    """

    def __init__(
        self,
        update: Callable[[Nest, Nest], tuple[tf.Tensor, Nest]],
        rows: Nest,
        part: Part,
        state: Nest,
        seed: int,
        compiles: bool,
    ) -> None:
        """`rows` has an entry for each of `part`'s. `update` maps a window and a state to the loss
        and the next state."""
        self._leaves, self._state = tf.nest.flatten(rows), tf.nest.flatten(state)
        self._windows = _windows(part, window_length(part), np.random.default_rng(seed))
        state = _graph.plain(state)

        # Flat arguments bind in a fraction of the time that nests take.
        def flat_update(*leaves: tf.Tensor) -> list[tf.Tensor]:
            return tf.nest.flatten(update(*tf.nest.pack_sequence_as((rows, state), leaves)))

        self._update = tf.function(flat_update, autograph=False, jit_compile=compiles)

    def run(self, count: int) -> float:
        """Gives the sum of the losses. A bare `FloatingPointError` says that it is not finite."""
        total = 0.0
        for _, places in zip(range(count), self._windows):
            window = [leaf[places][None] for leaf in self._leaves]
            loss, *self._state = self._update(*window, *self._state)
            total += float(loss)
        if not math.isfinite(total):
            raise FloatingPointError
        return total


def calibrate(normalizer: Normalizer, part: Part) -> None:
    """The episodes are in no order, so the first rows stand for all."""
    count = min(len(part.rows.reward), _SAMPLE_WINDOWS * window_length(part))
    rows = tf.nest.map_structure(tf.constant, part.take(np.arange(count, dtype=np.int64)[None]))
    normalizer.update(rows, ~rows.is_boundary())


def window_length(part: Part) -> int:
    spec: Any = tf.nest.map_structure(lambda a: tf.TensorSpec(a.shape[1:], a.dtype), part.rows)
    return affordable(spec, int(np.clip(2 * part.lengths.max(), _FEWEST_ROWS, _MOST_ROWS)))


def _windows(part: Part, length: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    copies = math.ceil(_FEWEST_WINDOWS * length / part.lengths.sum())
    while True:
        order = np.concatenate([random.permutation(len(part.starts)) for _ in range(copies)])
        places = part.places(order)
        yield from places[: len(places) // length * length].reshape(-1, length)
