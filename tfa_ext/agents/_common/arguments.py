"""An agent takes the fields of its `_CONFIG` as keywords, beside the arguments of its bases."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

import tensorflow as tf

from tfa_ext._system import _docstrings
from tfa_ext._system._setting import AgentConfig, keywords_of
from tfa_ext.agents._common.base import SequenceAgent

_Config = TypeVar("_Config", bound=AgentConfig)
_Agent = TypeVar("_Agent", bound=Any)
_OF_EVERY_AGENT = {
    "time_step_spec": "The environment's time steps.",
    "normalize_observations": (
        "Whether training and the policies scale float fields by their running mean and variance. "
        "By default they do, unless an encoder needs them raw."
    ),
    "encoder": "An `Encoder` subclass for the networks that the agent builds itself.",
    "train_step_counter": "Counts updates. By default, the agent's own int64 variable.",
    "name": "The agent's name.",
    "diagnostics": "A `Diagnostics` that each update reports to. `None` costs nothing.",
    "debug_summaries": "Whether updates write summaries of their errors and values.",
    "summarize_grads_and_vars": "Whether updates write each variable's and gradient's histogram.",
}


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


def taken_by(base: type[SequenceAgent], keywords: dict[str, Any]) -> dict[str, Any]:
    """Removes those of `keywords` that are optional arguments of `base`, and returns them."""
    parameters = inspect.signature(base.__init__).parameters.values()
    names = [each.name for each in parameters if each.default is not each.empty]
    return {name: keywords.pop(name) for name in names if name in keywords}


def listed(agent: _Agent) -> _Agent:
    """Lists all of an agent's arguments in its signature and docstring, for `help` and gin.

    They are those that its own docstring or a base's describes, and the fields of its `_CONFIG`.
    """
    kinds = [kind for kind in agent.__mro__ if issubclass(kind, SequenceAgent)]
    public = {"self", *_OF_EVERY_AGENT}.union(*map(_docstrings.descriptions, kinds))
    parameters, texts = dict[str, inspect.Parameter](), dict(_OF_EVERY_AGENT)
    rules = keywords_of(agent._CONFIG)
    for kind in kinds:
        for name, parameter in inspect.signature(kind.__init__).parameters.items():
            if name in public and name not in rules:
                parameters.setdefault(name, parameter)
    for name, default in agent._CONFIG()._arguments(agent._CONFIG).items():
        parameters[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
        about = rules[name].about()
        texts[name] = f"{about[:1].upper()}{about[1:]}."

    # The constructor may be a base's, which keeps its own signature.
    init = agent.__init__
    agent.__init__ = functools.wraps(init)(lambda *args, **kwargs: init(*args, **kwargs))
    positional_first = sorted(parameters.values(), key=lambda parameter: parameter.kind)
    agent.__init__.__signature__ = inspect.Signature(positional_first)
    _docstrings.complete(agent, kinds, texts)
    return agent
