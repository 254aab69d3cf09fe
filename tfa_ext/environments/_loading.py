"""Builds a batch of environments from a name or a function."""

import functools
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

from tf_agents.environments import (
    BatchedPyEnvironment,
    PyEnvironment,
    TFEnvironment,
    TFPyEnvironment,
)

from tfa_ext._system import _memory
from tfa_ext.environments import _libraries, _registry
from tfa_ext.environments._backends import checks, tf_envs
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.environments._backends.envpool_envs import EnvPoolBatch
from tfa_ext.environments._backends.gym_envs import GymBatch
from tfa_ext.environments._backends.tensor_task import TaskBatch, TensorTask
from tfa_ext.environments._backends.tf_agents_envs import AgentsBatch
from tfa_ext.environments._wrappers.attempts import Attempts

_MOST_ENVS = 2**20


def load(
    name: str | Callable[..., Any],
    num_envs: int = 1,
    seed: int | None = None,
    *,
    max_episode_steps: int | None = None,
    attempts: int = 1,
    **options: Any,
) -> Any:
    """Builds a batch of environments, in which time limits keep their discount.

    Args:
      name: One of our tasks, such as `'TMaze-250'`; an id of gym, gymnasium or EnvPool, looked up
        in that order unless a prefix such as `envpool/` says which; gymnasium's `'module:id'`;
        or a class or function that builds one gym, gymnasium or TF-Agents environment or a
        `TensorTask`, as itself or as `'module:name'`. A library that cannot build its id gives way
        to the next.
      num_envs: The batch size: at most 1,048,576, and no more than the available memory holds.
      seed: Environment `i` gets `seed + i`. With `None`, none is seeded.
      max_episode_steps: Replaces the environment's own time limit, be it longer or shorter.
      attempts: Above 1, an episode is that many attempts at one task: the environment resets with
        the same seed, and the observation's field `new_attempt` tells when. The time limit is an
        attempt's. It needs a gym, gymnasium or Python TF-Agents environment.
      **options: The arguments of the environment's constructor.

    Returns:
      A batched `PyEnvironment` or, for a task written in TensorFlow, a `TFEnvironment`. It takes
      actions `[num_envs, ...]`, and gives time steps `[num_envs, ...]`. A member resets on the
      step after its LAST one.

    Raises:
      ValueError: If nothing has that name, a size is out of range, a space is not supported, or
        the function returns one object twice. A step raises it for a reward that is not one
        number, or a value that the declared dtype cannot hold.
      TypeError: If `name` builds something other than one environment, or takes no such option.
      ImportError: If the environment needs an extra that is not installed.
    """
    return open_batch(name, num_envs, seed, max_episode_steps, options, set(), attempts)


def open_batch(
    name: str | Callable[..., Any],
    num_envs: int,
    seed: int | None,
    limit: int | None,
    options: Mapping[str, Any],
    said: set[str],
    attempts: int = 1,
) -> Batch:
    """`load`, which gives no warning on a topic in `said`."""
    for argument, value in (
        ("num_envs", num_envs),
        ("max_episode_steps", limit),
        ("attempts", attempts),
    ):
        if value is not None and value < 1:
            raise ValueError(f"{argument} must be at least 1, not {value}.")
    if num_envs > _MOST_ENVS:
        raise ValueError(f"num_envs must be at most {_MOST_ENVS:,}, not {num_envs:,}.")
    if (make := _registry.builder(name)) is not None:
        make = functools.partial(tf_envs.with_batch_size(make, num_envs), **options)
        first = make()
        if isinstance(first, TFPyEnvironment) and _holds_one(first):
            first, make = first.pyenv.envs[0], _unwrapping(make)
        if isinstance(first, TensorTask | TFEnvironment):
            _check_one_attempt(attempts, name)
        if isinstance(first, TensorTask):
            return TaskBatch(first, num_envs, seed, limit, said)
        if not isinstance(first, TFEnvironment):
            return _batch(name, _build(first, make, num_envs), seed, limit, said, attempts)
        if limit is not None:
            raise ValueError("A TFEnvironment keeps its own time limit: drop max_episode_steps.")
        return tf_envs.Copies(first, make, num_envs, seed, said)
    failures = []
    for library, env_id in _libraries.find(str(name)):
        batch: Batch
        if library == "envpool":
            _check_one_attempt(attempts, name)
            batch = EnvPoolBatch(env_id, num_envs, seed, limit, said, options)
        else:
            module = importlib.import_module(library)
            make = functools.partial(module.make, env_id, **options)
            try:
                envs = _build(make(), make, num_envs)
            except (ImportError, AttributeError, module.error.DependencyNotInstalled) as error:
                if not _libraries.is_own(library, env_id):
                    raise
                failures.append(f"{library} cannot build {env_id}: {str(error).splitlines()[0]}")
                continue
            batch = _batch(name, envs, seed, limit, said, attempts)
        if failures:
            choice = f"Using {library}/{env_id}, which is also the name that ends this warning."
            checks.warn_once(said, "library", f"{choice} {'; '.join(failures)}")
        return batch
    hint = "" if importlib.util.find_spec("envpool") else " pip install 'tfa-ext[envpool]'"
    raise ImportError(
        f"{'; '.join(failures)}\nInstall what it lacks, or try envpool/{env_id}.{hint}"
    )


def _check_one_attempt(attempts: int, name: Any) -> None:
    if attempts > 1:
        raise ValueError(
            f"attempts resets each environment with a seed of its own, which {name} cannot do. "
            "Use its gym or gymnasium form."
        )


def _holds_one(env: TFPyEnvironment) -> bool:
    return isinstance(env.pyenv, BatchedPyEnvironment) and env.batch_size == 1


def _unwrapping(make: Callable[[], TFPyEnvironment]) -> Callable[[], PyEnvironment]:
    """In Python, its members can be seeded, reset one by one and given a time limit."""
    return lambda: make().pyenv.envs[0]


def _batch(
    name: Any, envs: list[Any], seed: int | None, limit: int | None, said: set[str], attempts: int
) -> Batch:
    is_agents = isinstance(envs[0], PyEnvironment)
    if not is_agents and (
        not hasattr(envs[0], "observation_space") or hasattr(envs[0], "num_envs")
    ):
        raise TypeError(
            f"{name} returned a {type(envs[0]).__name__}. It must return one gym, gymnasium or "
            "TF-Agents environment, or a TensorTask."
        )
    checks.check_distinct(envs)
    if attempts > 1:
        batch = AgentsBatch([Attempts(env, attempts, limit) for env in envs], seed, None, said)
        each = limit or checks.own_limit(envs[0])
        batch.members, batch.time_limit = envs, each and each * attempts
        return batch
    return (AgentsBatch if is_agents else GymBatch)(envs, seed, limit, said)


def _build(first: Any, make: Callable[[], Any], num_envs: int) -> list[Any]:
    # The first also pays for imports and caches, so it is left out of the measure.
    envs = [first]
    projection = _memory.Projection(num_envs, "num_envs")
    for built in range(1, num_envs):
        envs.append(make())
        if built % 8 == 0:
            projection.check(built)
    return envs
