"""Exploration for float actions."""

from collections.abc import Callable

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext._tf import _actions, _draws
from tfa_ext._tf._graph import Nest


class NoisyPolicy(TFPolicy):
    """Acts uniformly while `warming_up()`, and then adds normal noise to `policy`'s action.

    `noise` is a share of half the action's range. Each environment gets its own draw, which the
    stock `GaussianPolicy` and `OUNoisePolicy` do not give.
    """

    def __init__(self, policy: TFPolicy, noise: float, warming_up: Callable[[], tf.Tensor]) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec, automatic_state_reset=False)
        self._policy = policy
        self._noise = noise
        self._warming_up = warming_up

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        action = self._policy.action(time_step, policy_state, seed).action
        centre, half_range = _actions.centre_and_half_range(self.action_spec)
        shape, dtype = tf.shape(action), action.dtype
        if self._noise:
            action += _draws.normal(shape, seed, dtype) * self._noise * half_range
        uniform = (2 * _draws.uniform(shape, seed, dtype) - 1) * half_range + centre
        return PolicyStep(tf.where(self._warming_up(), uniform, action), policy_state, ())
