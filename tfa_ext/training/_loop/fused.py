"""Acting, stepping, adding, sampling and training in one graph."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import TimeStep, from_transition

from tfa_ext import _graph, _padding
from tfa_ext._graph import Nest
from tfa_ext.agents._on_policy import OnPolicyAgent
from tfa_ext.replay_buffers import LambdaReturnCache
from tfa_ext.training import _randomness
from tfa_ext.training._loop import learners
from tfa_ext.training._loop.bridge import EnvironmentBridge


class Progress(NamedTuple):
    """What one call of `FusedLoop.run` did.

    Attributes:
      episodes: The episodes that ended.
      mean_return: Their mean return, or NaN if none did.
      mean_length: Their mean length, or NaN.
      mean_loss: The mean loss of the updates, or NaN if none ran.
    """

    episodes: int
    mean_return: float
    mean_length: float
    mean_loss: float


def summarize(
    episodes: float, returns: float, lengths: float, loss: float, updates: int
) -> Progress:
    """From sums to means."""
    ended = episodes or np.nan
    return Progress(int(episodes), returns / ended, lengths / ended, loss / (updates or np.nan))


@contextlib.contextmanager
def nan_as_error(steps: tf.Variable) -> Iterator[None]:
    """Explains a bare `FloatingPointError`, and the error of a stock agent's own check."""
    try:
        yield
    except (FloatingPointError, tf.errors.InvalidArgumentError) as error:
        is_bare = isinstance(error, FloatingPointError) and not error.args
        if not (is_bare or re.search(r"(?i)loss is inf or nan", getattr(error, "message", ""))):
            raise
        raise FloatingPointError(
            f"The loss became NaN or infinite by step {int(steps.numpy())}. Lower the learning "
            "rate, or scale the rewards or observations down."
        ) from None


class _Carry(NamedTuple):
    """What lasts from one call to the next. The last two are of the running episodes."""

    time_step: TimeStep
    policy_state: Nest
    returns: tf.Tensor
    lengths: tf.Tensor


class Counters(tf.Module):
    """The variables of a loop, around an engine that is given `updates` and does the work."""

    def __init__(self, steps: tf.Variable | None, engine: Callable[[tf.Variable], Any]) -> None:
        super().__init__()
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False) if steps is None else steps
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._engine = engine(self.updates)

    def run(self, steps: int) -> Progress:
        """Acts, and trains whenever the schedule asks for it.

        Args:
          steps: How many more steps to take, summed over the batch, so it may take up to
            `batch - 1` too many. A step that only resets an environment does not count.

        Returns:
          What happened in those steps.

        Raises:
          FloatingPointError: If the environment or the loss gives NaN or infinity. Any other
            error, the environment's own included, comes out as itself.
        """
        return self._engine.run(steps)

    def build(self) -> None:
        """Creates the optimisers' variables without training, so that a checkpoint holds them."""
        self._engine.build()

    def _restart_schedule(self) -> None:
        """Counts the updates that are due from now on, after their rate has changed."""
        self._engine.restart_schedule()


@gin.configurable(module="tfa_ext.training")
class FusedLoop(Counters):
    """Trains an agent with many steps in each call into TensorFlow.

    The time step and the policy's state carry over from call to call. Its variables, `steps`
    and `updates`, can be checkpointed.

    Args:
      env: A batched Python environment.
      agent: Any `TFAgent`.
      buffer: One of our buffers; `thread_safe=False` is fastest. A prioritized one gets its
        priorities from the loss info's `priorities`, or else from its `td_error`. A
        `LambdaReturnCache` brings its own sizes and schedule, in place of the next four.
      batch_size: The sequences in an update.
      num_steps: The rows in each. By default the agent's `train_sequence_length`, which for a
        recurrent agent is `None`: whole episodes, from an episodic buffer.
      updates_per_step: Updates for each environment step. It may be a fraction.
      updates_at_once: Updates wait until this many are due. Under XLA they then share one call.
      warmup_steps: The steps before the first update.
      collect_policy: By default, the agent's.
      prepare: Maps sampled experience to what the agent trains on.
      observe: Is given each time step before the policy sees it, inside the graph.
      jit_compile: Compiles sampling and training with XLA: a gain for small feed-forward
        networks. It needs `thread_safe=False`, and `tf.random` ops then ignore their seeds.
      steps: The int64 variable that counts steps, for schedules made before the loop.
      on_policy: Whether the agent trains on all of a `SequenceReplayBuffer` whenever that is full,
        as `[B, max_length + 1]`, after which the loop empties it. Our on-policy agents always do.
      seed: Seeds the graph's `tf.random` ops, in place of the global seed.

    Raises:
      ValueError: If the environment is not batched, or the buffer or an option does not suit the
        agent.
    """

    def __init__(
        self,
        env: PyEnvironment,
        agent: TFAgent,
        buffer: Any,
        *,
        batch_size: int = 64,
        num_steps: int | None = None,
        updates_per_step: float = 1.0,
        updates_at_once: int = 1,
        warmup_steps: int = 1000,
        collect_policy: Any = None,
        prepare: Callable[[Nest], Nest] | None = None,
        observe: Callable[[TimeStep], None] | None = None,
        jit_compile: bool = False,
        steps: tf.Variable | None = None,
        on_policy: bool = False,
        seed: int | None = None,
    ) -> None:
        learner: learners.Learner
        if isinstance(buffer, LambdaReturnCache):
            if prepare is not None or jit_compile:
                raise ValueError("A cache takes `prepare` itself, and does not compile with XLA.")
            learner = learners.CacheLearner(buffer, warmup_steps)
        elif on_policy or isinstance(agent, OnPolicyAgent):
            if jit_compile:
                raise ValueError("Give jit_compile to an on-policy agent itself.")
            learner = learners.RolloutLearner(agent, buffer, prepare or (lambda rows: rows))
        else:
            learner = learners.ReplayLearner(
                agent,
                buffer,
                batch_size,
                num_steps or agent.train_sequence_length,
                learners.Schedule(updates_per_step, warmup_steps, max(updates_at_once, 1)),
                prepare or (lambda experience: experience),
                jit_compile,
            )
        bridge, policy = EnvironmentBridge(env), collect_policy or agent.collect_policy
        super().__init__(
            steps,
            lambda updates: Engine(bridge, policy, observe, learner, self.steps, updates, seed),
        )


