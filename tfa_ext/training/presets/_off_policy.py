"""What the off-policy presets share: their buffers and the loop's schedule."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from tfa_ext._system import _defaults
from tfa_ext._system._paths import absolute
from tfa_ext._system._setting import LEARNING, REPLAY, RUNNING, SHOWN, setting
from tfa_ext.training.presets import _limits
from tfa_ext.training.presets._parts import Context, LoopOptions, Parts
from tfa_ext.training.presets._values import ValueLearning

_HER = "her", lambda preset: preset.her
_SHOWN = "demonstrations", lambda preset: preset.demonstrations
_PRIORITIES = "priority_exponent above 0", lambda preset: preset.priority_exponent


def _without_info(function: Any, env: Any) -> Any:
    """The environment refuses a step whose `info` has an entry that `function` looked for."""
    from tfa_ext.replay_buffers._sequence.goal_rules import UnkeptInfo

    info = UnkeptInfo(env.validator.needed_info.add)
    return function and (lambda achieved, desired, _: function(achieved, desired, info))


@dataclasses.dataclass(frozen=True)
class OffPolicy(ValueLearning):
    buffer_size: int = setting(
        _defaults.Replay.capacity,
        "the replay buffer's capacity, in steps over all environments",
        low=1,
        topic=REPLAY,
    )
    frame_stacks: bool = setting(
        True, "save memory by storing each frame of a frame stack only once", topic=REPLAY
    )
    checkpoint_buffer: bool = setting(
        True,
        "include the replay buffer in checkpoints; without it, a resumed run warms up again",
        may_change=True,
        topic=RUNNING,
    )
    buffer_device: str = setting(
        "cpu:*",
        "the replay buffer's device; on the networks' device, the whole loop can compile",
        may_change=True,
        topic=RUNNING,
    )
    batch_size: int = setting(
        _defaults.Loop.batch_size, "sequences in an update", low=1, topic=REPLAY
    )
    warmup_steps: int = setting(
        _defaults.Loop.warmup_steps, "steps before the first update", low=0, topic=REPLAY
    )
    demonstrations: str = setting(
        "",
        "the folder of a Minari dataset of demonstrations",
        may_change=True,
        convert=absolute,
        topic=SHOWN,
    )
    demonstration_share: float = setting(
        0.25,
        "the fraction of each batch that is demonstrations",
        low=0,
        high=1,
        needs=_SHOWN,
        may_change=True,
        topic=SHOWN,
    )
    cloning: float = setting(
        1.0,
        "the weight of the behaviour cloning loss on demonstrations",
        low=0,
        needs=_SHOWN,
        may_change=True,
        topic=SHOWN,
    )
    pretrain_updates: int = setting(
        0,
        "updates on demonstrations alone, before the first step",
        low=0,
        needs=_SHOWN,
        topic=SHOWN,
    )

    inner_names: ClassVar[Mapping[str, str]] = {
        "max_length": "buffer_size/num_envs",
        "max_frames": "buffer_size",
        "capacity": "buffer_size",
        "sample_batch_size": "batch_size",
    }

    def _checked_device(self) -> str:
        """TensorFlow would quietly put the rows elsewhere."""
        import tensorflow as tf

        names = [found.name.removeprefix("/device:") for found in tf.config.list_logical_devices()]
        if self.buffer_device.upper().replace("*", "0") not in names:
            raise ValueError(
                f"buffer_device must be one of {', '.join(names)}, not {self.buffer_device!r}."
            )
        return self.buffer_device

    def _ring(self, kind: Any, agent: Any, context: Context, **options: Any) -> Any:
        length = math.ceil(self.buffer_size / self.num_envs)
        options.update(thread_safe=False, seed=context.new_seed())
        options.setdefault("device", self._checked_device())
        if self.frame_stacks:
            options.setdefault("frame_stacks", _frame_stacks(agent.collect_data_spec, context.env))
        with _limits.sized_by(self, "buffer_size"):
            return kind(agent.collect_data_spec, self.num_envs, length, **options)

    def _metrics(self, context: Context, buffer: Any) -> dict[str, Callable[[], Any]]:
        metrics = {"learning_rate": self._learning_rate(context)}
        if buffer is not None:
            metrics["buffer_fill"] = lambda: min(int(buffer.num_frames()) / self.buffer_size, 1)
        return metrics

    def _cloning(self, context: Context) -> dict[str, Any]:
        """The agent's argument, where it is needed, so that any other agent can take its place."""
        return {"cloning": context.cloning} if context.cloning else {}


