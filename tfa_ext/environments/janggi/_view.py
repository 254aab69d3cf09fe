"""A position as the side to move sees it, with its own back rank as rank 0."""

from collections.abc import Sequence

import numpy as np

from tfa_ext.environments.janggi._board import CHO, FILES, RANKS, SQUARES

ACTIONS = SQUARES * SQUARES
KINDS = 7

# Indexed by piece. Han's, being negative, count from the end.
# int8 would be smaller, but no TF-Agents network can be built on it.
_PLANES = np.concatenate([np.zeros((1, KINDS)), np.eye(KINDS), -np.eye(KINDS)[::-1]]).astype(
    np.float16
)


def turned(move: int, side: int) -> int:
    """A move as `side`'s action, or an action as a move: Han sees the board turned around."""
    return move if side == CHO else ACTIONS - 1 - move


def observe(board: Sequence[int], side: int, moves: Sequence[int]) -> dict[str, np.ndarray]:
    mask = np.zeros(ACTIONS, bool)
    mask[::side][list(moves)] = True
    return {
        "board": _PLANES[side * np.array(board[::side])].reshape(RANKS, FILES, KINDS),
        "mask": mask,
    }
