"""An ε-greedy policy that acts by one head of its Q network in each episode."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.policies._q import QPolicy
from tfa_ext.policies._state_recording import ExploringState, recorded_state

# The other episodes go to the head that leads.
_TRIAL_EPISODES = 0.5
# Each discount below the leader's gets this share of the trials of the next longer one. Where a
# long one leads, short ones play badly, and their episodes would fill the buffer.
_SHORTER = 0.4


class Trial(NamedTuple):
    """The `policy_info` from which an agent learns what each of its discounts earns.

    Attributes:
      head: The head that acts in this episode, counted from 1. With 0 the episode says nothing of
        any head, since another policy acted or too many actions were random.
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


class TrialPolicy(QPolicy):
    """Each episode draws the head that it acts by, and its rows say which in a `Trial`.

    Only the environments with the lower rates of random actions hold trials. Random actions help
    some heads and harm others, so they would hide which one plays best without them.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        q_network: Any,
        *others: Any,
        leader: tf.Variable,
        updates: tf.Variable,
        shortest: int,
    ) -> None:
        """A head before the `shortest` discount's explores, and so keeps all of its trials."""
        self._shortest = shortest
        own = tf.TensorSpec([], name="head"), tf.TensorSpec([], name="earned")
        # A random policy draws its info from the spec, and these bounds give it the head 0.
        trial = Trial(*(BoundedTensorSpec([], t, 0, 0) for t in (tf.int32, tf.float32, tf.float32)))
        state_spec = ExploringState(q_network.state_spec, own)
        super().__init__(
            time_step_spec, action_spec, q_network, *others, state_spec=state_spec, info_spec=trial
        )
        # In a module of this name, they are listed after the greedy policy's variables.
        self._trials = tf.Module()
        self._trials.leader, self._trials.updates = leader, updates

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        memory, (head, earned) = policy_state
        # An episode starts from zeros, and heads count from 1.
        is_new, leader = head < 1, self._trials.leader
        count, size = leader.shape[0], _graph.dimension(head, 0)
        rates = self._rates(size) + tf.zeros_like(head)
        is_calm = rates * rates <= tf.reduce_min(rates) * tf.reduce_max(rates)
        calm_share = tf.reduce_mean(tf.cast(is_calm, tf.float32))
        draw = _draws.uniform([size], seed) * count * tf.maximum(calm_share / _TRIAL_EPISODES, 1.0)
        leading = tf.reduce_sum(leader * np.arange(count, dtype=np.float32))
        tried = tf.floor(draw)
        below = tf.where(tried < self._shortest, 0.0, leading - tried)
        is_trial = is_calm & (tried < count) & (draw - tried < _SHORTER**below)
        head = tf.where(is_new, 1 + tf.where(is_trial, tried, leading), head)
        earned = tf.where(is_new, 0.0, earned + time_step.reward)

        updates = tf.cast(self._trials.updates, tf.float32) + tf.zeros_like(head)
        acting = tf.cast(head, tf.int32)
        trial = Trial(tf.where(is_calm, acting, 0), earned, updates)
        values, mask, memory = self._values(time_step, memory, heads=acting - 1)
        state = ExploringState(memory, (head, earned))
        return self._explore(values, mask, rates, state, seed, trial)
