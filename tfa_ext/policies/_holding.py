"""Exploration that keeps a random choice for several steps.

Noise that is drawn anew in each step cancels out, and never swings a car up a hill. Noise that is
always held spoils the episodes that need precision. So each episode draws whether it holds.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.distributions.utils import SquashToSpecNormal
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _actions, _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.policies._q import QPolicy
from tfa_ext.policies._state_recording import ExploringState, recorded_state

_HOLDING_Q_EPISODES, _HOLDING_ACTOR_EPISODES = 0.25, 0.5
# The other episodes go to the discount that leads.
_TRIAL_EPISODES = 0.4


class Trial(NamedTuple):
    """The `policy_info` from which an agent learns what each of its discounts earns.

    Attributes:
      head: The head that acts in this episode, counted from 1. With 0 the episode does not count.
      earned: The episode's rewards before this row's.
      updates: The agent's count of updates.
      log_probability: The action's, if the policy emits it.
    """

    head: Any
    earned: Any
    updates: Any
    log_probability: Any = ()


def trial_of(experience: Trajectory) -> Any:
    """Or `None`. It goes by the fields' names, since an export's info has a class of its own."""
    info = experience.policy_info
    info = info if recorded_state(experience) is None else info.info
    return info if getattr(info, "_fields", ()) == Trial._fields else None


class _QEpisode(NamedTuple):
    """What a `HoldingQPolicy` keeps. `longest` is 0 until the episode has drawn its own."""

    longest: Any
    head: Any
    earned: Any
    steps_left: Any
    scores: Any


class HoldingQPolicy(QPolicy):
    """εz-greedy (Dabney et al., 2021): a random action lasts n steps or more with probability 1/n.

    `trials` holds the one-hot head that leads and the count of updates. With it, each episode
    also draws the head that it acts by, and the rows say which.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Any,
        *others: Any,
        longest_hold: int,
        trials: tuple[tf.Variable, tf.Variable] | None,
    ) -> None:
        shapes = _QEpisode([], [], [], [], [_actions.count(action_spec)])
        own = _QEpisode(*(tf.TensorSpec(s, name=n) for n, s in shapes._asdict().items()))
        # A random policy draws its info from the spec, and these bounds give it the head 0.
        trial = Trial(*(BoundedTensorSpec([], t, 0, 0) for t in (tf.int32, tf.float32, tf.float32)))
        super().__init__(
            time_step_spec,
            action_spec,
            q_network,
            *others,
            state_spec=ExploringState(q_network.state_spec, own),
            info_spec=trial if trials else (),
        )
        self._longest_hold = longest_hold
        # In a module of this name, they are listed after the greedy policy's variables.
        self._trials = tf.Module()
        self._trials.leader, self._trials.updates = trials or (None, None)

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        memory, own = policy_state
        size = _graph.dimension(own.scores, 0)
        noise = _draws.uniform([size, 4 + own.scores.shape[1]], seed)
        own = self._in_episode(_QEpisode(*own), time_step.reward, noise[:, 0], noise[:, 1])
        heads = {} if self._trials.leader is None else {"heads": tf.cast(own.head, tf.int32)}
        values, mask, memory = self._values(time_step, memory, **heads)

        # Scores are held in place of an action, so that a mask can change under them.
        holds = own.steps_left >= 1
        values = tf.where(holds[:, None], own.scores, values)
        epsilon = tf.where(holds, 0.0, self._rates(size))
        starts = noise[:, 2] < epsilon
        scores = tf.where(starts[:, None], noise[:, 4:], values)
        steps = tf.where(starts, tf.minimum(1 / noise[:, 3], own.longest), own.steps_left)
        own = own._replace(steps_left=tf.maximum(steps - 1, 0), scores=scores)
        state = ExploringState(memory, own)
        return self._step(scores, values, mask, epsilon, state, self._trial(own))

    def _in_episode(
        self, own: _QEpisode, reward: tf.Tensor, for_hold: tf.Tensor, for_head: tf.Tensor
    ) -> _QEpisode:
        is_new = own.longest < 1
        longest = tf.where(for_hold < _HOLDING_Q_EPISODES, float(self._longest_hold), 1.0)
        own = own._replace(longest=tf.where(is_new, longest, own.longest))
        if self._trials.leader is None:
            return own
        count = self._trials.leader.shape[0]
        leading = tf.reduce_sum(self._trials.leader * np.arange(count, dtype=np.float32))
        head = tf.where(
            for_head < _TRIAL_EPISODES, tf.floor(for_head * (count / _TRIAL_EPISODES)), leading
        )
        return own._replace(
            head=tf.where(is_new, tf.minimum(head, count - 1), own.head),
            earned=tf.where(is_new, 0.0, own.earned + reward),
        )

    def _trial(self, own: _QEpisode) -> Any:
        if self._trials.leader is None:
            return ()
        # Held actions would only add noise to the comparison.
        head = tf.where(own.longest > 1, 0, tf.cast(own.head, tf.int32) + 1)
        return Trial(
            head, own.earned, tf.cast(self._trials.updates, tf.float32) + tf.zeros_like(own.head)
        )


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
        drawn = _draws.uniform(tf.shape(steps), seed, steps.dtype) / _HOLDING_ACTOR_EPISODES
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
