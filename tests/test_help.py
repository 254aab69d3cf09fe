"""`help()` on any public name gives every argument, and what it returns has a public name."""

import importlib
import inspect
import re
import typing

import tfa_ext
from tfa_ext._system._setting import settings_of
from tfa_ext.training import _config

PACKAGES = [
    "environments.janggi",
    "environments.portfolio",
    "training.presets",
    *tfa_ext._SUBMODULES,
]
PUBLIC = {
    f"{package}.{name}": getattr(module, name)
    for package in PACKAGES
    for module in [importlib.import_module(f"tfa_ext.{package}")]
    for name in module.__all__
    if callable(getattr(module, name))
}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("tfa_ext")


def callables(name):
    """The public thing itself, and each public method that is written here."""
    yield name, PUBLIC[name]
    if inspect.isclass(PUBLIC[name]):
        for method, member in inspect.getmembers(PUBLIC[name], inspect.isroutine):
            if not method.startswith("_") and is_ours(member):
                yield f"{name}.{method}", member


def test_every_argument_is_described():
    missing = [
        f"{label}({parameter})"
        for name in PUBLIC
        for label, thing in callables(name)
        for parameter in inspect.signature(thing).parameters
        if parameter != "self"
        and not re.search(rf"^ +\**{parameter}\b[\w, ]*:", inspect.getdoc(thing) or "", re.M)
    ]
    assert not missing, "\n".join(missing)


def test_every_setting_has_help():
    missing = [
        f"{agent} --{name}"
        for agent, preset in _config.BUILT_IN.items()
        for name, rule in settings_of(preset).items()
        if not rule.help
    ]
    assert not missing


def test_what_is_returned_has_a_public_name():
    def classes(hint):
        yield from [hint] if inspect.isclass(hint) and is_ours(hint) else []
        for argument in typing.get_args(hint):
            yield from classes(argument)

    private = [
        f"{label} -> {kind.__name__}"
        for name in PUBLIC
        for label, thing in callables(name)
        for kind in classes(inspect.signature(thing).return_annotation)
        if kind not in PUBLIC.values()
    ]
    assert not private, "\n".join(private)
