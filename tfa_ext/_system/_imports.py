"""Users' own code by its name, and back."""

import ast
import contextlib
import contextvars
import functools
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

_CHECKS = contextvars.ContextVar[tuple[Callable[[str], None], ...]]("checks", default=())


@contextlib.contextmanager
def guarded(check: Callable[[str], None]) -> Iterator[None]:
    """Inside, `check` sees every name before it is imported, and may raise."""
    token = _CHECKS.set((*_CHECKS.get(), check))
    try:
        yield
    finally:
        _CHECKS.reset(token)


def users_module(name: str) -> Any:
    return _find(f"{name}:")


def _find(name: str) -> Any:
    for check in _CHECKS.get():
        check(name)
    # An installed command does not look in the working directory, where users keep their module.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if not all(part.isidentifier() for part in name.rstrip(":").replace(":", ".").split(".")):
        raise ImportError("that is not an importable name")
    return pkgutil.resolve_name(name)


def resolve(name: str, what: str) -> Any:
    """The object that `'module:attribute'` names. `what` is its role, for the error."""
    try:
        return _find(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"Cannot load the {what} {name!r}: {error}. The form is module:name, with the module "
            "installed or in the working directory."
        ) from error


def reference(code: Any) -> str:
    """The text under which a run stores a class, a function or a partial. Text stays as it is.

    A partial reads `module:name(g=1.0)`. Where text cannot hold an argument or an object's state,
    `...` takes its place, so that `rebuild` refuses rather than build something else.
    """
    if isinstance(code, str):
        return code
    if isinstance(code, functools.partial):
        arguments = [*map(_literal, code.args)]
        arguments += [f"{name}={_literal(code.keywords[name])}" for name in sorted(code.keywords)]
        name, parenthesis, _ = reference(code.func).partition("(")
        arguments = ["..."] * bool(parenthesis) + arguments
        return f"{name}({', '.join(arguments)})" if arguments else name
    named = code if hasattr(code, "__qualname__") else type(code)
    has_state = named is not code or (inspect.ismethod(code) and not inspect.isclass(code.__self__))
    return f"{named.__module__}:{named.__qualname__}{'(...)' * has_state}"


def rebuild(code: Any, what: str) -> Any:
    """The inverse of `reference`. `what` is the argument that takes it, for the error."""
    if not isinstance(code, str):
        return code
    name, has_arguments, rest = code.partition("(")
    try:
        call: Any = ast.parse(f"_({rest or ')'}", mode="eval").body
        positional = [ast.literal_eval(value) for value in call.args]
        keywords = {word.arg: ast.literal_eval(word.value) for word in call.keywords}
    except (SyntaxError, ValueError, AttributeError):
        raise ValueError(f"The arguments in {what}={code!r} must be plain values.") from None
    if "<" in name or ... in [*positional, *keywords.values()]:
        raise ValueError(
            f"{code} cannot be rebuilt from its name, so pass it again: Run.load(folder, "
            f"{what}=...). Commands need a class or function at the top of a module."
        )
    found = resolve(name, what)
    return functools.partial(found, *positional, **keywords) if has_arguments else found


def _literal(value: Any) -> str:
    with contextlib.suppress(SyntaxError, ValueError):
        if ast.literal_eval(repr(value)) == value:
            return repr(value)
    return "..."
