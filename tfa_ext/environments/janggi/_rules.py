"""Legal moves, and how a game ends. A move is `90 * from + to`."""

from collections.abc import Sequence

from tfa_ext.environments.janggi._board import (
    CANNON,
    CHARIOT,
    CHO,
    FILES,
    GENERAL,
    GUARD,
    HAN,
    HAN_BONUS,
    LEAPERS_ONTO,
    LEAPS,
    PALACE_STEPS,
    POINTS,
    RAYS,
    SOLDIER,
    SOLDIER_STEPS,
    SQUARES,
)


class Position:
    """A board and the side to move.

    The general's move to its own square is a pass. When the generals face each other (bikjang),
    the side to move must break the line or pass, and that pass is allowed even in check.

    Attributes:
      ended_by: `'passes'` or `'bikjang'` once either has ended the game, otherwise `None`.
    """

    def __init__(self, board: Sequence[int], side: int = CHO) -> None:
        self.board = list(board)
        self.side = side
        self.plies = 0
        self.ended_by: str | None = None
        self._passed = False

    def play(self, move: int) -> int:
        """Makes a legal move, and returns the points that it captured."""
        source, target = divmod(move, SQUARES)
        board, passes, captured = self.board, source == target, 0
        if not passes:
            captured, board[target], board[source] = board[target], board[source], 0
        elif self.is_bikjang():
            self.ended_by = "bikjang"
        elif self._passed:
            self.ended_by = "passes"
        self._passed, self.side, self.plies = passes, -self.side, self.plies + 1
        return POINTS[abs(captured)]

    def lead(self, side: int) -> float:
        """How many points `side` is ahead. It is never 0."""
        cho = sum(POINTS[piece] if piece > 0 else -POINTS[-piece] for piece in self.board)
        return side * (cho - HAN_BONUS)

    def is_bikjang(self) -> bool:
        low, high = self.board.index(CHO * GENERAL), self.board.index(HAN * GENERAL)
        return (high - low) % FILES == 0 and not any(self.board[low + FILES : high : FILES])

    def in_check(self) -> bool:
        return self._attacked(self.board.index(self.side * GENERAL))

    def legal_moves(self) -> list[int]:
        """None are left after a mate, or once `ended_by` is set."""
        if self.ended_by:
            return []
        board, side = self.board, self.side
        general = board.index(side * GENERAL)
        bikjang, checked = self.is_bikjang(), self._attacked(general)
        # Most moves cannot affect the general, and need no trial.
        risky = range(SQUARES) if bikjang or checked else self._risky_squares(general)
        moves = [general * SQUARES + general] if bikjang or not checked else []
        for source, piece in enumerate(board):
            if piece * side > 0:
                for target in self._targets(source, piece * side):
                    if board[target] * side <= 0 and (
                        (source not in risky and target not in risky)
                        or self._is_safe(source, target, general, bikjang)
                    ):
                        moves.append(source * SQUARES + target)
        return moves

    def _targets(self, source: int, kind: int) -> list[int]:
        """Where a piece can go, counting squares that its own side holds."""
        board = self.board
        if kind == SOLDIER:
            return SOLDIER_STEPS[self.side][source]
        if kind in (GENERAL, GUARD):
            return PALACE_STEPS[source]
        if kind in LEAPS:
            leaps = LEAPS[kind][source]
            return [target for target, legs in leaps if not (board[legs[0]] or board[legs[-1]])]
        targets = []
        for ray in RAYS[source]:
            needs_screen = kind == CANNON
            for target in ray:
                piece = board[target]
                if kind == CANNON and abs(piece) == CANNON:
                    break
                if needs_screen:
                    needs_screen = not piece
                    continue
                targets.append(target)
                if piece:
                    break
        return targets

    def _risky_squares(self, general: int) -> set[int]:
        """The squares where leaving or arriving could expose the general."""
        board, enemy, risky = self.board, -self.side, {general}
        for ray in RAYS[general]:
            for distance, square in enumerate(ray):
                if board[square] * enemy in (CHARIOT, CANNON):
                    risky.update(ray[:distance])
        for square, kind, legs in LEAPERS_ONTO[general]:
            if board[square] == enemy * kind:
                risky.update(legs)
        return risky

    def _is_safe(self, source: int, target: int, general: int, must_unface: bool) -> bool:
        board = self.board
        captured, board[target], board[source] = board[target], board[source], 0
        safe = not self._attacked(target if source == general else general)
        safe = safe and not (must_unface and self.is_bikjang())
        board[source], board[target] = board[target], captured
        return safe

    def _attacked(self, square: int) -> bool:
        """Whether the other side could capture on a square of the mover's palace."""
        board, enemy = self.board, -self.side
        for ray in RAYS[square]:
            if board[ray[0]] == enemy * SOLDIER and square in SOLDIER_STEPS[enemy][ray[0]]:
                return True
            screened = False
            for other in ray:
                if piece := board[other] * enemy:
                    if piece == (CANNON if screened else CHARIOT):
                        return True
                    if screened or abs(piece) == CANNON:
                        break
                    screened = True
        for other, kind, legs in LEAPERS_ONTO[square]:
            if board[other] == enemy * kind and not (board[legs[0]] or board[legs[-1]]):
                return True
        return False
