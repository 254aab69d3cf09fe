"""What a preset builds on, and what it builds."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from tfa_ext._system import _defaults

if TYPE_CHECKING:
    import tensorflow as tf
    from tf_agents.agents import TFAgent
    from tf_agents.policies import TFPolicy
    from tf_agents.trajectories import TimeStep

    from tfa_ext._tf._graph import Nest
    from tfa_ext.agents import Diagnostics
    from tfa_ext.environments._backends.batch import Batch
    from tfa_ext.replay_buffers import LambdaReturnCache
    from tfa_ext.replay_buffers._core.base import Buffer


@dataclasses.dataclass(frozen=True)
class Context:
    """What a run hands to `Preset.build`.

    Attributes:
      time_step_spec: The tensor spec of one environment's time step, as the agent sees it.
      action_spec: The tensor spec of its action, as the agent chooses it: one integer from 0, a
        vector of those, floats, or a pair of integers and floats.
      env: The batched training environment.
      encoder: The `encoder` setting as our networks' `encoder=` takes it: a function from an
        observation's spec to a new layer. Without that setting, a `networks.FieldEncoder`.
      steps: The int64 variable that counts environment steps, for a schedule to follow.
      updates: An int64 variable for the agent's `train_step_counter`, which the built-in agents'
        own schedules follow.
      diagnostics: An `agents.Diagnostics`. What it records reaches TensorBoard and callbacks.
      normalize: Scales the observations of a time step or a trajectory, if the run does that.
        The run applies it in acting and to the batches that it samples, so only a cache needs it.
      new_seed: Gives another number that follows the run's seed, for a part that takes a seed.
      has_actors: Whether a Reverb server holds the experience, so that no buffer is needed.
      splitter: The agent's `observation_and_action_constraint_splitter`, or `None` without a mask.
      cloning: Our agents' `cloning` argument: a function from the batch size to a weight for each
        sequence, which is 0 unless it is a demonstration. `None` where nothing is to be cloned.
    """

    time_step_spec: "TimeStep"
    action_spec: "Nest"
    env: "Batch"
    encoder: Callable[["Nest"], "tf.keras.layers.Layer"]
    steps: "tf.Variable"
    updates: "tf.Variable"
    diagnostics: "Diagnostics"
    normalize: Callable[["Nest"], "Nest"]
    new_seed: Callable[[], int]
    has_actors: bool
    splitter: Callable[[Any], tuple[Any, Any]] | None = None
    cloning: Callable[[Any], Any] | None = None


@dataclasses.dataclass(frozen=True)
class LoopOptions:
    """How the loop feeds an agent. Each is `FusedLoop`'s argument of that name.

    Attributes:
      batch_size: The sequences in an update.
      num_steps: The rows in each.
      updates_per_step: Updates for each environment step.
      updates_at_once: Updates wait until this many are due.
      warmup_steps: The steps before the first update.
      prepare: Maps sampled experience to what the agent trains on.
      jit_compile: Whether to compile the loop with XLA.
      on_policy: Whether the agent trains on all of the buffer whenever that is full.
    """

    batch_size: int | None = None
    num_steps: int | None = None
    updates_per_step: float = _defaults.Loop.updates_per_step
    updates_at_once: int = 1
    warmup_steps: int = _defaults.Loop.warmup_steps
    prepare: Callable[["Nest"], "Nest"] | None = None
    jit_compile: bool = False
    on_policy: bool = False


@dataclasses.dataclass(frozen=True)
class Parts:
    """What `Preset.build` returns. `Replay.replay` and `Rollouts.rollouts` fill it in for you.

    Attributes:
      agent: Any `TFAgent`.
      buffer: One of our buffers, or `None` with actors.
      loop_options: How the loop feeds the agent.
      cache: A `LambdaReturnCache` to train from, in place of the buffer.
      policy: What is evaluated and exported. By default, `agent.policy`.
      collect_policy: What explores. By default, `agent.collect_policy`.
      metrics: Functions that give a number to log. They are called about once a second.
      stride: The rows between the starts of the windows that actors cut.
      episode_ends: Whether they `'pad'` or `'pack'` those.
      longest_sample: The rows to which `buffer` may let its samples grow, if it does.
      schedules: Float variables of the agent that a warm start leaves as they are.
      new_buffer: Makes an empty buffer like `buffer` for demonstrations, from its number of
        environments and the rows of each.
      new_cache: Makes a cache like `cache` on such a buffer.
    """

    agent: "TFAgent"
    buffer: "Buffer | None"
    loop_options: LoopOptions = LoopOptions()
    cache: "LambdaReturnCache | None" = None
    policy: "TFPolicy | None" = None
    collect_policy: "TFPolicy | None" = None
    metrics: Mapping[str, Callable[[], Any]] = dataclasses.field(default_factory=dict)
    stride: int = 1
    episode_ends: Literal["pad", "pack"] = "pad"
    longest_sample: int | None = None
    schedules: Sequence["tf.Variable"] = ()
    new_buffer: Callable[[int, int], "Buffer"] | None = None
    new_cache: Callable[["Buffer"], "LambdaReturnCache"] | None = None


def input_spec(context: Context) -> Any:
    """The observation's spec, without the mask."""
    spec = context.time_step_spec.observation
    return context.splitter(spec)[0] if context.splitter else spec


def mask_argument(context: Context) -> dict[str, Any]:
    """Empty without a mask, so that an agent which knows of none still serves other tasks."""
    name = "observation_and_action_constraint_splitter"
    return {name: context.splitter} if context.splitter else {}
