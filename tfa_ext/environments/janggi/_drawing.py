"""The board as text and as a picture, with one side at the bottom."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from tfa_ext.environments.janggi._board import FILES, RANKS, RAYS, letter

_CELL = 32
_CHO_GREEN, _HAN_RED, _WOOD = "#00664d", "#c02010", "#e8c890"


def as_text(board: Sequence[int], side: int) -> str:
    lines = []
    for row, rank in enumerate(range(RANKS)[::-side]):
        pieces = board[rank * FILES : (rank + 1) * FILES][::side]
        lines.append(f"{rank + 1:>2}  " + "---".join(letter(p) if p else "+" for p in pieces))
        palace = {0: "\\/", 1: "/\\", 7: "\\/", 8: "/\\"}.get(row, "  ")
        lines.append("    " + "|".join(["", *(f" {gap} " for gap in f"   {palace}   "), ""]))
    lines[-1] = "    " + "   ".join("abcdefghi"[::side])
    return "\n".join(lines)


def as_picture(board: Sequence[int], side: int) -> np.ndarray:
    def centre(square: int) -> np.ndarray:
        rank, file = divmod(range(len(board))[::side][square], FILES)
        return _CELL * np.array([file + 1, RANKS - rank])

    image = Image.new("RGB", ((FILES + 1) * _CELL, (RANKS + 1) * _CELL), _WOOD)
    pen = ImageDraw.Draw(image)
    for square, rays in enumerate(RAYS):
        for ray in rays:
            pen.line([*centre(square), *centre(ray[0])], "black")
    for square, piece in enumerate(board):
        if piece:
            at = centre(square)
            pen.ellipse([*(at - 13), *(at + 13)], _CHO_GREEN if piece > 0 else _HAN_RED)
            pen.text(tuple(at - (3, 6)), letter(piece), "white")
    return np.asarray(image)
