"""TF-Agents' own environments as members of a batch."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, TimeLimit
from tf_agents.trajectories import TimeStep

from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import wrapping
from tfa_ext.environments._backends.members import LAST, LocalMember, Result


class AgentsMember(LocalMember):
    """It is seeded if it implements `seed`, and reset after LAST, since not all do that alone."""

    def __init__(self, env: PyEnvironment, limit: int | None) -> None:
        if limit:
            wrapping.lift_limits(env)
        self._ended = True
        super().__init__(TimeLimit(env, limit) if limit else env)

    def outline(self) -> dict[str, Any]:
        shapes = [tuple(leaf.shape) for leaf in tf.nest.flatten(self.env.observation_spec())]
        return {"observation space": shapes, "action space": repr(self.env.action_spec())}

    def reset(self) -> Result:
        seed, self.next_seed = self.next_seed, None
        if seed is not None:
            seed_if_possible(self.env, seed)
        step = self.env.reset()
        self._check_spaces()
        return self._noted(step)

    def step(self, action: Nest) -> Result:
        return self.reset() if self._ended else self._noted(self.env.step(action))

    def _noted(self, step: TimeStep) -> Result:
        self._ended, self.info = int(step.step_type) == LAST, info_of(self.env)
        return with_true_discount(step, self.info)


def seed_if_possible(env: PyEnvironment, seed: int | None) -> None:
    if wrapping.has_seed_method(env):
        with contextlib.suppress(NotImplementedError):
            env.seed(seed)


def with_true_discount(step: TimeStep, info: Any) -> TimeStep:
    """Stock's GymWrapper takes gym's time limit for a true end."""
    if isinstance(info, Mapping) and info.get("TimeLimit.truncated") and step.step_type == LAST:
        return step._replace(discount=np.ones_like(step.discount))
    return step


def info_of(env: PyEnvironment) -> Any:
    try:
        return env.get_info()
    except NotImplementedError:
        return None