class Engine:
    """The graph itself, out of sight of checkpoints."""

    def __init__(
        self,
        bridge: EnvironmentBridge,
        policy: Any,
        observe: Callable[[TimeStep], None] | None,
        learner: learners.Learner,
        steps: tf.Variable,
        updates: tf.Variable,
        seed: int | None,
    ) -> None:
        self._bridge = bridge
        self._seed = seed
        self._policy = policy
        self._observe = observe or (lambda time_step: None)
        self._learner = learner
        self._steps = steps
        self._updates = updates
        self._carry: _Carry | None = None
        self._built = False
        self._graph = tf.function(self._run_until, autograph=False)

    def run(self, steps: int) -> Progress:
        carry, self._carry = self._carry or self._start(), None
        stop = tf.constant(int(self._steps.numpy()) + steps, tf.int64)
        before = int(self._updates.numpy())
        with nan_as_error(self._steps):
            carry, totals, loss = self._bridge.call(self._graph, stop, carry)
            if not np.isfinite(loss):
                raise FloatingPointError
        self._carry, self._built = carry, True
        episodes, returns, lengths = map(float, totals.numpy())
        return summarize(episodes, returns, lengths, float(loss), int(self._updates) - before)

    def build(self) -> None:
        if not self._built:
            count = tf.TensorSpec([], tf.int64)

            @tf.function(autograph=False)
            def learn(*arguments: Any) -> Any:
                self._seed_graph()
                return self._learner.learn(*arguments)

            learn.get_concrete_function(count, count, self._bridge.batched_spec())
            self._built = True

    def restart_schedule(self) -> None:
        if isinstance(self._learner, learners.ReplayLearner):
            self._learner.restart_schedule(self._steps, self._updates)

    def _seed_graph(self) -> None:
        """By the step too, or a resumed run would repeat its first random actions."""
        if self._seed is not None:
            with tf.init_scope():
                seed = _randomness.derive(self._seed, int(self._steps.numpy()))
            _randomness.seed_graph(seed)

    def _start(self) -> _Carry:
        size = self._bridge.batch_size
        time_step = tf.nest.map_structure(tf.constant, self._bridge.reset())
        state = _graph.plain(self._policy.get_initial_state(size))
        return _Carry(time_step, state, tf.zeros(size), tf.zeros(size))

    def _run_until(self, stop: tf.Tensor, carry: _Carry) -> tuple[_Carry, tf.Tensor, tf.Tensor]:
        self._seed_graph()

        def body(steps: tf.Tensor, carry: _Carry, totals: tf.Tensor, loss: tf.Tensor) -> Any:
            carry, taken, ended = self._collect(carry)
            steps += taken
            self._steps.assign(steps, read_value=False)
            return steps, carry, totals + ended, self._learn(steps, carry.time_step, loss)

        return tf.while_loop(
            lambda steps, _, __, loss: (steps < stop) & tf.math.is_finite(loss),
            body,
            (self._steps.read_value(), carry, tf.zeros(3), 0.0),
            parallel_iterations=1,
        )[1:]

    def _collect(self, carry: _Carry) -> tuple[_Carry, tf.Tensor, tf.Tensor]:
        """Returns the carry, the real steps, and ended episodes' count, returns and lengths."""
        self._observe(carry.time_step)
        action = self._policy.action(carry.time_step, carry.policy_state)
        time_step = self._bridge.step(action.action)
        self._learner.add(from_transition(carry.time_step, action, time_step))
        real = tf.cast(tf.not_equal(time_step.step_type, _padding.FIRST), tf.float32)
        returns, lengths = (carry.returns + time_step.reward) * real, (carry.lengths + 1) * real
        last = tf.cast(tf.equal(time_step.step_type, _padding.LAST), tf.float32)
        ended = tf.reduce_sum(tf.stack([last, returns, lengths]) * last, axis=1)
        state = tf.nest.pack_sequence_as(carry.policy_state, tf.nest.flatten(action.state))
        taken = tf.cast(tf.reduce_sum(real), tf.int64)
        return _Carry(time_step, state, returns, lengths), taken, ended

    def _learn(self, steps: tf.Tensor, now: TimeStep, loss: tf.Tensor) -> tf.Tensor:
        """Runs the updates that are due by `steps`, and adds their losses to `loss`."""
        updates = self._updates.read_value()

        def catch_up() -> tf.Tensor:
            count, added = self._learner.learn(steps, updates, now)
            self._updates.assign_add(count, read_value=False)
            return loss + added

        due = self._learner.is_due(steps, updates)
        return tf.cond(due, _graph.out_of_line(catch_up), lambda: loss)
