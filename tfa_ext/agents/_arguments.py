"""Lets agents share arguments, while `help()` and `inspect.signature` show each in full."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)

_ARGS = re.compile(r"^Args:\n((?: .*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^  (\w+): .*(?:\n    .*)*", re.MULTILINE)
_RAISES = re.compile(r"^Raises:\n(?: .*\n?)+", re.MULTILINE)


def inherited(changes: type = object) -> Callable[[_Class], _Class]:
    """Spells out the `*args` and `**shared` that a class hands to its base.

    The attributes of `changes` replace the defaults of the arguments that they name.
    """

    def decorate(kind: Any) -> Any:
        init, base = kind.__init__, inspect.signature(kind.__mro__[1].__init__)
        own = inspect.signature(init).parameters.values()
        parameters = {
            **base.parameters,
            **{each.name: each for each in own if each.kind is each.KEYWORD_ONLY},
        }
        defaults = {name: getattr(changes, name) for name in parameters if hasattr(changes, name)}
        for name, value in defaults.items():
            parameters[name] = parameters[name].replace(default=value)

        @functools.wraps(init)
        def with_defaults(*args: Any, **kwargs: Any) -> None:
            init(*args, **{**defaults, **kwargs})

        vars(with_defaults)["__signature__"] = base.replace(parameters=list(parameters.values()))
        kind.__init__ = with_defaults
        return documented(kind)

    return decorate


def documented(kind: _Class) -> _Class:
    """Completes the docstring's `Args:` and `Raises:` from those of the class's bases."""
    texts = [inspect.cleandoc(base.__doc__ or "") for base in kind.__mro__]
    entries: dict[str, str] = {}
    for section in filter(None, map(_ARGS.search, texts)):
        for entry in _ENTRY.finditer(section[1]):
            entries.setdefault(entry[1], entry[0])
    names = inspect.signature(vars(kind)["__init__"]).parameters
    arguments = "\n".join(["Args:", *(entries[name] for name in names if name in entries)])
    raises = next((found[0] for found in map(_RAISES.search, texts) if found), "")
    prose = _RAISES.sub("", _ARGS.sub("", texts[0]))
    kind.__doc__ = "\n\n".join(part.strip() for part in (prose, arguments, raises) if part)
    return kind
