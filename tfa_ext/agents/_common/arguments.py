"""An agent takes the fields of its `_CONFIG` as keywords, beside the arguments of its bases."""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Mapping
from typing import Any, TypeVar

import tensorflow as tf

from tfa_ext._system._setting import AgentConfig, keywords_of
from tfa_ext.agents._common.base import SequenceAgent

_Config = TypeVar("_Config", bound=AgentConfig)
_Agent = TypeVar("_Agent", bound=Any)
_DESCRIPTION = re.compile(r"^  (\w+): (.*(?:\n    .*)*)", re.M)


def config_from(kind: type[_Config], keywords: Mapping[str, Any]) -> _Config:
    """Errors name a setting as the agent spells it."""
    rules, values = keywords_of(kind), {}
    for name, value in keywords.items():
        if name not in rules:
            raise TypeError(f"The agent has no argument {name}. help() lists those it has.")
        if isinstance(value, tf.Variable):
            raise TypeError(f"{name} is read only once, so give a number instead of a variable.")
        values[rules[name].name] = dataclasses.replace(rules[name], name=name).checked(value)
    return kind(**values)


def listed(agent: _Agent) -> _Agent:
    """Lists all of an agent's arguments in its signature and docstring, for `help` and gin.

    They are those that its own docstring or a base's describes, and the fields of its `_CONFIG`.
    """
    parameters, texts, errors = {}, dict[str, str](), ""
    for kind in (kind for kind in reversed(agent.__mro__) if issubclass(kind, SequenceAgent)):
        rest, _, own_errors = inspect.cleandoc(kind.__doc__ or "").partition("\n\nRaises:\n")
        summary, _, described = rest.partition("\n\nArgs:\n")
        texts.update(_DESCRIPTION.findall(described))
        errors = own_errors or errors
        found = inspect.signature(kind.__init__).parameters
        parameters.update({name: found[name] for name in found if name in {"self", *texts}})
    rules = keywords_of(agent._CONFIG)
    for name, default in agent._CONFIG()._arguments(agent._CONFIG).items():
        parameters[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        about = rules[name].about()
        texts.setdefault(name, f"{about[:1].upper()}{about[1:]}.")

    wrap = textwrap.TextWrapper(96, initial_indent="  ", subsequent_indent="    ").fill
    lines = [wrap(f"{name}: {' '.join(texts[name].split())}") for name in list(parameters)[1:]]
    agent.__doc__ = "\n".join([summary, "\nArgs:", *lines, "\nRaises:", errors])
    # The constructor may be a base's, which keeps its own signature.
    init = agent.__init__
    agent.__init__ = functools.wraps(init)(lambda *args, **kwargs: init(*args, **kwargs))
    agent.__init__.__signature__ = inspect.Signature(list(parameters.values()))
    return agent
