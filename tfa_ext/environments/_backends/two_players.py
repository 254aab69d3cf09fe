"""A batch of two-player games, in some of which the caller moves for the opponent."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from tf_agents.trajectories import TimeStep

from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import checks, gym_spaces, wrapping
from tfa_ext.environments._backends.members import FIRST, LAST, MID, GymMember, InTurn, Result
from tfa_ext.environments._backends.team_batch import TeamBatch

Opponent = Callable[[TimeStep, np.ndarray], Nest]
"""Maps the whole batch as the other side sees it, and the members in which that side is to move,
to an action for each of those."""

_MOST_MOVES_IN_A_ROW = 1000
_CONTRACT = (
    "self_play needs a gym or gymnasium environment that takes `opponent=None`, and then sets its "
    "attribute `opponent_to_move` while the next action is the other side's."
)


def open_games(
    load: Callable[..., Any], opponents: Sequence[Any], limit: int | None, said: set[str]
) -> "TwoPlayerBatch":
    """One game for each of `opponents`, from `load(count, opponent=...)`. `...` leaves it out."""
    envs: list[Any] = []
    for opponent in dict.fromkeys(opponents):
        try:
            batch = load(
                opponents.count(opponent), **({} if opponent is ... else {"opponent": opponent})
            )
        except TypeError as error:
            if "opponent" not in str(error):
                raise
            raise ValueError(f"{_CONTRACT} This one takes no `opponent`.") from None
        if not (isinstance(batch, TeamBatch) and isinstance(batch.team.members[0], GymMember)):
            raise ValueError(_CONTRACT)
        envs += batch.envs
    games = TwoPlayerBatch(envs, limit or wrapping.own_limit(envs[0]), said)
    games.reset()
    if not hasattr(envs[opponents.index(None)].unwrapped, "opponent_to_move"):
        raise ValueError(f"{_CONTRACT} This one has no such attribute.")
    return games


class TwoPlayerBatch(TeamBatch):
    """A step is the agent's move and the replies, which `opponent` makes for all games at once."""

    def __init__(self, envs: Sequence[Any], limit: int | None, said: set[str]) -> None:
        self._games = [GymMember(env, limit) for env in envs]
        super().__init__(envs, InTurn(self._games), None, limit, said)
        self.opponent: Opponent | None = None
        # The limit counts the agent's moves, and so cannot be left to the members.
        for member in self._games:
            member.limit = None
        self._turns = np.zeros(len(envs), int)
        self._has_replied = np.zeros(len(envs), bool)
        # The agent's rewards since the opponent last moved.
        self._owed = np.zeros(len(envs), np.float32)

    def _time_step(self, results: Iterable[Result]) -> TimeStep:
        games = list(self._copied(results))
        for index, (step_type, reward, *_) in enumerate(games):
            self._take_in(index, step_type, reward)
        for _ in range(_MOST_MOVES_IN_A_ROW):
            if not (self.opponent and len(waiting := self._waiting(games))):
                return super()._time_step(map(self._limited, range(len(games)), games))
            actions = self.opponent(self._seen_by_opponent(games), waiting)
            for index, action in zip(waiting, gym_spaces.unstack(self.action_space, actions)):
                games[index] = self._with_reply(index, games[index], action)
        raise ValueError(
            f"The opponent made {_MOST_MOVES_IN_A_ROW} moves in a row. Clear `opponent_to_move` "
            "when it is the agent's turn."
        )

    def _take_in(self, index: int, step_type: int, reward: float) -> None:
        if step_type == FIRST:
            self._has_replied[index] = self._owed[index] = 0
        self._owed[index] += reward

    def _waiting(self, games: Sequence[Result]) -> np.ndarray:
        waiting = []
        for index, (step_type, _, discount, _) in enumerate(games):
            if not getattr(self.envs[index].unwrapped, "opponent_to_move", False):
                continue
            if step_type != LAST:
                waiting.append(index)
            elif discount:
                raise ValueError(
                    "A game was truncated with the opponent to move, so the agent would bootstrap "
                    "from the other side's view. End it on the agent's turn, or leave the limit "
                    "to max_episode_steps."
                )
        return np.array(waiting, int)

    def _seen_by_opponent(self, games: Sequence[Result]) -> TimeStep:
        step_types = np.where(self._has_replied, MID, FIRST)
        return TimeStep(
            np.where([game[0] == LAST for game in games], LAST, step_types).astype(np.int32),
            -self._owed * self._has_replied,
            np.ones(len(games), np.float32),
            checks.stack(self.observation_spec(), [game[3] for game in games], "observation"),
        )

    def _with_reply(self, index: int, game: Result, action: Any) -> Result:
        member = self._games[index]
        step_type, reward, discount, observation = member.step(action)
        self._has_replied[index], self._owed[index] = True, reward
        if game[0] != FIRST:
            return step_type, game[1] + reward, discount, copy.deepcopy(observation)
        if step_type == LAST:
            # The agent had no say in that game.
            self._take_in(index, FIRST, 0.0)
            observation = member.reset()[3]
        return FIRST, 0.0, 1.0, copy.deepcopy(observation)

    def _limited(self, index: int, game: Result) -> Result:
        self._turns[index] = 0 if game[0] == FIRST else self._turns[index] + 1
        if self._turns[index] != self.time_limit:
            return game
        self._games[index].ended = True
        return LAST, *game[1:]
