"""Stock policies' behaviour, on random numbers that keep their seed under XLA."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import ActorPolicy, EpsilonGreedyPolicy, GreedyPolicy, TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext._tf import _actions, _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.policies._resetting import Resetting


class SamplingActorPolicy(Resetting, ActorPolicy):
    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        step = self._distribution(time_step, policy_state)
        return step._replace(
            action=tf.nest.map_structure(lambda d: _draws.sample(d, seed), step.action)
        )


def keyed_twin(policy: Any) -> Any:
    """For a plain stock ε-greedy policy, one that acts alike. Any other policy is its own twin."""
    if type(policy) is not EpsilonGreedyPolicy or tf.nest.flatten(policy.info_spec):
        return policy
    spec = policy.action_spec
    is_one_choice = not tf.nest.is_nested(spec) and spec.dtype.is_integer and not spec.shape.rank
    return _EpsilonGreedy(policy) if is_one_choice and policy._exploration_mask is None else policy


class _EpsilonGreedy(TFPolicy):
    def __init__(self, stock: EpsilonGreedyPolicy) -> None:
        super().__init__(
            stock.time_step_spec,
            stock.action_spec,
            stock.policy_state_spec,
            clip=False,
            automatic_state_reset=False,
            observation_and_action_constraint_splitter=(
                stock.observation_and_action_constraint_splitter
            ),
        )
        self._greedy = GreedyPolicy(stock.wrapped_policy)
        self._stock = stock

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        step, spec = self._greedy.action(time_step, policy_state), self.action_spec
        splitter = self.observation_and_action_constraint_splitter
        mask = splitter(time_step.observation)[1] if splitter else None
        noise = _draws.uniform([_graph.dimension(step.action, 0), _actions.count(spec) + 1], seed)
        random = tf.cast(_actions.best(noise[:, 1:], mask) + int(np.min(spec.minimum)), spec.dtype)
        explores = noise[:, 0] < tf.cast(self._stock._get_epsilon(), tf.float32)
        return step._replace(action=tf.where(explores, random, step.action))
