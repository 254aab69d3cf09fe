"""What the presets share: optimisers, buffers and the loop's options."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.trajectories import TimeStep

from tfa_ext import replay_buffers
from tfa_ext._graph import Nest
from tfa_ext._moments import Normalizer
from tfa_ext.agents._base import adam
from tfa_ext.replay_buffers._sequence.hindsight import (
    HindsightReplayBuffer,
    PrioritizedHindsightReplayBuffer,
)
from tfa_ext.training import _settings


class Context(NamedTuple):
    """What a preset builds on. `steps` is the variable that schedules follow."""

    time_step_spec: TimeStep
    action_spec: Nest
    steps: tf.Variable
    normalizer: Normalizer
    compute_reward: Callable[..., Any] | None
    local_buffer: bool


class Preset(NamedTuple):
    """An agent, and how the loop feeds it. `epsilon` is for the logs.

    The two policies are given where they are not the agent's own.
    """

    agent: Any
    buffer: Any
    loop_options: dict[str, Any]
    epsilon: Callable[[], tf.Tensor] | None = None
    cache: Any = None
    policy: Any = None
    collect_policy: Any = None


def replay_preset(
    agent: Any,
    buffer: Any,
    num_steps: int | None,
    settings: _settings.Replay,
    context: Context,
    prepare: Callable[[Nest], Nest] = lambda experience: experience,
    jit_compile: bool = False,
) -> Preset:
    if (num_steps or 2) * settings.num_envs > settings.buffer_size:
        raise ValueError(
            f"buffer_size={settings.buffer_size} cannot hold a window of {num_steps or 2} rows "
            f"for each of {settings.num_envs} environments. Raise it."
        )
    options = {
        "batch_size": settings.batch_size,
        "num_steps": num_steps,
        "updates_per_step": settings.updates_per_step,
        "updates_at_once": settings.updates_at_once,
        "warmup_steps": settings.warmup_steps,
        "prepare": lambda experience: context.normalizer.apply(prepare(experience)),
        "jit_compile": jit_compile,
    }
    return Preset(agent, buffer, options)


def sequence_buffer(agent: Any, settings: Any, context: Context, **options: Any) -> Any:
    if not context.local_buffer:
        return None
    prioritized, hindsight = getattr(settings, "priority_exponent", 0), getattr(settings, "her", 0)
    kind: Any = replay_buffers.SequenceReplayBuffer
    if prioritized:
        kind = replay_buffers.PrioritizedSequenceReplayBuffer
        options.update(
            priority_exponent=prioritized, importance_exponent=settings.importance_exponent
        )
    if hindsight:
        if context.compute_reward is None:
            raise ValueError(
                f"her needs the environment's compute_reward, which {settings.env} lacks. Use a "
                "gym or gymnasium goal environment; for Fetch: pip install 'tfa-ext[robotics]'"
            )
        kind = PrioritizedHindsightReplayBuffer if prioritized else HindsightReplayBuffer
        options.update(
            compute_reward=context.compute_reward,
            strategy=settings.her_strategy,
            goals_per_real=settings.her_goals,
        )
    length = math.ceil(settings.buffer_size / settings.num_envs)
    return kind(agent.collect_data_spec, settings.num_envs, length, thread_safe=False, **options)


def episodic_buffer(agent: Any, settings: _settings.Replay, context: Context) -> Any:
    if not context.local_buffer:
        return None
    if settings.her or settings.priority_exponent:
        raise ValueError("her and priority_exponent work on windows: set sequence_length above 0.")
    # An episode has at least two rows, so max_frames is what evicts.
    return replay_buffers.EpisodicReplayBuffer(
        agent.collect_data_spec,
        capacity=settings.buffer_size // 2 + settings.num_envs,
        max_frames=settings.buffer_size,
        thread_safe=False,
    )


def learning_rate(settings: _settings.OffPolicy, context: Context) -> Any:
    """The rate stops at a sixteenth. It ignores the run's length, so that a run can be extended."""

    def rate() -> tf.Tensor:
        halvings = tf.cast(context.steps, tf.float32) / settings.learning_rate_half_life
        return settings.learning_rate * 0.5 ** tf.minimum(halvings, 4.0)

    return rate if settings.learning_rate_half_life else settings.learning_rate


def optimizer(settings: _settings.OffPolicy, context: Context) -> Any:
    return adam(learning_rate(settings, context))
