"""Imports by name: of users' own code, and of public names that are slow to load."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any


def resolve(name: str, what: str) -> Any:
    """The object that `'module:attribute'` names. `what` is its role, for the error."""
    module, _, attribute = name.partition(":")
    # An installed command does not look in the working directory, where users keep their module.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        if not all(part.isidentifier() for part in attribute.split(".")) or module[:1] in ".":
            raise ImportError("that is no name to import")
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"Cannot load the {what} {name!r}: {error}. The form is module:name, with the module "
            "installed or in the working directory."
        ) from error


def name_of(thing: Any) -> str:
    """The `'module:attribute'` of a class or a function, or of another object's class."""
    return f"{thing.__module__}:{getattr(thing, '__qualname__', type(thing).__qualname__)}"


def lazy_exports(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, which load each name from its module on first use.

    The command line thus reads settings without waiting for TensorFlow.
    """

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return get, lambda: sorted({*vars(sys.modules[package]), *homes})
