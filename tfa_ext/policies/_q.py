"""Greedy and ε-greedy action from a Q network, with action masks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.trajectories import PolicyStep, TimeStep, policy_step
from tf_agents.typing import types

from tfa_ext._tf import _actions, _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks._masked import Splitter
from tfa_ext.policies._greedy import GreedyTwin
from tfa_ext.policies._resetting import Resetting


class QPolicy(Resetting):
    """Takes the best legal action or, with probability `epsilon`, a random legal one.

    Unlike the stock policies it takes several integers, and bounds that do not start at
    0. `epsilon` maps the batch size to a number, or one for each environment. `source` is
    what it reads, if that must travel with the policy.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Any,
        splitter: Splitter | None,
        emit_log_probability: bool,
        epsilon: Callable[[tf.Tensor], Any] | None = None,
        source: tf.Variable | tf.Module | None = None,
        *,
        state_spec: Nest = None,
        info_spec: Nest = (),
    ) -> None:
        super().__init__(
            time_step_spec,
            action_spec,
            q_network.state_spec if state_spec is None else state_spec,
            info_spec,
            clip=False,
            emit_log_probability=emit_log_probability,
            observation_and_action_constraint_splitter=splitter,
        )
        self._q_network = q_network
        self._epsilon = epsilon
        if source is not None:
            # In a module of this name, its variables are listed after the network's.
            self._schedule = tf.Module()
            self._schedule.source = source

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        values, mask, state = self._values(time_step, policy_state)
        if not self._epsilon:
            return self._step(values, values, mask, tf.constant(0.0), state)
        return self._explore(values, mask, self._rates(_graph.dimension(values, 0)), state, seed)

    def _explore(
        self,
        values: Any,
        mask: Any,
        epsilon: tf.Tensor,
        state: Nest,
        seed: types.Seed | None,
        info: Any = (),
    ) -> PolicyStep:
        noise = _draws.uniform([_graph.dimension(values, 0), values.shape[-1] + 1], seed)
        scores = tf.where((noise[:, 0] < epsilon)[:, None], noise[:, 1:], values)
        return self._step(scores, values, mask, epsilon, state, info)

    def _values(self, time_step: TimeStep, state: Nest, **options: Any) -> tuple[Any, Any, Nest]:
        """The network's values, the mask, and the network's next state."""
        splitter = self.observation_and_action_constraint_splitter
        observation, mask = (
            splitter(time_step.observation) if splitter else (time_step.observation, None)
        )
        values, state = self._q_network(
            observation, step_type=time_step.step_type, network_state=state, **options
        )
        return values, mask, state

    def _rates(self, batch_size: Any) -> tf.Tensor:
        """A scalar, or one rate for each environment."""
        assert self._epsilon
        rates = tf.cast(self._epsilon(batch_size), tf.float32)
        return (
            tf.gather(rates, tf.range(batch_size) % tf.size(rates)) if rates.shape.rank else rates
        )

    def _step(
        self, scores: Any, values: Any, mask: Any, epsilon: Any, state: Nest, info: Any = ()
    ) -> PolicyStep:
        """Takes the best of `scores`, which are `values` but with probability `epsilon`."""
        spec, sizes = self.action_spec, _actions.sizes(self.action_spec)
        chosen = _actions.best(scores, mask, sizes)
        if self.emit_log_probability:
            probability = _probability(chosen, values, mask, sizes, tf.reshape(epsilon, [-1]))
            info = policy_step.set_log_probability(info, tf.math.log(probability))
        action = tf.reshape(chosen, [-1, *spec.shape]) + spec.minimum.astype(np.int32)
        return PolicyStep(tf.cast(action, spec.dtype), state, info)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        if self._epsilon:
            raise NotImplementedError("An exploring policy has no distribution: use agent.policy.")
        step = self._action(time_step, policy_state)
        return step._replace(action=tfp.distributions.Deterministic(step.action))


class GreedyQPolicy(GreedyTwin, QPolicy):
    pass


def _probability(
    chosen: tf.Tensor,
    values: tf.Tensor,
    mask: tf.Tensor | None,
    sizes: Sequence[int],
    epsilon: tf.Tensor,
) -> tf.Tensor:
    """Of each row's `chosen` action. A random draw may hit the best one too."""
    legal = tf.ones_like(values) if mask is None else tf.cast(tf.cast(mask, tf.bool), tf.float32)
    choices = tf.maximum(tf.reduce_sum(_actions.by_part(legal, sizes, 0.0), axis=-1), 1.0)
    same = tf.reshape(tf.equal(chosen, _actions.best(values, mask, sizes)), [-1, len(sizes)])
    is_best = tf.cast(tf.reduce_all(same, axis=1), tf.float32)
    return epsilon / tf.reduce_prod(choices, axis=1) + (1 - epsilon) * is_best
