"""A Griffe extension that gives the site the docstrings that `help()` shows.

Some are completed on import, from an agent's config or from a base class.
"""

import importlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import griffe

INDEX = Path(__file__).parents[1] / "reference.md"
PACKAGE_HEADING = re.compile(r"^## `(\S+)`$", re.M)


def public_packages() -> dict[str, ModuleType]:
    """In the order of docs/reference.md, which a test holds to the package."""
    names = PACKAGE_HEADING.findall(INDEX.read_text(encoding="utf-8"))
    return {name: importlib.import_module(f"tfa_ext.{name}") for name in names}


def is_preset(value: object) -> bool:
    from tfa_ext.training.presets import Preset

    return inspect.isclass(value) and issubclass(value, Preset)


class AsImported(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for package, module in public_packages().items():
            for name in module.__all__:
                value, parsed = getattr(module, name), pkg[f"{package}.{name}"]
                # A preset's page has tables of its settings, with their defaults.
                if inspect.ismodule(value) or is_preset(value):
                    continue
                _complete(parsed, value)
                if inspect.isclass(value) and "__init__" in parsed.all_members:
                    _fill_defaults(parsed.all_members["__init__"], value.__init__)
                for member in parsed.all_members.values():
                    if member.is_function and not member.name.startswith("_"):
                        _complete(member, getattr(value, member.name))


def _complete(parsed: griffe.Object | griffe.Alias, value: object) -> None:
    target = parsed.final_target if parsed.is_alias else parsed
    if text := inspect.getdoc(value):
        target.docstring = griffe.Docstring(text, parent=target, parser="google")
    if target.is_function:
        _fill_defaults(target, value)


def _fill_defaults(parsed: griffe.Function | griffe.Alias, function: Callable) -> None:
    """Shows a default as its value, where the source has the name of a private constant."""
    for name, parameter in inspect.signature(function).parameters.items():
        is_plain = isinstance(parameter.default, int | float | str | tuple | None)
        if is_plain and name in parsed.parameters:
            parsed.parameters[name].default = repr(parameter.default)
