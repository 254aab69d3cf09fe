"""Puts the previous action and reward into the observation."""

from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, PyEnvironmentBaseWrapper, TFEnvironment
from tf_agents.specs import ArraySpec, BoundedArraySpec, tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes._padding import FIRST

FIELDS = "observation", "previous_action", "previous_reward"
_NO_REWARD = np.zeros((), np.float32)


def spec_of(env: PyEnvironment | TFEnvironment) -> TimeStep:
    spec = env.time_step_spec()
    return spec._replace(
        observation=dict(zip(FIELDS, (spec.observation, env.action_spec(), spec.reward)))
    )


def extended(time_step: TimeStep, action: Nest, blank: Nest) -> TimeStep:
    """With the `action` and the reward that led to it. A FIRST step gets `blank` and 0 instead.

    Arrays give arrays, and tensors tensors.
    """
    in_graph = tf.is_tensor(time_step.step_type)
    first = (time_step.step_type if in_graph else np.asarray(time_step.step_type)) <= FIRST

    def previous(start: np.ndarray, value: Any) -> Any:
        mask = first[(..., *[None] * start.ndim)]
        if in_graph:
            return tf.where(mask, start, tf.cast(value, start.dtype))
        return np.where(mask, start, np.asarray(value, start.dtype))

    action = tf.nest.pack_sequence_as(
        blank, list(map(previous, *map(tf.nest.flatten, (blank, action))))
    )
    reward = time_step.reward
    if not tf.nest.is_nested(reward) and len(np.shape(reward)) == len(first.shape):
        reward = previous(_NO_REWARD, reward)
    return time_step._replace(
        observation=dict(zip(FIELDS, (time_step.observation, action, reward)))
    )


def no_action(action_spec: Nest) -> Nest:
    """What stands for the previous action at an episode's start: 0, or the bound nearest to it."""

    def nearest_to_0(spec: ArraySpec) -> np.ndarray:
        zeros = np.zeros(spec.shape, spec.dtype)
        if isinstance(spec, BoundedArraySpec):
            return np.asarray(np.clip(zeros, spec.minimum, spec.maximum), spec.dtype)
        return zeros

    return tf.nest.map_structure(
        nearest_to_0, tensor_spec.to_nest_array_spec(_graph.plain(action_spec))
    )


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
        self._no_action = no_action(env.action_spec())

    def observation_spec(self) -> Nest:
        """Returns: A dict of the wrapped environment's observation, action and reward specs."""
        return spec_of(self._env).observation

    def time_step_spec(self) -> TimeStep:
        """Returns: The wrapped environment's spec, with the extended observation."""
        return spec_of(self._env)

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
        return extended(self._env.reset(), self._no_action, self._no_action)

    def _step(self, action: Nest) -> TimeStep:
        return extended(self._env.step(action), action, self._no_action)
