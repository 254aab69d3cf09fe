"""The members that one worker holds. The run calls the methods of `Crew` through a pipe."""

import contextlib
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from tfa_ext.environments._backends import wrapping
from tfa_ext.environments._backends.members import LocalMember
from tfa_ext.environments._backends.workers import attributes
from tfa_ext.environments._backends.workers.registries import Registries


class Order(NamedTuple):
    """What one member is to do. `seed` is that of its next reset."""

    seed: int | None
    resets: bool
    action: Any


class _Generators:
    """A member's stand-ins for the global ones, so it does not matter who shares its worker."""

    def __init__(self, seed: int) -> None:
        self._numpy = np.random.MT19937(seed)
        # Unrelated to the `random.Random(seed)` that an environment may have besides.
        self._python = random.Random(int(self._numpy.random_raw())).getstate()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        np.random.set_bit_generator(self._numpy)
        random.setstate(self._python)
        yield
        self._python = random.getstate()


class Crew:
    def __init__(self) -> None:
        self._members: list[LocalMember] = []
        self._generators: list[_Generators] = []

    def try_one(
        self, recipe: bytes, registries: Registries, seed: int, module: str
    ) -> attributes.Digests:
        """Builds a member, to import what it needs. `module` defines the environment's class."""
        self._make: Callable[[], LocalMember] = pickle.loads(recipe)
        self._registries = registries
        registries.register_ids()
        registries.bind_gin()
        # It may lack what the script has set. If not, `build` meets the error again.
        with contextlib.suppress(Exception):
            self._add(seed)
        return attributes.digests([module])

    def build(self, values: bytes | None, seeds: Sequence[int]) -> list[dict[str, Any]]:
        """Builds all members as the script would, and gives their traits."""
        if self._registries.bind_gin() or values:
            self.close()
        if values:
            attributes.adopt(values)
        for seed in seeds[len(self._members) :]:
            self._add(seed)
        wrapping.check_distinct([member.env for member in self._members])
        return [member.traits() for member in self._members]

    def advance(self, orders: Sequence[Order]) -> list[bytes]:
        """Each result is packed before the next member steps, since they may share an array."""
        replies = []
        for index, (member, order) in enumerate(zip(self._members, orders)):
            member.next_seed = order.seed
            if order.resets and order.seed is not None:
                self._generators[index] = _Generators(order.seed)
            with self._generators[index].in_use():
                result = member.reset() if order.resets else member.step(order.action)
            try:
                replies.append(pickle.dumps((result, member.info, member.next_seed)))
            except Exception:
                # A class of the user's script needs cloudpickle. A simulator's handle stays here.
                replies.append(
                    cloudpickle.dumps((result, _sendable(member.info), member.next_seed))
                )
        return replies

    def render(self, mode: str) -> Any:
        return self._members[0].render(mode)

    def close(self) -> None:
        members, self._members, self._generators = self._members, [], []
        with contextlib.ExitStack() as stack:
            for member in reversed(members):
                stack.callback(member.env.close)

    def _add(self, seed: int) -> None:
        with (generators := _Generators(seed)).in_use():
            self._members.append(self._make())
        self._generators.append(generators)


def _sendable(info: Any) -> Any:
    if not isinstance(info, dict):
        return info if _can_be_sent(info) else None
    parts = {key: _sendable(part) if type(part) is dict else part for key, part in info.items()}
    return {key: part for key, part in parts.items() if _can_be_sent(part)}


def _can_be_sent(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        # Each kind of handle refuses with an error of its own.
        return False
    return True
