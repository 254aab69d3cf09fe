"""Exploration of float actions, by noise that lasts for several steps.

Noise that is drawn anew in each step cancels out, and never swings a car up a hill. Noise that is
always held spoils the episodes that need precision. So each episode draws whether it holds.
"""

import math

import tensorflow as tf
from tf_agents.distributions.utils import SquashToSpecNormal
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext._tf import _actions, _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.policies._state_recording import ExploringState

_HOLDING_EPISODES = 0.5


class HoldingActorPolicy(TFPolicy):
    """Samples a squashed normal with noise that changes slowly, at a rate drawn for each episode.

    The noise is an AR(1) process, so each action by itself still follows the actor's distribution.
    """

    def __init__(self, policy: TFPolicy, longest_hold: int) -> None:
        spec = policy.action_spec
        own = tf.TensorSpec([], spec.dtype, "steps"), tf.TensorSpec(spec.shape, spec.dtype, "noise")
        super().__init__(
            policy.time_step_spec, spec, ExploringState(policy.policy_state_spec, own), clip=True
        )
        self._policy, self._longest_hold = policy, longest_hold

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        step, (steps, noise) = self._distribution(time_step, policy_state), policy_state.own
        if not isinstance(step.action, SquashToSpecNormal):
            return step._replace(action=_draws.sample(step.action, seed))
        is_new, fresh = steps < 1, _draws.normal(tf.shape(noise), seed, noise.dtype)
        drawn = _draws.uniform(tf.shape(steps), seed, steps.dtype) / _HOLDING_EPISODES
        drawn = tf.exp(math.log(self._longest_hold) * tf.maximum(1 - drawn, 0))
        steps = tf.where(is_new, drawn, steps)
        kept = tf.reshape(
            _graph.where(is_new, 0, 1 - 1 / steps), [-1] + [1] * (noise.shape.rank - 1)
        )
        noise = kept * noise + tf.sqrt(1 - kept * kept) * fresh
        normal = step.action.input_distribution
        centre, half_range = _actions.centre_and_half_range(self.action_spec)
        action = centre + half_range * tf.tanh(normal.mean() + normal.stddev() * noise)
        return PolicyStep(action, step.state._replace(own=(steps, noise)), ())

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        step = self._policy.distribution(time_step, policy_state.memory)
        return step._replace(state=ExploringState(step.state, policy_state.own))
