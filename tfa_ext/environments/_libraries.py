"""Finds the libraries that know an environment's id."""

import contextlib
import ctypes
import difflib
import importlib
import importlib.util
import io
from collections.abc import Iterator
from typing import Any

import gym
import numpy as np

from tfa_ext._system import _imports, _versions
from tfa_ext.environments import _registry
from tfa_ext.environments._backends import minigrid_views
from tfa_ext.environments._tasks import mujoco

_LIBRARIES = ("gym", "gymnasium", "envpool")
# gym 0.23's versions of these need simulators that no longer install.
_RETIRED_IN_GYM: tuple[str, ...] = ("gym.envs.mujoco", "gym.envs.robotics")
if not hasattr(np, "float_"):
    # This one steps with a name that NumPy 2 removed.
    _RETIRED_IN_GYM += ("gym.envs.classic_control:AcrobotEnv",)
_ROBOTICS = ("Fetch", "Hand", "PointMaze", "AntMaze", "Adroit", "Franka")


def find(name: str) -> Iterator[tuple[str, str]]:
    """Each library that has the environment, and its id there. It raises if there is none."""
    prefix, _, rest = name.partition("/")
    libraries: tuple[str, ...] = _LIBRARIES
    env_id = name
    if prefix in _LIBRARIES:
        _import_library(prefix)
        libraries, env_id = (prefix,), rest
    if ":" in env_id:
        module, _, env_id = env_id.partition(":")
        libraries = libraries if len(libraries) == 1 else ("gymnasium", "gym")
        try:
            _imports.users_module(module)
        except ImportError as error:
            raise ValueError(
                f"Cannot load the environment {name!r}: {error}. The form is module:name or "
                "module:id, with the module installed or in the working directory."
            ) from error
    _register_suite(env_id)
    known, missing = [name for name, entry in _registry.BUILT_IN.items() if entry.builder], []
    for library in libraries:
        if importlib.util.find_spec(library) is None:
            missing.append(library)
            continue
        ids = list(_ids(library))
        if env_id in ids:
            yield library, env_id
        known += ids
    if env_id not in known:
        raise ValueError(_not_found(name, env_id, known, missing))


def is_own(library: str, env_id: str) -> bool:
    """Whether the id is one that the library ships, so that a failure is no fault of the user's."""
    entry = importlib.import_module(library).spec(env_id).entry_point
    return str(getattr(entry, "__module__", entry)).startswith(f"{library}.envs")


def _not_found(name: str, env_id: str, known: list[str], missing: list[str]) -> str:
    by_lower_case = {known_id.lower(): known_id for known_id in known}
    nearest = difflib.get_close_matches(env_id.lower(), by_lower_case, n=4, cutoff=0.5)
    message = f"No environment is called {name!r}."
    if nearest:
        message += f" The nearest names: {', '.join(by_lower_case[key] for key in nearest)}."
    if env_id.startswith(_ROBOTICS) and not importlib.util.find_spec("gymnasium_robotics"):
        missing.append("robotics")
    if env_id.startswith(minigrid_views.PREFIXES) and not importlib.util.find_spec("minigrid"):
        missing = ["minigrid"]
    if missing:
        message += f" Extras bring more environments. {_versions.how_to_install(*missing)}"
    return message


def _import_library(library: str) -> Any:
    if library == "envpool":
        # Its MuJoCo can draw only if EGL was loaded before it, and ends the process otherwise.
        with contextlib.suppress(OSError):
            ctypes.CDLL("libEGL.so.1", ctypes.RTLD_GLOBAL)
    return _versions.require(library, library)


def _ids(library: str) -> Iterator[str]:
    module = _import_library(library)
    if library == "envpool":
        yield from (*module.list_all_envs(), *mujoco.PARTS)
    elif library == "gymnasium":
        yield from module.registry
    else:
        for spec in gym.envs.registry.all():
            if not str(spec.entry_point).startswith(_RETIRED_IN_GYM):
                yield spec.id


def _register_suite(env_id: str) -> None:
    """Some suites add their ids to gymnasium only when they are imported."""
    if env_id.startswith("popgym-"):
        _versions.require("popgym", "popgym")
    elif env_id.startswith(_ROBOTICS) and importlib.util.find_spec("gymnasium_robotics"):
        # It prints a notice about tasks that the user did not ask for.
        with contextlib.redirect_stderr(io.StringIO()):
            importlib.import_module("gymnasium_robotics")
    elif env_id.startswith(minigrid_views.PREFIXES) and importlib.util.find_spec("minigrid"):
        minigrid = importlib.import_module("minigrid")
        if not any(known.startswith(minigrid_views.PREFIXES) for known in _ids("gymnasium")):
            minigrid.register_minigrid_envs()
    elif env_id.startswith("MinAtar/"):
        minatar = _versions.require("minatar.gym", "minatar")
        if not any(known.startswith("MinAtar/") for known in _ids("gymnasium")):
            minatar.register_envs()
