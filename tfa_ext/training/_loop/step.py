"""The parts of one step of the loop, as graph code: act, take in the result, learn."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep, from_transition

from tfa_ext._tf import _draws, _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _padding
from tfa_ext.training import _randomness
from tfa_ext.training._loop.learners import Learner


class Carry(NamedTuple):
    """What lasts from one call to the next. The last two are of the running episodes."""

    time_step: TimeStep
    policy_state: Nest
    returns: tf.Tensor
    lengths: tf.Tensor


class Tally(NamedTuple):
    """The loop's steps so far, and what the present call has added up."""

    steps: tf.Tensor
    # The count, returns and lengths of the episodes that ended, and all steps' rewards.
    sums: tf.Tensor
    loss: tf.Tensor
    # What `Bridge.fault` has found in a time step, or 0.
    fault: tf.Tensor

    def goes_on(self, stop: tf.Tensor) -> tf.Tensor:
        return (self.steps < stop) & tf.math.is_finite(self.loss) & tf.equal(self.fault, 0)


@dataclasses.dataclass(frozen=True)
class LoopStep:
    policy: TFPolicy
    observe: Callable[[TimeStep], None] | None
    learner: Learner
    steps: tf.Variable
    updates: tf.Variable
    seed: int

    def first_tally(self) -> Tally:
        return Tally(self.steps.read_value(), tf.zeros(4), tf.zeros([]), tf.constant(0, tf.int64))

    def first_carry(self, time_step: TimeStep, size: int) -> Carry:
        state = _graph.plain(self.policy.get_initial_state(size))
        return Carry(time_step, state, tf.zeros(size), tf.zeros(size))

    def seed_graph(self) -> None:
        """By the step too, or a resumed run would repeat its first `tf.random` numbers."""
        with tf.init_scope():
            seed = _randomness.derive(self.seed, int(self.steps.numpy()))
        _randomness.seed_graph(seed)

    def act(self, carry: Carry, steps: tf.Tensor) -> PolicyStep:
        if self.observe:
            self.observe(carry.time_step)
        # The count stands still only after an action that every environment ignored.
        with _draws.keyed(_draws.key(self.seed, steps)):
            step = self.policy.action(carry.time_step, carry.policy_state)
        state = tf.nest.pack_sequence_as(carry.policy_state, tf.nest.flatten(step.state))
        return _graph.plain(step._replace(state=state))

    def absorb(
        self, carry: Carry, tally: Tally, action: PolicyStep, time_step: TimeStep
    ) -> tuple[Carry, Tally]:
        """Stores the row that led to `time_step`, and counts it."""
        self.learner.add(from_transition(carry.time_step, action, time_step))
        real = tf.cast(tf.not_equal(time_step.step_type, _padding.FIRST), tf.float32)
        returns, lengths = (carry.returns + time_step.reward) * real, (carry.lengths + 1) * real
        last = tf.cast(tf.equal(time_step.step_type, _padding.LAST), tf.float32)
        news = [last, returns * last, lengths * last, time_step.reward * real]
        sums = tally.sums + tf.reduce_sum(tf.stack(news), axis=1)
        steps = tally.steps + tf.cast(tf.reduce_sum(real), tf.int64)
        self.steps.assign(steps, read_value=False)
        carry = Carry(time_step, action.state, returns, lengths)
        return carry, tally._replace(steps=steps, sums=sums)

    def learn(self, tally: Tally, now: TimeStep) -> Tally:
        """Runs the updates that are due, and adds up their losses."""
        updates = self.updates.read_value()

        def catch_up() -> tf.Tensor:
            count, added = self.learner.learn(tally.steps, updates, now)
            self.updates.assign_add(count, read_value=False)
            return tally.loss + added

        if self.learner.may_idle and _xla.is_compiling():
            # Each level round an update adds seconds of tracing and compiling.
            return tally._replace(loss=catch_up())
        due = self.learner.is_due(tally.steps, updates)
        return tally._replace(loss=_graph.if_then(due, catch_up, tally.loss))
