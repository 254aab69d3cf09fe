"""Members that step in other processes, which are reached through pipes and so open no port.

gymnasium's `AsyncVectorEnv` has a process for each environment, and cannot replace one.
"""

import collections
import copy
import itertools
import pickle
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from tfa_ext._system import _threads
from tfa_ext.environments._backends.members import LAST, InTurn, LocalMember, Member, Result, Team
from tfa_ext.environments._backends.worker_process import Worker, close_all

_MOST_DEATHS_A_MINUTE = 5
_UNPICKLABLE = TypeError, AttributeError, pickle.PicklingError


class _Remote(Member):
    def __init__(self) -> None:
        super().__init__()
        self.latest: Result = LAST, 0.0, 0.0, None

    @property
    def is_running(self) -> bool:
        return self.latest[0] != LAST


class Workers(Team[_Remote]):
    """Shares `size` members among `count` processes, which start when they are first needed.

    Those of a worker that dies end their episodes where they stand, as at a time limit.
    """

    steps_elsewhere = True

    def __init__(
        self, make: Callable[[], LocalMember], size: int, count: int, close: Callable[[], Any]
    ) -> None:
        """`close` ends the copy that describes them in this process."""
        self._close_copy = close
        try:
            recipe = cloudpickle.dumps(make)
        except Exception as error:
            raise ValueError(
                f"actors must send the environment's function to other processes, but: {error}. "
                "Have the function create such objects itself."
            ) from error
        self.members = [_Remote() for _ in range(size)]
        edges = [size * number // count for number in range(count + 1)]
        threads = max(_threads.usable_cpus() // count, 1)
        self._shares = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._workers = [Worker(recipe, s.stop - s.start, threads) for s in self._shares]
        self._deaths = [collections.deque[float]() for _ in self._shares]
        self._spare_seeds: np.random.Generator | None = None
        weakref.finalize(self, close_all, self._workers)

    def seed(self, seed: int | None) -> None:
        super().seed(seed)
        self._spare_seeds = None if seed is None else np.random.default_rng(seed)

    def reset(self) -> Iterable[Result]:
        for member in self.members:
            member.latest = _Remote().latest
        return self._advance(None)

    def step(self, actions: Sequence[Any]) -> Iterable[Result]:
        return self._advance(actions)

    def render(self, mode: str) -> Any:
        self._workers[0].ask(_render, mode)
        return self._workers[0].answer()

    def close(self) -> None:
        close_all(self._workers)
        self._close_copy()

    def _advance(self, actions: Sequence[Any] | None) -> list[Result]:
        for number in range(len(self._workers)):
            self._ask(number, actions)
        return [result for number in range(len(self._workers)) for result in self._results(number)]

    def _ask(self, number: int, actions: Sequence[Any] | None) -> None:
        share = self._shares[number]
        members = self.members[share]
        chosen = [None] * len(members) if actions is None else actions[share]
        orders = [
            (member.next_seed, actions is None or not member.is_running, action)
            for member, action in zip(members, chosen)
        ]
        self._workers[number].ask(_advance, orders)

    def _results(self, number: int) -> list[Result]:
        members = self.members[self._shares[number]]
        try:
            replies = self._workers[number].answer()
        except ChildProcessError as death:
            return self._after_death(number, death)
        for member, reply in zip(members, replies):
            member.latest, member.info, member.next_seed = pickle.loads(reply)
            member.is_lost = False
        return [member.latest for member in members]

    def _after_death(self, number: int, death: ChildProcessError) -> list[Result]:
        deaths, now = self._deaths[number], time.monotonic()
        deaths.append(now)
        while deaths[0] < now - 60:
            deaths.popleft()
        if len(deaths) > _MOST_DEATHS_A_MINUTE:
            raise RuntimeError(
                f"{death}, for the {len(deaths)}th time in a minute. Try the environment with "
                "actors=0 to see why."
            )
        warnings.warn(f"{death}. Another takes its place, and its episodes are cut.", stacklevel=1)
        members = self.members[self._shares[number]]
        for member in members:
            if member.next_seed is None and self._spare_seeds:
                member.next_seed = int(self._spare_seeds.integers(2**31))
        before = list(map(copy.copy, members))
        self._ask(number, None)
        self._results(number)
        for member, old in zip(members, before):
            if old.is_running:
                kind, reward, discount, observation = old.latest
                nothing, whole = np.zeros_like(reward), np.ones_like(discount)
                member.latest = np.full_like(kind, LAST), nothing, whole, observation
                member.info, member.is_lost = old.info, True
        return [member.latest for member in members]


def _advance(team: InTurn, orders: Sequence[tuple[int | None, bool, Any]]) -> list[bytes]:
    """Each result is packed before the next member steps, since they may share an array."""
    replies = []
    for member, (seed, resets, action) in zip(team.members, orders):
        member.next_seed = seed
        result = member.reset() if resets else member.step(action)
        try:
            replies.append(pickle.dumps((result, member.info, member.next_seed)))
        except _UNPICKLABLE:
            # A class of the user's script needs cloudpickle. A simulator's handle stays here.
            info = {key: value for key, value in member.info.items() if _can_be_sent(value)}
            replies.append(cloudpickle.dumps((result, info, member.next_seed)))
    return replies


def _can_be_sent(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except _UNPICKLABLE:
        return False
    return True


def _render(team: InTurn, mode: str) -> Any:
    return team.render(mode)
