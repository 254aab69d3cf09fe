"""The table of built-in names, and the `Task` that any environment brings.

The commands read this before they load TensorFlow or gym, so it imports neither.
"""

import dataclasses
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tfa_ext._system import _imports
from tfa_ext.environments._description import Task
from tfa_ext.environments._tasks import atari, fetch
from tfa_ext.environments.janggi import _settings as janggi
from tfa_ext.environments.portfolio import _settings as portfolio

UNDESCRIBED = Task()
"""The task of an environment that names none. An empty one of its own says that none is meant."""


class _Entry(NamedTuple):
    # `module:name` inside this package, or `None` where another library builds the environment.
    builder: str | None
    task: Task = UNDESCRIBED


BUILT_IN = {
    "Alternation-v0": _Entry("_tasks.memory:alternation"),
    "CartPole-P": _Entry("_tasks.memory:cartpole_positions"),
    "CartPole-V": _Entry("_tasks.memory:cartpole_velocities"),
    "Pendulum-P": _Entry("_tasks.memory:pendulum_positions"),
    "Pendulum-V": _Entry("_tasks.memory:pendulum_velocities"),
    "MemoryChain-v0": _Entry("_tasks.memory:MemoryChain"),
    "TMaze-v0": _Entry("_tasks.memory:TMaze"),
    "ActiveTMaze-v0": _Entry("_tasks.memory:ActiveTMaze"),
    "LookUp-v0": _Entry("_tasks.recall:LookUp"),
    "ShellGame-v0": _Entry("_tasks.recall:ShellGame"),
    "DeepSea-v0": _Entry("_tasks.exploration:DeepSea"),
    "Umbrella-v0": _Entry("_tasks.credit:Umbrella"),
    "Inventory-v0": _Entry("_tasks.operations:inventory"),
    "Heating-v0": _Entry("_tasks.operations:heating"),
    "tf/Alternation-v0": _Entry("_tasks.tf_memory:Alternation"),
    "tf/CartPole-v1": _Entry("_tasks.tf_control:CartPole"),
    "tf/CartPole-P": _Entry("_tasks.tf_control:cartpole_positions"),
    "tf/CartPole-V": _Entry("_tasks.tf_control:cartpole_velocities"),
    "tf/Pendulum-v1": _Entry("_tasks.tf_control:Pendulum"),
    "tf/Pendulum-P": _Entry("_tasks.tf_control:pendulum_positions"),
    "tf/Pendulum-V": _Entry("_tasks.tf_control:pendulum_velocities"),
    "tf/MemoryChain-v0": _Entry("_tasks.tf_memory:MemoryChain"),
    "tf/TMaze-v0": _Entry("_tasks.tf_memory:TMaze"),
    "Janggi-v0": _Entry("janggi:JanggiEnv", janggi.TASK),
    "Portfolio-v0": _Entry("portfolio:PortfolioEnv", portfolio.TASK),
    "FetchReach-v4": _Entry(None, fetch.TASK),
    **dict.fromkeys(atari.NAMES, _Entry(None, atari.TASK)),
}
# `TMaze-250` is `TMaze-v0` with `length=250`.
_WITH_LENGTH = re.compile(
    r"((?:tf/)?(?:MemoryChain|TMaze)|ActiveTMaze|LookUp|ShellGame|DeepSea|Umbrella)-([0-9]+)"
)


def builder(env: str | Callable[..., Any]) -> Callable[..., Any] | None:
    """What builds one environment, or `None` for an id to look up in gym and the others."""
    if callable(env):
        return env
    if not isinstance(env, str):
        raise TypeError(
            f"The environment must be a name or a function, not a {type(env).__name__}, since "
            "evaluation needs one of its own. Pass a function that builds it, as `lambda: ...`."
        )
    if ":" in env:
        return _users_builder(env)
    sized = _WITH_LENGTH.fullmatch(env)
    entry = BUILT_IN.get(f"{sized[1]}-v0" if sized else env)
    if entry is None or entry.builder is None:
        return None
    make = _imports.resolve(f"{__package__}.{entry.builder}", "environment")
    # By position, so that a `length` among the options is refused and does not belie the name.
    return functools.partial(make, int(sized[2])) if sized else make


def _users_builder(name: str) -> Callable[..., Any] | None:
    """`None` for gymnasium's `module:id`, in which importing the module registers the id."""
    module, _, rest = name.partition(":")
    if "/" in module or set(rest) & {"-", "/"}:
        return None
    try:
        return _imports.resolve(name, "environment")
    except ValueError:
        if rest in getattr(sys.modules.get("gymnasium"), "registry", ()):
            return None
        raise


def describe(env: str | Callable[..., Any]) -> Task:
    """The `Task` of a name, `'module:name'`, class, function or partial. It may be empty."""
    if isinstance(env, str) and ":" not in env:
        return BUILT_IN.get(env.removeprefix("gymnasium/"), _Entry(None)).task
    make = inner = builder(env)
    bound: set[str] = set()
    while True:
        # Other libraries' classes use the name `task` for things of their own.
        task = getattr(inner, "task", None)
        if isinstance(inner, functools.partial):
            bound.update(inner.keywords)
        if isinstance(task, Task):
            return _fitted(task, make, bound)
        if not isinstance(inner, functools.partial):
            return UNDESCRIBED
        inner = inner.func


def untaken(env: str | Callable[..., Any], options: Iterable[str]) -> list[str]:
    """Those of `options` that the environment's constructor does not take."""
    make = builder(env)
    return [name for name in options if make is not None and not _takes(make, name)]


def file_options() -> dict[str, tuple[str, str]]:
    """For each option of a built-in task that is a path: that task's name, and a line of help."""
    return {
        option: (name, about)
        for name, entry in BUILT_IN.items()
        for option, about in entry.task.files.items()
    }


def _fitted(task: Task, make: Any, bound: set[str]) -> Task:
    """Leaves out the options that a subclass does not take, and those that a partial has chosen."""
    validation = {name: value for name, value in task.validation.items() if _takes(make, name)}
    settings = {agent: dict(values) for agent, values in task.settings.items()}
    for values in settings.values():
        if "env_options" in values:
            values["env_options"] = {
                name: value
                for name, value in values["env_options"].items()
                if name not in bound and _takes(make, name)
            }
    # Options that are held out but not taken stay, so that evaluation refuses to do without them.
    return dataclasses.replace(task, settings=settings, validation=validation)


def _takes(make: Any, option: str) -> bool:
    try:
        # For a class, `signature` would read the `__new__(*args, **kwargs)` of gym's base.
        if inspect.isclass(make):
            make = functools.partial(make.__init__, None)
        inspect.signature(make).bind_partial(**{option: None})
    except TypeError:
        return False
    return True
