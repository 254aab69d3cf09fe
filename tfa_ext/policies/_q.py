"""Greedy and ε-greedy action from a Q network, with action masks."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext._tf import _actions, _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks._masked import Splitter


class QPolicy(TFPolicy):
    """Takes the best legal action or, with probability `epsilon`, a random legal one.

    Unlike the stock policies it takes several integers, and bounds that do not start at
    0. `epsilon` maps the batch size to a number, or one for each environment. `clock` is the
    variable that it reads, if that must travel with the policy.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Any,
        splitter: Splitter | None,
        epsilon: Callable[[tf.Tensor], Any] | None = None,
        clock: tf.Variable | None = None,
    ) -> None:
        super().__init__(
            time_step_spec,
            action_spec,
            q_network.state_spec,
            clip=False,
            observation_and_action_constraint_splitter=splitter,
        )
        self._q_network = q_network
        self._epsilon = epsilon
        self._clock = clock

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        splitter = self.observation_and_action_constraint_splitter
        observation, mask = (
            splitter(time_step.observation) if splitter else (time_step.observation, None)
        )
        values, state = self._q_network(
            observation, step_type=time_step.step_type, network_state=policy_state
        )
        if self._epsilon:
            batch_size, width = _graph.dimension(values, 0), values.shape[-1]
            noise = _draws.uniform([batch_size, width + 1], seed)
            epsilon = tf.cast(self._epsilon(batch_size), tf.float32)
            if epsilon.shape.rank:
                epsilon = tf.gather(epsilon, tf.range(batch_size) % tf.size(epsilon))[:, None]
            values = tf.where(noise[:, :1] < epsilon, noise[:, 1:], values)
        spec = self.action_spec
        action = tf.reshape(_actions.best(values, mask, _actions.sizes(spec)), [-1, *spec.shape])
        action = tf.cast(action + spec.minimum.astype(np.int32), spec.dtype)
        return PolicyStep(action, state, ())

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        if self._epsilon:
            raise NotImplementedError("An exploring policy has no distribution: use agent.policy.")
        step = self._action(time_step, policy_state)
        return step._replace(action=tfp.distributions.Deterministic(step.action))