@dataclasses.dataclass(frozen=True)
class Replay(OffPolicy):
    """The base of presets whose agent learns from a replay buffer. Actors can feed these.

    A subclass's `build` makes any off-policy `TFAgent`, and returns `self.replay(agent, context)`.
    """

    updates_per_step: float = setting(
        0.5, "gradient updates per environment step", above=0, may_change=True, topic=LEARNING
    )
    updates_at_once: int = setting(
        1, "run updates in groups of this many", low=1, may_change=True, topic=LEARNING
    )
    target_tau: float = setting(
        0.02, "the Polyak rate of the target networks", low=0, high=1, topic=LEARNING
    )
    priority_exponent: float = setting(
        0.0, "the exponent of prioritized replay; 0 samples uniformly", low=0, high=1, topic=REPLAY
    )
    importance_exponent: float = setting(
        0.6,
        "the exponent of the importance weights; 1 removes the bias of prioritized replay",
        low=0,
        high=1,
        needs=_PRIORITIES,
        topic=REPLAY,
    )
    her: bool = setting(False, "use hindsight experience replay", topic=SHOWN)
    her_strategy: str = setting(
        "future",
        "which achieved goals hindsight replay substitutes",
        choices=("future", "final", "episode"),
        needs=_HER,
        topic=SHOWN,
    )
    her_goals: int = setting(
        4, "relabelled windows for each real one", low=0, needs=_HER, topic=SHOWN
    )

    def replay(
        self,
        agent: Any,
        context: Context,
        *,
        num_steps: int | None = None,
        prepare: Callable[[Any], Any] | None = None,
        jit_compile: bool = False,
        metrics: Mapping[str, Callable[[], Any]] | None = None,
        **buffer_options: Any,
    ) -> Parts:
        """Gives `agent` the buffer and the schedule of updates that the settings ask for.

        Args:
          agent: Any off-policy `TFAgent`.
          context: As `build` got it.
          num_steps: The rows of a window, so batches are `[batch_size, num_steps]`. By default the
            agent's `train_sequence_length`; where that is `None`, whole padded episodes.
          prepare: Maps a sampled batch to what the agent trains on.
          jit_compile: Whether to compile the loop with XLA, as `FusedLoop` does.
          metrics: Further functions that give a number to log.
          **buffer_options: For `SequenceReplayBuffer`, such as `stride`.

        Returns:
          What `build` must return.

        Raises:
          ValueError: If the buffer cannot hold a window, or memory cannot hold a batch.
        """
        from tfa_ext.shapes import _stock_agents

        num_steps = num_steps or agent.train_sequence_length
        rows = num_steps or 2
        if rows * self.num_envs > self.buffer_size:
            raise ValueError(
                f"buffer_size={self.buffer_size} cannot hold a window of {rows} rows for each of "
                f"num_envs={self.num_envs} environments. Raise it."
            )
        _limits.check_batch(self, agent.collect_data_spec, self.batch_size * rows, "batch_size")
        if buffer_options.get("episode_ends") != "skip":
            _stock_agents.adapt_to_windows(agent, jit_compile)
        buffer = None
        if not context.has_actors:
            make = self._windows if num_steps else self._episodes
            buffer = make(agent, context, **buffer_options)
        options = LoopOptions(
            self.batch_size,
            num_steps,
            self.updates_per_step,
            self.updates_at_once,
            self.warmup_steps,
            prepare,
            # XLA cannot call a reward function.
            jit_compile and not self.her,
        )
        metrics = {**self._metrics(context, buffer), **(metrics or {})}

        def new_buffer(num_envs: int, length: int) -> Any:
            sizes = {"num_envs": num_envs, "buffer_size": num_envs * length}
            plain = dataclasses.replace(self, priority_exponent=0.0, **sizes)  # type: ignore[arg-type]
            make = plain._windows if num_steps else plain._episodes
            return make(agent, context, **buffer_options)

        return Parts(
            agent,
            buffer,
            options,
            metrics=metrics,
            stride=buffer_options.get("stride", 1),
            episode_ends=buffer_options.get("episode_ends", "pad"),
            longest_sample=buffer_options.get("longest_sample"),
            new_buffer=new_buffer,
        )

    def _windows(self, agent: Any, context: Context, **options: Any) -> Any:
        from tfa_ext import replay_buffers
        from tfa_ext.replay_buffers._sequence.hindsight import PrioritizedHindsightReplayBuffer

        kind: Any = replay_buffers.SequenceReplayBuffer
        if self.priority_exponent:
            kind = replay_buffers.PrioritizedSequenceReplayBuffer
            options.update(
                priority_exponent=self.priority_exponent,
                importance_exponent=self.importance_exponent,
            )
        if self.her:
            compute_reward = context.env.compute_reward
            if compute_reward is None:
                raise ValueError(
                    f"her needs the environment's compute_reward, which {self.env} lacks. Use a "
                    "gym or gymnasium goal environment, such as those of the robotics extra."
                )
            kind = replay_buffers.HindsightReplayBuffer
            kind = PrioritizedHindsightReplayBuffer if self.priority_exponent else kind
            options.update(
                compute_reward=_without_info(compute_reward, context.env),
                compute_terminated=_without_info(context.env.compute_terminated, context.env),
                strategy=self.her_strategy,
                goals_per_real=self.her_goals,
            )
        return self._ring(kind, agent, context, **options)

    def _episodes(self, agent: Any, context: Context, **options: Any) -> Any:
        from tfa_ext import replay_buffers

        if self.her or self.priority_exponent:
            raise ValueError(
                "her and priority_exponent work on windows: set sequence_length above 0."
            )
        with _limits.sized_by(self, "buffer_size"):
            # An episode has at least two rows, so max_frames is what evicts.
            return replay_buffers.EpisodicReplayBuffer(
                agent.collect_data_spec,
                capacity=self.buffer_size // 2 + self.num_envs,
                max_frames=self.buffer_size,
                thread_safe=False,
                seed=context.new_seed(),
                **{"device": self._checked_device(), **options},
            )


def _frame_stacks(spec: Any, env: Any) -> dict[str, int]:
    """The observation's one field of images, if the environment says that it is a stack."""
    import tensorflow as tf

    from tfa_ext._tf import _graph

    depth = env.frame_stack
    fields = zip(_graph.field_names(spec), tf.nest.flatten(spec))
    stacks = [
        name
        for name, field in fields
        if name.startswith("observation") and field.shape.rank > 2 and field.dtype != tf.bool
        if field.shape[0] % depth == 0
    ]
    return {stacks[0]: depth} if depth > 1 and len(stacks) == 1 else {}
