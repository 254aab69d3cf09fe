"""Members that step in other processes, which are reached through pipes and so open no port.

gymnasium's `AsyncVectorEnv` has a process for each environment, and cannot replace one.
"""

import collections
import contextlib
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
from tfa_ext.environments._backends import wrapping
from tfa_ext.environments._backends.members import LAST, LocalMember, Member, Result, Team
from tfa_ext.environments._backends.workers import attributes
from tfa_ext.environments._backends.workers.crew import Crew, Order
from tfa_ext.environments._backends.workers.guardian import Guardian
from tfa_ext.environments._backends.workers.process import Worker, close_all
from tfa_ext.environments._backends.workers.registries import Registries

_MOST_DEATHS_A_MINUTE = 5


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
        self, make: Callable[[], LocalMember], size: int, count: int, model: LocalMember
    ) -> None:
        """`model` is what `make` has built in this process. It describes them, and never steps."""
        self._model, self._registries = model, Registries.here()
        try:
            self._recipe = cloudpickle.dumps(make)
        except Exception as error:
            raise ValueError(
                f"actors must send the environment's function to other processes, but: {error}. "
                "Have the function create such objects itself."
            ) from error
        self.members = [_Remote() for _ in range(size)]
        edges = [size * number // count for number in range(count + 1)]
        threads = max(_threads.usable_cpus() // count, 1)
        self._shares = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._guardian = Guardian()
        self._workers = [Worker(threads, self._guardian) for _ in self._shares]
        self._unbuilt = set(range(count))
        self._deaths = [collections.deque[float]() for _ in self._shares]
        self._spare_seeds: np.random.Generator | None = None
        weakref.finalize(self, close_all, self._workers, self._guardian)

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
        self._start_missing([0])
        self._workers[0].ask(Crew.render, mode)
        return self._workers[0].answer()

    def close(self) -> None:
        close_all(self._workers, self._guardian)
        self._model.env.close()

    def _start_missing(self, numbers: Iterable[int]) -> None:
        """Each stage is asked of all before any is waited for. A death shows at the first step."""
        workers = {n: self._workers[n] for n in numbers}
        workers = {n: w for n, w in workers.items() if n in self._unbuilt or not w.is_idle}
        if not workers:
            return
        self._unbuilt.update(workers)
        seeds = {n: list(map(_first_seed, self.members[self._shares[n]])) for n in workers}
        module = type([*wrapping.layers(self._model.env)][-1]).__module__
        for worker in workers.values():
            worker.start()
        for number, worker in workers.items():
            worker.ask(Crew.try_one, self._recipe, self._registries, seeds[number][0], module)
        for number, worker in workers.items():
            with contextlib.suppress(ChildProcessError):
                worker.ask(Crew.build, attributes.differing_from(worker.answer()), seeds[number])
        for number, worker in workers.items():
            with contextlib.suppress(ChildProcessError):
                self._check_alike(worker.answer())
                self._unbuilt.remove(number)

    def _check_alike(self, members: Sequence[dict[str, Any]]) -> None:
        for (name, ours), traits in itertools.product(self._model.traits().items(), members):
            if traits[name] != ours:
                raise ValueError(
                    f"The environment's {name} is {ours} in this process, but {traits[name]} in a "
                    "worker, which does not run your script. Set up all that it needs inside the "
                    "function that builds it, or leave actors out."
                )

    def _advance(self, actions: Sequence[Any] | None) -> list[Result]:
        self._start_missing(range(len(self._workers)))
        for number in range(len(self._workers)):
            self._ask(number, actions)
        return [result for number in range(len(self._workers)) for result in self._results(number)]

    def _ask(self, number: int, actions: Sequence[Any] | None) -> None:
        share = self._shares[number]
        members = self.members[share]
        chosen = [None] * len(members) if actions is None else actions[share]
        orders = [
            Order(member.next_seed, actions is None or not member.is_running, action)
            for member, action in zip(members, chosen)
        ]
        self._workers[number].ask(Crew.advance, orders)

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
        warnings.warn(
            f"{death}. Another takes its place, and its episodes are truncated.", stacklevel=1
        )
        members = self.members[self._shares[number]]
        for member in members:
            if member.next_seed is None and self._spare_seeds:
                member.next_seed = int(self._spare_seeds.integers(2**31))
        before = list(map(copy.copy, members))
        self._start_missing([number])
        self._ask(number, None)
        self._results(number)
        for member, old in zip(members, before):
            if old.is_running:
                kind, reward, discount, observation = old.latest
                nothing, whole = np.zeros_like(reward), np.ones_like(discount)
                member.latest = np.full_like(kind, LAST), nothing, whole, observation
                member.info, member.is_lost = old.info, True
        return [member.latest for member in members]


def _first_seed(member: Member) -> int:
    """Of its global generators. Without a seed of its own, they follow this process's."""
    return int(np.random.randint(2**31)) if member.next_seed is None else member.next_seed
