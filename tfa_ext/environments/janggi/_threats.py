"""Which squares each side's pieces bear on, computed inside the network."""

import functools

import gin
import numpy as np
import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.environments.janggi import _board
from tfa_ext.environments.janggi._board import CANNON, FILES, POINTS, RANKS, SQUARES
from tfa_ext.environments.janggi._network import BoardEncoder
from tfa_ext.environments.janggi._view import KINDS

_ADDED_PLANES = 9
_DEAREST = max(POINTS)
_MOST_PIECES, _GRADES = 16, 3
_NO_SLOT = _GRADES * SQUARES
# Each square's bit in a set of squares, which is two words.
_BITS = np.kron(np.eye(2, dtype=np.int64), 1 << np.arange(SQUARES // 2, dtype=np.int64)[:, None])


@gin.configurable(module="tfa_ext.environments")
class ThreatEncoder(BoardEncoder):
    """A `BoardEncoder` for Janggi, which adds to each square who bears on it and what it is worth.

    A few 3 x 3 convolutions cannot follow a chariot or a cannon across the board. The added planes
    come from the board alone, by the way that pieces move, with no search and no regard for pins.

    Args:
      spec: The board's spec, or a nest with one board and other fields, such as the last action.
      name: The layer's name.

    Raises:
      ValueError: If `spec` does not hold exactly one Janggi board, `[10, 9, 7]`.
    """

    needs_raw_observations = True

    def __init__(self, spec: Nest, name: str | None = None) -> None:
        super().__init__(spec, name)
        if self._board_shape != [RANKS, FILES, KINDS]:
            raise ValueError(
                f"ThreatEncoder needs Janggi's board, not {self._board_shape}. Use BoardEncoder."
            )
        self._board_shape = tf.TensorShape([RANKS, FILES, KINDS + _ADDED_PLANES])

    def call(self, observation: Nest) -> tf.Tensor:
        """Lays the board and its added planes out flat.

        Args:
          observation: A nest like `spec`, each leaf `[N, *shape]`.

        Returns:
          `[N, features]`: the squares' planes, then the other fields.
        """
        flat = super().call(observation)
        board = tf.reshape(flat[:, : SQUARES * KINDS], [-1, SQUARES, KINDS])
        planes = tf.concat([board, _added_planes(board)], axis=2)
        planes = tf.reshape(planes, [-1, self._board_shape.num_elements()])
        return tf.concat([planes, flat[:, SQUARES * KINDS :]], axis=1)


def _added_planes(board: tf.Tensor) -> tf.Tensor:
    """For each side its attackers and its pieces' points, and on every square the lead."""
    worth = tf.linalg.matvec(board, np.array(POINTS[1:], np.float32) / _DEAREST)[..., None]
    lead = tf.ones_like(worth) * tf.tanh(tf.reduce_sum(worth, axis=1, keepdims=True))
    # The other side sees the board turned around.
    counts = [attackers(board), tf.reverse(attackers(-tf.reverse(board, [1])), [1])]
    return tf.concat([*map(tf.sqrt, counts), tf.nn.relu(worth), tf.nn.relu(-worth), lead], axis=2)


def attackers(board: tf.Tensor) -> tf.Tensor:
    """From `[N, squares, kinds]` to `[N, squares, 3]`: the mover's pieces that bear on each square.

    They are counted in three grades: up to 3 points, 5 to 7, and chariots with the general.
    """
    signed = tf.cast(tf.linalg.matvec(board, np.arange(1, KINDS + 1, dtype=np.float32)), tf.int32)
    # Networks are built on random samples of the spec, whose squares hold several kinds at once.
    kinds, squares = tf.math.top_k(tf.clip_by_value(signed, 0, KINDS), _MOST_PIECES, sorted=False)
    slots, passed, reached = (tf.gather(table, kinds * SQUARES + squares) for table in _paths())

    def pieces_on(paths: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        words = tf.reduce_sum(tf.cast(present, tf.int64)[..., None] * _BITS, axis=1)
        counts = tf.raw_ops.PopulationCount(x=paths & words[:, None, None])
        return tf.cast(counts[..., 0], tf.int32) + tf.cast(counts[..., 1], tf.int32)

    is_cannon = tf.cast(tf.equal(kinds, CANNON), tf.int32)[..., None]
    # A cannon needs one screen, and neither jumps nor takes another cannon.
    clear = tf.equal(pieces_on(passed, tf.not_equal(signed, 0)), is_cannon)
    clear &= tf.equal(is_cannon * pieces_on(reached, tf.equal(tf.abs(signed), CANNON)), 0)
    size = tf.shape(board)[0]
    slots += tf.range(size)[:, None, None] * (_NO_SLOT + 1)
    counts = tf.math.unsorted_segment_sum(tf.cast(clear, tf.float32), slots, size * (_NO_SLOT + 1))
    return tf.reshape(tf.reshape(counts, [-1, _NO_SLOT + 1])[:, :-1], [-1, SQUARES, _GRADES])


@functools.cache
def _paths() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each `squares * kind + square`, the paths on which that piece could capture.

    A path has a slot, `3 * target + grade`, and two sets of squares as bits: those that it passes,
    and those with its target.
    """
    pieces = [_paths_of(kind, square) for kind in range(KINDS + 1) for square in range(SQUARES)]
    slots = np.full((len(pieces), max(map(len, pieces))), _NO_SLOT, np.int32)
    passed, reached = np.zeros((2, *slots.shape, 2), np.int64)
    for piece, paths in enumerate(pieces):
        kind = piece // SQUARES
        worth = _DEAREST if kind == _board.GENERAL else POINTS[kind]
        grade = (worth >= POINTS[_board.HORSE]) + (worth == _DEAREST)
        for place, (target, between) in enumerate(paths):
            slots[piece, place] = _GRADES * target + grade
            passed[piece, place] = _BITS[list(between)].sum(0)
            reached[piece, place] = passed[piece, place] + _BITS[target]
    return slots, passed, reached


def _paths_of(kind: int, square: int) -> list[tuple[int, _board.Path]]:
    if kind in _board.LEAPS:
        return _board.LEAPS[kind][square]
    if kind in (_board.CHARIOT, CANNON):
        return [(target, ray[:n]) for ray in _board.RAYS[square] for n, target in enumerate(ray)]
    steps = _board.SOLDIER_STEPS[_board.CHO] if kind == _board.SOLDIER else _board.PALACE_STEPS
    return [(target, ()) for target in steps[square]] if kind else []
