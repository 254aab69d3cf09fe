"""Janggi's pieces, and the paths that each can take from each square.

A square is `9 * rank + file`, with Cho's back rank as rank 0. Cho's pieces are positive.
"""

import itertools

FILES, RANKS, SQUARES = 9, 10, 90
CHO, HAN = 1, -1
GENERAL, GUARD, ELEPHANT, HORSE, CHARIOT, CANNON, SOLDIER = range(1, 8)
LETTERS = ".KABNRCP"
"""By kind, as in Fairy-Stockfish's FEN. Han's are lower case."""
POINTS = (0, 0, 3, 3, 5, 13, 7, 2)
HAN_BONUS = 1.5
SETUPS = ("HEEH", "EHHE", "HEHE", "EHEH")
"""Horses and elephants, from the player's own left."""

Path = tuple[int, ...]

_STRAIGHT = ((1, 0), (-1, 0), (0, 1), (0, -1))
_DIAGONAL = tuple(itertools.product((1, -1), repeat=2))
_PALACE_CENTRES = (13, 76)


def square_name(square: int) -> str:
    return f"{'abcdefghi'[square % FILES]}{square // FILES + 1}"


def letter(piece: int) -> str:
    return LETTERS[piece] if piece > 0 else LETTERS[-piece].lower()


def _offset(square: int, ranks: int, files: int) -> int | None:
    rank, file = square // FILES + ranks, square % FILES + files
    return rank * FILES + file if 0 <= rank < RANKS and 0 <= file < FILES else None


def _in_palace(square: int) -> bool:
    return 3 <= square % FILES <= 5 and not 3 <= square // FILES <= 6


def _rays(square: int) -> list[Path]:
    """The lines drawn from a square: ranks, files and palace diagonals."""
    rays = []
    for ranks, files in _STRAIGHT + _DIAGONAL:
        reached = (_offset(square, ranks * n, files * n) for n in range(1, RANKS))
        ray = [target for target in reached if target is not None]
        if ranks and files:
            ray = list(itertools.takewhile(_in_palace, ray))
            if not (_in_palace(square) and {square, *ray[:1]} & set(_PALACE_CENTRES)):
                continue
        if ray:
            rays.append(tuple(ray))
    return rays


def _leaps(square: int, diagonal_steps: int) -> list[tuple[int, Path]]:
    """A horse's or elephant's targets, each with the squares that must be empty."""
    leaps = []
    for (ranks, files), (up, right) in itertools.product(_STRAIGHT, _DIAGONAL):
        if up * ranks + right * files == 1:
            steps = range(diagonal_steps + 1)
            reached = [_offset(square, ranks + n * up, files + n * right) for n in steps]
            path = [target for target in reached if target is not None]
            if len(path) == len(steps):
                leaps.append((path[-1], tuple(path[:-1])))
    return leaps


def _soldier_steps(square: int, side: int) -> list[int]:
    return [ray[0] for ray in RAYS[square] if (ray[0] // FILES - square // FILES) * side >= 0]


def _leapers_onto(target: int) -> list[tuple[int, int, Path]]:
    return [
        (square, kind, legs)
        for kind, table in LEAPS.items()
        for square in range(SQUARES)
        for reached, legs in table[square]
        if reached == target
    ]


RAYS = [_rays(square) for square in range(SQUARES)]
PALACE_STEPS = [[ray[0] for ray in rays if _in_palace(ray[0])] for rays in RAYS]
SOLDIER_STEPS = {
    side: [_soldier_steps(square, side) for square in range(SQUARES)] for side in (CHO, HAN)
}
LEAPS = {
    kind: [_leaps(square, steps) for square in range(SQUARES)]
    for kind, steps in ((HORSE, 1), (ELEPHANT, 2))
}
LEAPERS_ONTO = {square: _leapers_onto(square) for square in range(SQUARES) if _in_palace(square)}
"""For each palace square: from where a horse or elephant reaches it, and over which squares."""


def opening(cho_setup: str, han_setup: str) -> list[int]:
    def half(setup: str) -> list[int]:
        first, second, third, fourth = (HORSE if name == "H" else ELEPHANT for name in setup)
        squares = [CHARIOT, first, second, GUARD, 0, GUARD, third, fourth, CHARIOT] + [0] * 36
        squares[13], squares[19], squares[25] = GENERAL, CANNON, CANNON
        squares[27:36:2] = [SOLDIER] * 5
        return squares

    return half(cho_setup) + [-piece for piece in reversed(half(han_setup))]
