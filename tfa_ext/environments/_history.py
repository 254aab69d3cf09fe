"""Puts the previous action and reward into the observation."""

from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, PyEnvironmentBaseWrapper
from tf_agents.trajectories import TimeStep

from tfa_ext._graph import Nest
from tfa_ext._padding import FIRST


def with_history(observation: Nest, action: Nest, reward: Nest) -> dict[str, Nest]:
    return {"observation": observation, "previous_action": action, "previous_reward": reward}


def no_action(spec: Any) -> np.ndarray:
    """What stands for the previous action at an episode's start: 0, or the bound nearest to it."""
    dtype = getattr(spec.dtype, "as_numpy_dtype", spec.dtype)
    zeros = np.zeros(tuple(spec.shape), dtype)
    return np.clip(zeros, getattr(spec, "minimum", 0), getattr(spec, "maximum", 0)).astype(dtype)


@gin.configurable(module="tfa_ext.environments")
class PreviousActionRewardWrapper(PyEnvironmentBaseWrapper):
    """Makes the observation a dict: `observation`, `previous_action` and `previous_reward`.

    A policy with memory can then tell what it did and what that earned. At an episode's start both
    additions are 0, or for an action that cannot be 0, its bound nearest to 0.

    Args:
      env: A `PyEnvironment`. If it is batched, every field is `[B, ...]`.
    """

    def __init__(self, env: PyEnvironment) -> None:
        super().__init__(env)
        self._no_action = tf.nest.map_structure(no_action, env.action_spec())

    def observation_spec(self) -> Nest:
        """Returns: A dict of the wrapped environment's observation, action and reward specs."""
        env = self._env
        return with_history(env.observation_spec(), env.action_spec(), env.reward_spec())

    def time_step_spec(self) -> TimeStep:
        """Returns: The wrapped environment's spec, with the extended observation."""
        return self._env.time_step_spec()._replace(observation=self.observation_spec())

    def seed(self, seed: int | None) -> Any:
        """Seeds the wrapped environment.

        Args:
          seed: What its `seed` takes.

        Returns:
          What its `seed` returns.

        Raises:
          NotImplementedError: If it cannot be seeded.
        """
        return self._env.seed(seed)

    def _reset(self) -> TimeStep:
        return self._extend(self._env.reset(), self._no_action)

    def _step(self, action: Nest) -> TimeStep:
        return self._extend(self._env.step(action), action)

    def _extend(self, time_step: TimeStep, action: Nest) -> TimeStep:
        first = np.asarray(time_step.step_type) == FIRST

        def previous(blank: np.ndarray, taken: Any) -> np.ndarray:
            mask = first.reshape(first.shape + (1,) * blank.ndim)
            return np.where(mask, blank, np.asarray(taken, blank.dtype))

        actions = list(map(previous, tf.nest.flatten(self._no_action), tf.nest.flatten(action)))
        action = tf.nest.pack_sequence_as(self._no_action, actions)
        return time_step._replace(
            observation=with_history(time_step.observation, action, time_step.reward)
        )
