"""Who plays the other side."""

from pathlib import Path
from typing import Any

import numpy as np
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _saved_models
from tfa_ext.environments.janggi import _view
from tfa_ext.environments.janggi._board import POINTS, SQUARES
from tfa_ext.environments.janggi._rules import Position
from tfa_ext.shapes import _padding


class RandomOpponent:
    """Plays any legal move, a pass included."""

    def choose(self, position: Position, moves: list[int], rng: np.random.Generator) -> int:
        return moves[int(rng.random() * len(moves))]


class GreedyOpponent(RandomOpponent):
    """Captures the most valuable piece that it can, and otherwise plays at random."""

    def choose(self, position: Position, moves: list[int], rng: np.random.Generator) -> int:
        gains = [POINTS[abs(position.board[move % SQUARES])] for move in moves]
        most = max(gains)
        return super().choose(position, [m for m, gain in zip(moves, gains) if gain == most], rng)


class SavedOpponent(RandomOpponent):
    """Plays an exported policy. It is told of no reward."""

    def __init__(self, folder: Path) -> None:
        self._policy = _saved_models.load_harmless(folder, "Choose another opponent.")
        self._state: Any = self._policy.get_initial_state(1)
        start = _view.observe([0] * SQUARES, 1, [0])
        try:
            self._act(start, first=True)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The policy in {folder} was not trained on Janggi-v0.") from error

    def choose(self, position: Position, moves: list[int], rng: np.random.Generator) -> int:
        action = self._act(_view.observe(position.board, position.side, moves), position.plies < 2)
        move = _view.turned(action, position.side)
        if move not in moves:
            raise ValueError("The saved opponent chose an illegal move: it must obey the mask.")
        return move

    def _act(self, observation: dict[str, np.ndarray], first: bool) -> int:
        time_step = TimeStep(
            np.array([_padding.FIRST if first else _padding.MID], np.int32),
            np.zeros(1, np.float32),
            np.ones(1, np.float32),
            {name: field[None] for name, field in observation.items()},
        )
        action, self._state, _ = self._policy.action(time_step, self._state)
        return int(action[0])


def named(name: str) -> RandomOpponent:
    """`'random'`, `'greedy'`, or the folder of a run or of an exported policy."""
    if name in ("random", "greedy"):
        return RandomOpponent() if name == "random" else GreedyOpponent()
    for folder in (Path(name).expanduser(), Path(name).expanduser() / "policy"):
        if (folder / "saved_model.pb").exists():
            return SavedOpponent(folder)
    raise ValueError(
        f"opponent must be 'random', 'greedy', or the folder of a run or of an exported policy, "
        f"but {str(name)!r} is none of those."
    )
