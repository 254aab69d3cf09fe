"""Builds a batch of environments from a name or a function."""

import functools
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from tf_agents.environments import (
    BatchedPyEnvironment,
    PyEnvironment,
    TFEnvironment,
    TFPyEnvironment,
)

from tfa_ext._system import _versions
from tfa_ext.environments import _libraries, _registry
from tfa_ext.environments._backends import checks, tf_envs
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.environments._backends.envpool_envs import EnvPoolBatch
from tfa_ext.environments._backends.tensor_task import TaskBatch, TensorTask
from tfa_ext.environments._batching import Request, batch_of


def load(
    name: str | Callable[..., Any],
    num_envs: int = 1,
    seed: int | None = None,
    *,
    max_episode_steps: int | None = None,
    attempts: int = 1,
    actors: int = 0,
    **options: Any,
) -> Any:
    """Builds a batch of environments, in which time limits keep their discount.

    Args:
      name: One of our tasks, such as `'TMaze-250'`; an id of gym, gymnasium or EnvPool, looked up
        in that order unless a prefix such as `envpool/` says which; gymnasium's `'module:id'`;
        or a class or function that builds one gym, gymnasium or TF-Agents environment or a
        `TensorTask`, as itself or as `'module:name'`. A library that cannot build its id gives way
        to the next. A function may also build a batched `PyEnvironment` or a gymnasium vector
        environment, which keeps its own size.
      num_envs: The batch size: at most 1,048,576, and no more than the available memory holds.
      seed: Environment `i` gets `seed + i`. With `None`, none is seeded.
      max_episode_steps: Replaces the environment's own time limit, be it longer or shorter.
      attempts: Above 1, an episode is that many attempts at one task: the environment resets with
        the same seed, and the observation's field `new_attempt` tells when. The time limit is an
        attempt's. It needs a gym, gymnasium or Python TF-Agents environment.
      actors: The worker processes among which the environments are shared. With 0 they step here,
        one after another. The steps are the same either way. For EnvPool it is the threads.
      **options: The arguments of the environment's constructor.

    Returns:
      A batched `PyEnvironment` or, for a task written in TensorFlow, a `TFEnvironment`. It takes
      actions `[num_envs, ...]`, and gives time steps `[num_envs, ...]`. A member resets on the
      step after its LAST one.

    Raises:
      ValueError: If nothing has that name, a size is out of range, a space is not supported, or
        the function returns one object twice. A step raises it for a reward that is not one
        number, or a value that the declared dtype cannot hold.
      TypeError: If `name` builds no environment, or takes no such option.
      ImportError: If the environment needs an extra that is not installed.
    """
    batch = open_batch(name, options, Request(num_envs, seed, max_episode_steps, attempts, actors))
    if num_envs not in (1, batch.batch_size):
        batch.close()
        refuse_size(num_envs, batch)
    return batch


def refuse_size(num_envs: int, batch: Batch) -> NoReturn:
    raise ValueError(
        f"num_envs is {num_envs}, but the function builds a batch of {batch.batch_size}. Leave "
        "num_envs out."
    )


def open_batch(name: str | Callable[..., Any], options: Mapping[str, Any], asked: Request) -> Batch:
    """`load`, but a function that builds a batch decides the size."""
    size, seed, limit, said = asked.num_envs, asked.seed, asked.max_episode_steps, asked.said
    if (make := _registry.builder(name)) is not None:
        make = functools.partial(tf_envs.with_batch_size(make, size), **options)
        first = make()
        if isinstance(first, TFPyEnvironment) and _holds_one(first):
            first, make = first.pyenv.envs[0], _unwrapping(make)
        if isinstance(first, TensorTask | TFEnvironment):
            asked.refuse_for("a task in TensorFlow", "attempts", "actors")
        if isinstance(first, TensorTask):
            return TaskBatch(first, size, seed, limit, said)
        if not isinstance(first, TFEnvironment):
            return batch_of(name, first, make, asked)
        if limit is not None:
            raise ValueError("A TFEnvironment keeps its own time limit: drop max_episode_steps.")
        return tf_envs.Copies(first, make, size, seed, said)
    failures = []
    for library, env_id in _libraries.find(str(name)):
        batch: Batch
        if library == "envpool":
            asked.refuse_for("EnvPool's tasks", "attempts")
            threads = {"num_threads": asked.actors} if asked.actors else {}
            batch = EnvPoolBatch(env_id, size, seed, limit, said, {**threads, **options})
        else:
            module = importlib.import_module(library)
            # By its spec, since a worker has not registered the id.
            spec = module.spec(env_id)
            make = functools.partial(module.make, spec) if library == "gymnasium" else spec.make
            make = functools.partial(make, **options)
            try:
                first = make()
            except (ImportError, AttributeError, module.error.DependencyNotInstalled) as error:
                if not _libraries.is_own(library, env_id):
                    raise
                failures.append(f"{library} cannot build {env_id}: {str(error).splitlines()[0]}")
                continue
            batch = batch_of(name, first, make, asked)
        if failures:
            choice = f"Using {library}/{env_id}, whose name you can pass to avoid this warning."
            checks.warn_once(said, "library", f"{choice} {'; '.join(failures)}")
        return batch
    hint = "" if importlib.util.find_spec("envpool") else f" {_versions.how_to_install('envpool')}"
    raise ImportError(
        f"{'; '.join(failures)}\nInstall what it lacks, or try envpool/{env_id}.{hint}"
    )


def _holds_one(env: TFPyEnvironment) -> bool:
    return isinstance(env.pyenv, BatchedPyEnvironment) and env.batch_size == 1


def _unwrapping(make: Callable[[], TFPyEnvironment]) -> Callable[[], PyEnvironment]:
    """In Python, its members can be seeded, reset one by one and given a time limit."""
    return lambda: make().pyenv.envs[0]
