"""Makes a batch of the environments that a function builds, here or in worker processes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tf_agents.environments import PyEnvironment

from tfa_ext._system import _memory
from tfa_ext.environments._backends import members, whole_batches, wrapping
from tfa_ext.environments._backends.agents_members import AgentsMember
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.environments._backends.members import GymMember, InTurn, Member, Team
from tfa_ext.environments._backends.team_batch import TeamBatch
from tfa_ext.environments._backends.workers.team import Workers
from tfa_ext.environments._wrappers.attempts import Attempts

_MOST_ENVS = 2**20
# A Python process with NumPy and gym.
_BYTES_A_WORKER = 40 * 2**20


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `load` that are not the environment's. `said` holds the warnings given."""

    num_envs: int
    seed: int | None = None
    max_episode_steps: int | None = None
    attempts: int = 1
    actors: int = 0
    said: set[str] = dataclasses.field(default_factory=set)

    def __post_init__(self) -> None:
        for name in ("num_envs", "max_episode_steps", "attempts"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}.")
        if self.num_envs > _MOST_ENVS:
            raise ValueError(f"num_envs must be at most {_MOST_ENVS:,}, not {self.num_envs:,}.")
        if not 0 <= self.actors <= self.num_envs or self.actors % 1:
            raise ValueError(
                f"actors share the environments, so they must number from 0 to num_envs="
                f"{self.num_envs}, not {self.actors}. Change one of the two."
            )

    def refuse_for(self, kind: str, *names: str) -> None:
        """Refuses those of the arguments `names` that ask for anything."""
        for name in names:
            if getattr(self, name) != getattr(Request, name):
                raise ValueError(
                    f"{name} cannot be applied to {kind}. Leave it out, or give a function that "
                    "builds one environment in Python."
                )


def batch_of(name: Any, first: Any, make: Callable[[], Any], asked: Request) -> Batch:
    """`first` is what `make` has built once."""
    if whole_batches.is_batch(first):
        return _own_batch(first, asked)
    is_agents = isinstance(first, PyEnvironment)
    if not is_agents and not hasattr(first, "observation_space"):
        raise TypeError(
            f"{name} returned a {type(first).__name__}. It must return a gym, gymnasium or "
            "TF-Agents environment, or a TensorTask."
        )
    built = [first] if asked.actors else _build(first, make, asked.num_envs)
    wrapping.check_distinct(built)
    envs, limit, attempt_limit = built, asked.max_episode_steps, None
    if asked.attempts > 1:
        join = functools.partial(Attempts, count=asked.attempts, limit=limit)
        attempt_limit = limit or wrapping.own_limit(first)
        envs, make, limit = list(map(join, built)), members.chained(join, make), None
    is_agents |= asked.attempts > 1
    kind = AgentsMember if is_agents else GymMember
    team: Team[Member]
    if asked.actors:
        _memory.check_fits(asked.actors * _BYTES_A_WORKER, f"{asked.actors} workers", "actors")
        one = members.chained(functools.partial(kind, limit=limit), make)
        team = Workers(one, asked.num_envs, int(asked.actors), kind(envs[0], limit))
    else:
        team = InTurn([kind(env, limit) for env in envs])
    batch = TeamBatch(envs, team, asked.seed, limit, asked.said)
    if asked.attempts > 1:
        batch.members, batch.time_limit = built, attempt_limit and attempt_limit * asked.attempts
    return batch


def _own_batch(env: Any, asked: Request) -> Batch:
    asked.refuse_for("an environment that is a batch", "max_episode_steps", "attempts", "actors")
    team = (whole_batches.Batched if isinstance(env, PyEnvironment) else whole_batches.Vector)(env)
    batch = TeamBatch([team.one_member()], team, asked.seed, None, asked.said)
    batch.members = [env]
    return batch


def _build(first: Any, make: Callable[[], Any], num_envs: int) -> list[Any]:
    # The first also pays for imports and caches, so it is left out of the measure.
    envs = [first]
    projection = _memory.Projection(num_envs, "num_envs")
    for built in range(1, num_envs):
        envs.append(make())
        if built % 8 == 0:
            projection.check(built)
    return envs
