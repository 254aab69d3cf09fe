"""One side of a game of Janggi, as a gym environment."""

import re
from typing import Any

import gin
import gym
import numpy as np

from tfa_ext.environments.janggi import _board, _drawing, _opponents, _view
from tfa_ext.environments.janggi._board import CHO, FILES, HAN, RANKS, SETUPS, SQUARES
from tfa_ext.environments.janggi._rules import Position
from tfa_ext.environments.janggi._settings import TASK

_SIDES = {"cho": CHO, "han": HAN}
_SQUARE = r"([a-i])(10|[1-9])"


@gin.configurable(module="tfa_ext.environments")
class JanggiEnv(gym.Env):
    """A step is the agent's move and the opponent's reply. A win pays 1, and a loss -1.

    The observation has `board`, float16 `[10, 9, 7]`, and `mask`, bool `[8100]`. It and the action,
    `90 * from + to`, are seen from the agent's side. After the last step, `info` has `ended_by`
    and `metrics`.

    Args:
      opponent: `'random'`, `'greedy'`, or the folder of a run or of an exported policy. With
        `None` the caller moves for both sides, as self-play does.
      side: `'cho'`, who moves first, `'han'`, or `'random'` for each game.
      cho_setup: Horses and elephants from the player's own left: `'HEEH'`, `'EHHE'`, `'HEHE'`,
        `'EHEH'`, or `'random'` for each game.
      han_setup: The same, for Han.
      max_plies: The moves of both sides after which points decide.
      material_reward: The reward for each point captured, and the cost of each point lost.

    Attributes:
      opponent_to_move: With `opponent=None`, whether the observation is the opponent's, and so is
        the next action. Rewards are always the agent's.

    Raises:
      ValueError: If an argument is none of its choices, `max_plies` is below 2, or the opponent's
        folder holds no policy for this game.
    """

    task = TASK
    metadata = {"render_modes": ["ansi", "rgb_array"]}  # noqa: RUF012
    action_space = gym.spaces.Discrete(_view.ACTIONS)
    observation_space = gym.spaces.Dict(
        board=gym.spaces.Box(-1, 1, (RANKS, FILES, _view.KINDS), np.float16),
        mask=gym.spaces.Box(0, 1, (_view.ACTIONS,), bool),
    )

    def __init__(
        self,
        opponent: str | None = "random",
        side: str = "random",
        cho_setup: str = "random",
        han_setup: str = "random",
        max_plies: int = 200,
        material_reward: float = 0.0,
    ) -> None:
        self._choices = [
            _choices("side", side, tuple(_SIDES)),
            _choices("cho_setup", cho_setup, SETUPS),
            _choices("han_setup", han_setup, SETUPS),
        ]
        if max_plies < 2:
            raise ValueError(f"max_plies must be at least 2, not {max_plies}.")
        self._opponent = None if opponent is None else _opponents.named(opponent)
        self._max_plies = max_plies
        self._material_reward = float(material_reward)
        self._rng = np.random.default_rng()
        self._position = Position(_board.opening(SETUPS[0], SETUPS[0]))
        self._side = CHO
        self._moves: list[int] = []
        self._reply: int | None = None

    @property
    def opponent_to_move(self) -> bool:
        return bool(self._moves) and self._position.side != self._side

    def reset(self, *, seed: int | None = None, **_: Any) -> dict[str, np.ndarray]:
        """Starts a game. If the agent plays Han, the opponent has already moved.

        Args:
          seed: Seeds the sides, the setups and the opponent, from this game on.
          **_: gym's other arguments, which are ignored.

        Returns:
          The observation: `board` `[10, 9, 7]` and `mask` `[8100]`.
        """
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        side, *setups = (options[self._rng.integers(len(options))] for options in self._choices)
        self._position, self._side = Position(_board.opening(*setups)), _SIDES[side]
        self._moves, self._reply = self._position.legal_moves(), None
        self._turns = self._passes = 0
        if self._opponent and self.opponent_to_move:
            self._let_opponent_move()
        return self._observe()

    def step(self, action: int) -> tuple[dict[str, np.ndarray], float, bool, dict[str, Any]]:
        """Plays the agent's move, and the reply unless the game is over.

        Args:
          action: `90 * from + to`, where a square is `9 * rank + file` from the agent's side.

        Returns:
          The observation, the reward, whether the game is over, and the info.

        Raises:
          ValueError: If no game is running, or the move is illegal. The game stays as it was.
        """
        move = self._legal_move(int(action))
        if self.opponent_to_move:
            gain, self._reply = -self._play(move), move
        else:
            self._turns += 1
            self._passes += move // SQUARES == move % SQUARES
            gain, self._reply = self._play(move), None
        if self._opponent and self.opponent_to_move:
            gain -= self._let_opponent_move()
        reward = self._material_reward * gain
        if self._moves:
            return self._observe(), reward, False, {}
        info = self._outcome()
        return self._observe(), reward + 2 * info["metrics"]["win_rate"] - 1, True, info

    def render(self, mode: str = "ansi") -> Any:
        """Draws the board from the agent's side. Cho has the capital letters.

        Args:
          mode: `'ansi'` for text, or `'rgb_array'` for a picture.

        Returns:
          The text, with the last reply and the lead in points, or uint8 `[height, width, 3]`.
        """
        if mode == "rgb_array":
            return _drawing.as_picture(self._position.board, self._side)
        lines = [_drawing.as_text(self._position.board, self._side)]
        if self._reply is not None:
            lines.append(f"The opponent played {_name(self._reply)}.")
        if self._moves and self._position.is_bikjang():
            lines.append("Bikjang: break the generals' line, or pass to let points decide.")
        elif self._moves and self._position.in_check():
            lines.append("Check.")
        return "\n".join([*lines, f"Your lead in points: {self._position.lead(self._side)}"])

    def action_name(self, action: int) -> str:
        """Writes an action as a move. Square a1 is at Cho's left, whoever moves.

        Args:
          action: From 0 to 8099.

        Returns:
          Such as `'b1c3'`, or `'pass'`.
        """
        return _name(_view.turned(int(action), self._viewer))

    def parse_action(self, name: str) -> int:
        """The inverse of `action_name`. It does not check that the move is legal.

        Args:
          name: Two squares, such as `'b1c3'` or `'b1-c3'`, or `'pass'`.

        Returns:
          The action.

        Raises:
          ValueError: If `name` is neither.
        """
        if name.strip().lower() == "pass":
            general = self._position.board.index(self._viewer * _board.GENERAL)
            return _view.turned(general * SQUARES + general, self._viewer)
        match = re.fullmatch(rf"{_SQUARE}[ -]?{_SQUARE}", name.strip().lower())
        if not match:
            raise ValueError(f"{name!r} is not a move. Write two squares, such as b1c3, or pass.")
        source, target = (
            (int(match[at + 1]) - 1) * FILES + ord(match[at]) - ord("a") for at in (1, 3)
        )
        return _view.turned(source * SQUARES + target, self._viewer)

    @property
    def _viewer(self) -> int:
        return -self._side if self.opponent_to_move else self._side

    def _legal_move(self, action: int) -> int:
        if not self._moves:
            raise ValueError("No game is running. Call reset().")
        if not 0 <= action < _view.ACTIONS:
            raise ValueError(f"Actions run from 0 to {_view.ACTIONS - 1}, but this is {action}.")
        move = _view.turned(action, self._viewer)
        if move not in self._moves:
            squares = "".join(map(_board.square_name, divmod(move, SQUARES)))
            raise ValueError(
                f"The move {squares} (action {action}) is illegal. Choose among those that "
                f"observation['mask'] allows: {', '.join(map(_name, self._moves))}."
            )
        return move

    def _let_opponent_move(self) -> int:
        assert self._opponent
        self._reply = self._opponent.choose(self._position, self._moves, self._rng)
        return self._play(self._reply)

    def _play(self, move: int) -> int:
        position = self._position
        captured = position.play(move)
        self._moves = position.legal_moves()
        # A mate on the last ply is still a mate.
        if self._moves and position.plies >= self._max_plies:
            position.ended_by, self._moves = "move limit", []
        return captured

    def _outcome(self) -> dict[str, Any]:
        position, mate = self._position, not self._position.ended_by
        won = position.side != self._side if mate else position.lead(self._side) > 0
        metrics = {
            "win_rate": won,
            "win_rate_by_mate": won and mate,
            "win_rate_by_points": won and not mate,
            "pass_rate": self._passes / self._turns,
            "plies": position.plies,
        }
        return {
            "ended_by": position.ended_by or "mate",
            "metrics": {name: float(value) for name, value in metrics.items()},
        }

    def _observe(self) -> dict[str, np.ndarray]:
        return _view.observe(self._position.board, self._viewer, self._moves)


def _choices(argument: str, value: str, known: tuple[str, ...]) -> tuple[str, ...]:
    if value != "random" and value not in known:
        raise ValueError(f"{argument} must be {', '.join(known)} or random, not {value!r}.")
    return known if value == "random" else (value,)


def _name(move: int) -> str:
    source, target = divmod(move, SQUARES)
    return "pass" if source == target else _board.square_name(source) + _board.square_name(target)
