"""Describes an argument once, for all that take it. `help` still shows each docstring whole."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

_Thing = TypeVar("_Thing", bound=Any)
_ARGS = re.compile(r"\n\nArgs:((?:\n  .*)*)")
_DESCRIPTION = re.compile(r"^  (\w+): (.*(?:\n    .*)*)", re.M)
_RAISES = "\n\nRaises:\n"


def descriptions(thing: Any) -> dict[str, str]:
    """The entries under `Args:` in its own docstring."""
    return dict(_DESCRIPTION.findall("".join(_ARGS.findall(_own(thing)))))


def complete(thing: Any, models: Iterable[Any], texts: Mapping[str, str] = {}) -> None:
    """Describes each argument as `thing` does, or else the first of `models`, or else `texts`.

    Without a `Raises:` section of its own, it takes the first model's.
    """
    sources, errors = [thing, *models], ""
    for source in reversed(sources):
        texts = {**texts, **descriptions(source)}
        errors = "".join(_own(source).partition(_RAISES)[1:]) or errors
    wrap = textwrap.TextWrapper(96, initial_indent="\n  ", subsequent_indent="    ").fill
    names = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters
    lines = [wrap(f"{name}: {' '.join(texts[name].split())}") for name in names if name in texts]
    text = _ARGS.sub("", _own(thing)).partition(_RAISES)[0]
    summary, *returns = text.partition("\n\nReturns:")
    thing.__doc__ = "".join([summary, "\n\nArgs:", *lines, *returns, errors])


def described_like(model: Any) -> Callable[[_Thing], _Thing]:
    """A decorator for a class or function that describes only what differs from `model`."""

    def decorate(thing: _Thing) -> _Thing:
        complete(thing, [model])
        return thing

    return decorate


def _own(thing: Any) -> str:
    return inspect.cleandoc(thing.__doc__ or "")
