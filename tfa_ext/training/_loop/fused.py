"""Acting, stepping, adding, sampling and training in one graph."""

from collections.abc import Callable

import gin
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import TimeStep

from tfa_ext._system import _defaults
from tfa_ext._tf._graph import Nest
from tfa_ext.agents import OnPolicyAgent
from tfa_ext.replay_buffers import LambdaReturnCache
from tfa_ext.replay_buffers._core.base import Buffer
from tfa_ext.shapes import _stock_agents
from tfa_ext.training._loop import learners
from tfa_ext.training._loop.base import SteppingLoop


@gin.configurable(module="tfa_ext.training")
class FusedLoop(SteppingLoop):
    """Trains an agent with many steps in each call into TensorFlow.

    The time step and the policy's state carry over from call to call. Its variables, `steps`
    and `updates`, can be checkpointed.

    Args:
      env: A batched `PyEnvironment`, or any `TFEnvironment`.
      agent: Any `TFAgent`.
      buffer: One of our buffers; `thread_safe=False` is fastest. A prioritized one gets its
        priorities from the loss info's `priorities`, or else from its `td_error`. A
        `LambdaReturnCache` brings its own sizes and schedule, in place of the next four.
      batch_size: The sequences in an update. By default that of the buffer's `sample_shape`, or 64.
      num_steps: The rows in each. By default that of `sample_shape`, or else the agent's
        `train_sequence_length`, which for a recurrent agent is `None`: whole episodes, from an
        episodic buffer.
      updates_per_step: Updates for each environment step. It may be a fraction.
      updates_at_once: Updates wait until this many are due. Under XLA they then share one call.
      warmup_steps: The steps before the first update.
      collect_policy: By default, the agent's.
      prepare: Maps sampled experience to what the agent trains on.
      observe: Is given each time step before the policy sees it, inside the graph.
      jit_compile: Compiles with XLA, which is a gain for small networks: the whole loop if the
        environment is written in TensorFlow, and else all that lies between two of its steps.
        Where a part stands in the way, less compiles; `compiles` tells. It needs
        `thread_safe=False`.
      steps: The int64 variable that counts steps, for schedules made before the loop.
      on_policy: Whether the agent trains on all of a `SequenceReplayBuffer` whenever that is full,
        as `[B, max_length + 1]`, after which the loop empties it. Our on-policy agents always do.
      seed: Seeds the loop's random numbers. By default they follow `tf.random.set_seed`.

    Raises:
      ValueError: If the environment is not batched, or the buffer or an option does not suit the
        agent.
    """

    def __init__(
        self,
        env: PyEnvironment | TFEnvironment,
        agent: TFAgent,
        buffer: learners.Replay | LambdaReturnCache,
        *,
        batch_size: int | None = None,
        num_steps: int | None = None,
        updates_per_step: float = _defaults.Loop.updates_per_step,
        updates_at_once: int = 1,
        warmup_steps: int = _defaults.Loop.warmup_steps,
        collect_policy: TFPolicy | None = None,
        prepare: Callable[[Nest], Nest] | None = None,
        observe: Callable[[TimeStep], None] | None = None,
        jit_compile: bool = False,
        steps: tf.Variable | None = None,
        on_policy: bool = False,
        seed: int | None = None,
    ) -> None:
        is_locked = isinstance(buffer, Buffer | LambdaReturnCache) and buffer.thread_safe
        if jit_compile and is_locked:
            raise ValueError("XLA cannot compile a lock: build the buffer with thread_safe=False.")
        learner: learners.Learner
        if isinstance(buffer, learners.Cache):
            if prepare is not None:
                raise ValueError("A cache takes `prepare` itself: give it to LambdaReturnCache.")
            learner = learners.CacheLearner(buffer, warmup_steps)
        elif on_policy or isinstance(agent, OnPolicyAgent):
            learner = learners.RolloutLearner(agent, buffer, prepare or (lambda rows: rows))
        else:
            if getattr(buffer, "episode_ends", None) != "skip":
                _stock_agents.adapt_to_windows(agent, jit_compile)
            shape = buffer.sample_shape
            own_size, own_steps = shape or (_defaults.Loop.batch_size, agent.train_sequence_length)
            learner = learners.ReplayLearner(
                agent,
                buffer,
                own_size if batch_size is None else batch_size,
                num_steps or own_steps,
                learners.Schedule(updates_per_step, warmup_steps, max(updates_at_once, 1)),
                prepare or (lambda rows: rows),
                (lambda: buffer.sample_shape[1]) if shape and not num_steps else None,  # type: ignore[index]
            )
        policy = collect_policy or agent.collect_policy
        super().__init__(env, policy, learner, steps, seed, observe, jit_compile)
