"""Lets a class that stands in for a stock one obey the gin bindings of the stock one."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import gin

MODULE = "tfa_ext.replay_buffers"

_Class = TypeVar("_Class", bound=type)
_Method = TypeVar("_Method", bound=Callable[..., Any])


def stands_in_for(stock: type) -> Callable[[_Class], _Class]:
    """Makes a class take `stock`'s bindings, and its own under the name `Ext<name>`.

    A second configurable of the same name would make every short selector ambiguous.
    """

    def decorate(cls: Any) -> Any:
        gin.configurable(f"Ext{cls.__name__}", module=MODULE)(cls)
        cls.__init__ = bound_like(stock)(cls.__init__)
        return cls

    return decorate


def bound_like(stock: Any) -> Callable[[_Method], _Method]:
    """Fills the arguments that a caller leaves out from `stock`'s bindings in the active scope."""

    def decorate(method: _Method) -> _Method:
        names = list(inspect.signature(method).parameters)

        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            bindings = gin.get_bindings(stock)
            positional = list(args)
            for index, name in enumerate(names[: len(args)]):
                bound = bindings.pop(name, gin.REQUIRED)
                if args[index] is gin.REQUIRED:
                    positional[index] = bound
            for name, value in kwargs.items():
                if value is not gin.REQUIRED or name not in bindings:
                    bindings[name] = value
            return method(*positional, **bindings)

        return cast(_Method, call)

    return decorate
