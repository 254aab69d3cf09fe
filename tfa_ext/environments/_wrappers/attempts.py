"""Joins several attempts at one task into an episode, for meta-learning."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tf_agents.environments import PyEnvironment, PyEnvironmentBaseWrapper, TimeLimit
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends import wrapping
from tfa_ext.environments._backends.gymnasium_wrapper import GymnasiumWrapper
from tfa_ext.shapes._padding import MID

FIELD = "new_attempt"
_SPEC = BoundedArraySpec((), np.int32, 0, 1)


class Attempts(PyEnvironmentBaseWrapper):
    """Each attempt resets with the same seed, so whatever a reset draws is the task.

    The step that ends an attempt shows the next one's first observation, with `new_attempt` set.
    The last step's `info["attempt_returns"]` has each attempt's return.
    """

    def __init__(self, env: Any, count: int, limit: int | None) -> None:
        # A gym environment's own generator, which goes on to draw the noise of its steps.
        self._core = None if isinstance(env, PyEnvironment) else env.unwrapped
        if self._core is not None:
            env = GymnasiumWrapper(env, None, limit)
        elif limit:
            wrapping.lift_limits(env)
            env = TimeLimit(env, limit)
        super().__init__(env)
        self._count = count
        self._rng = np.random.default_rng()
        self._returns: list[float] = []

    def observation_spec(self) -> Nest:
        return _flagged(self._env.observation_spec(), _SPEC)

    def time_step_spec(self) -> TimeStep:
        return self._env.time_step_spec()._replace(observation=self.observation_spec())

    def seed(self, seed: int | None) -> None:
        self._rng = np.random.default_rng(seed)

    def get_info(self) -> Any:
        try:
            info = self._env.get_info()
        except NotImplementedError:
            info = None
        return {**(info or {}), "attempt_returns": tuple(self._returns)}

    def _reset(self) -> TimeStep:
        self._task, self._returns = int(self._rng.integers(2**31)), []
        return self._begin()

    def _step(self, action: Nest) -> TimeStep:
        step = self._env.step(action)
        self._returns[-1] += float(step.reward)
        if step.is_last() and len(self._returns) < self._count:
            goes_on = np.asarray(MID, np.int32)
            return self._begin()._replace(step_type=goes_on, reward=step.reward)
        return step._replace(observation=_flagged(step.observation, np.int32(0)))

    def _begin(self) -> TimeStep:
        try:
            self._env.seed(self._task)
        except NotImplementedError:
            raise ValueError(
                "attempts repeats a task by its seed. Give the environment a seed(seed) method."
            ) from None
        step = self._env.reset()
        if self._core is not None and hasattr(self._core, "np_random"):
            # Or a later attempt could repeat a lucky one, move for move.
            bits = np.random.PCG64(self._rng.integers(2**63))
            self._core.np_random = type(self._core.np_random)(bits)
        self._returns.append(0.0)
        return step._replace(observation=_flagged(step.observation, np.int32(1)))


def _flagged(observation: Nest, flag: Any) -> dict[str, Any]:
    fields = observation if isinstance(observation, Mapping) else {"observation": observation}
    if FIELD in fields:
        raise ValueError(f"attempts adds the field {FIELD}, which the task has. Rename its own.")
    return {**fields, FIELD: flag}
