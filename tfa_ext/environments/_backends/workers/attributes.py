"""The attributes that a script has set on modules and classes, which a worker imports afresh.

The worker lists what it has as digests, and the run sends only the values that differ.
"""

import hashlib
import inspect
import pickle
import random
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

Digests: TypeAlias = dict[str, dict[tuple[str, ...], str]]
"""By module, and by the attribute's name or by those of a class and its attribute."""

# With a copy of the run's generator, all workers would draw the same numbers.
_NEVER_SENT = types.ModuleType, random.Random, np.random.Generator, np.random.RandomState


def digests(also: Iterable[str]) -> Digests:
    """Of the imported modules that are the user's own code, and of those in `also`."""
    own = [name for name, module in list(sys.modules.items()) if _is_users(name, module)]
    # The script's own classes and functions are sent whole, with what they refer to.
    names = {*own, *also} - {"__main__", "__mp_main__"}
    return {name: {path: _digest(value) for path, value in _attributes(name)} for name in names}


def differing_from(theirs: Digests) -> bytes | None:
    """This process's values wherever another has different ones, for `adopt`."""
    values = {}
    for module, known in theirs.items():
        for path, value in _attributes(module):
            if _digest(value) == known.get(path):
                continue
            try:
                cloudpickle.dump(value, _Hash())
                values[(module, *path)] = value
            except Exception as error:
                # One that the worker lacks altogether cannot be read there without an error.
                if path in known:
                    raise ValueError(
                        f"{module}.{'.'.join(path)} is not what a worker gets by importing it, and "
                        f"cannot be sent there: {error}. Set it inside the function that builds "
                        "the environment, or leave actors out."
                    ) from error
    # Together, so that two names for one object stay that.
    return cloudpickle.dumps(values) if values else None


def adopt(values: bytes) -> None:
    for (module, *classes, name), value in pickle.loads(values).items():
        owner = sys.modules[module]
        setattr(getattr(owner, *classes) if classes else owner, name, value)


def _is_users(name: str, module: Any) -> bool:
    package, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
    if not file or package in {*sys.stdlib_module_names, "tfa_ext"}:
        return False
    return not {"site-packages", "dist-packages"} & set(Path(file).parts)


def _attributes(module: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in _settable(getattr(sys.modules.get(module), "__dict__", {})):
        yield (name,), value
        if isinstance(value, type) and (value.__module__, value.__qualname__) == (module, name):
            yield from (((name, inner), member) for inner, member in _settable(vars(value)))


def _settable(namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [
        (name, value)
        for name, value in list(namespace.items())
        if not isinstance(value, _NEVER_SENT)
        and (inspect.isfunction(value) or not name.startswith("__"))
    ]


def _digest(value: Any) -> str:
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    elif isinstance(value, property):
        value = value.fget
    if inspect.isfunction(value):
        # The pickle of one that is sent by value differs from process to process.
        return f"{value.__module__}.{value.__qualname__}:{value.__code__.co_firstlineno}"
    try:
        # A set's order differs too.
        ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        cloudpickle.dump(ordered, digest := _Hash())
    except Exception:
        return type(value).__qualname__
    return digest.sum.hexdigest()


class _Hash:
    """A file that keeps nothing, so that a large table is not held twice."""

    def __init__(self) -> None:
        self.sum = hashlib.sha256()

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        self.sum.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)
