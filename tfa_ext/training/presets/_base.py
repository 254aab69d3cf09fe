"""The settings of every run, and the base of every preset."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from tfa_ext._system._paths import absolute
from tfa_ext._system._setting import (
    EVALUATION,
    FIRST,
    LEARNING,
    NETWORK,
    RUNNING,
    SHOWN,
    TASK,
    Code,
    Settings,
    setting,
)
from tfa_ext.training.presets._parts import Context, Parts

_SELF_PLAY = "self_play above 0", lambda preset: preset.self_play


@dataclasses.dataclass(frozen=True)
class Preset(Settings):
    """The settings of every run, and the base of every preset.

    Most presets start from `Replay`, `Rollouts` or a built-in one.
    """

    env: str = setting("Alternation-v0", "an environment id, or module:function", topic=FIRST)
    seed: int = setting(0, "the seed of all random numbers", low=0, topic=FIRST)
    num_envs: int = setting(1, "the number of parallel environments", low=1, topic=TASK)
    actors: int = setting(
        0,
        "worker processes for slow environments; by default num_envs is raised to match",
        low=0,
        needs=("no self_play", lambda preset: not preset.self_play),
        may_change=True,
        topic=RUNNING,
    )
    max_episode_steps: int = setting(
        0,
        "the time limit, in steps; 0 keeps the environment's own",
        low=0,
        high=2**31 - 1,
        topic=TASK,
    )
    attempts: int = setting(
        1,
        "for meta-learning, episodes of one task to join without resetting the memory",
        low=1,
        topic=TASK,
    )
    env_options: dict[str, Any] = setting({}, "the environment's arguments, as JSON", topic=TASK)
    normalize_observations: bool = setting(
        False, "normalise observations by their running mean and standard deviation", topic=TASK
    )
    previous_action_reward: bool = setting(
        False, "add the previous action and reward to the observation", topic=TASK
    )
    encoder: Code = setting(
        "",
        "your own networks.Encoder, as module:Class",
        convert=lambda code: code or "",
        topic=NETWORK,
    )
    embed: bool = setting(
        True,
        "embed categorical integers, and detect the channel axis of images",
        needs=("no encoder of your own", lambda preset: not preset.encoder),
        topic=NETWORK,
    )
    action_mask: str = setting(
        "auto",
        "where the legal actions are: auto reads a field or info entry called action_mask, "
        "mask reads one called mask, and none turns masking off",
        choices=("auto", "mask", "none"),
        topic=TASK,
    )
    most_joint_actions: int = setting(
        256,
        "a multi-discrete action with more combinations than this gets a head for each integer",
        low=1,
        high=2**24,
        topic=TASK,
    )
    init_from: str = setting(
        "", "the folder of a run whose weights to start from", convert=absolute, topic=RUNNING
    )
    self_play: float = setting(
        0.0,
        "the fraction of a two-player task's games in which a past policy is the opponent",
        low=0,
        high=1,
        topic=SHOWN,
    )
    self_play_pool: int = setting(
        10, "past policies to keep", low=1, high=1000, needs=_SELF_PLAY, topic=SHOWN
    )
    self_play_interval: int = setting(
        20_000, "steps between snapshots of the policy", low=1, needs=_SELF_PLAY, topic=SHOWN
    )
    eval_interval: int = setting(
        5000, "steps between evaluations", low=1, may_change=True, topic=EVALUATION
    )
    eval_episodes: int = setting(
        10, "episodes in each evaluation", low=1, high=10**6, may_change=True, topic=EVALUATION
    )
    eval_seed: int | None = setting(
        None,
        "episode i of every evaluation gets this seed + i; by default each plays new episodes",
        low=0,
        high=2**30,
        may_change=True,
        topic=EVALUATION,
    )
    eval_env_options: dict[str, Any] = setting(
        {},
        "the environment's arguments, or max_episode_steps, to override in evaluation, as JSON",
        may_change=True,
        topic=EVALUATION,
    )
    eval_max_steps: int = setting(
        27_000,
        "the step limit of an evaluation episode; by default 1,000 until a training episode ends",
        low=1,
        high=2**31 - 1,
        may_change=True,
        topic=EVALUATION,
    )
    checkpoint_seconds: float = setting(
        60.0, "the minimum time between checkpoints", low=0, may_change=True, topic=RUNNING
    )
    gamma: float = setting(0.99, "the discount factor", low=0, high=1, topic=LEARNING)
    learning_rate: float = setting(
        1e-3, "the optimiser's initial learning rate", above=0, may_change=True, topic=LEARNING
    )

    with_memory: ClassVar[Mapping[str, Any]] = {}
    """For a preset with the setting `memory`, the defaults that hold while that is on."""
    agent_normalizes: ClassVar[bool] = False
    """Whether the agent obeys `normalize_observations` by itself, if it is one of ours."""
    inner_names: ClassVar[Mapping[str, str]] = {}
    """The setting behind each argument of a buffer, for the buffer's errors to name."""

    def build(self, context: Context) -> Parts:
        """Builds the agent and its buffer. Each process of a run calls this once.

        Args:
          context: The task's specs, and what the run shares with its agent.

        Returns:
          The agent, and how the loop feeds it.

        Raises:
          ValueError: If the settings do not fit the task, or each other.
        """
        raise NotImplementedError(f"{type(self).__name__} must define build(context).")

    def make_agent(self, kind: type, **arguments: Any) -> Any:
        """Constructs a built-in preset's agent. Override it to swap the class or an argument.

        Args:
          kind: The agent's class.
          **arguments: All of its arguments, networks and optimisers included.

        Returns:
          The agent.
        """
        return kind(**arguments)


@dataclasses.dataclass(frozen=True)
class Compiled(Preset):
    """A preset whose loop XLA may compile."""

    xla: bool | None = setting(
        None,
        "compile with XLA; on by default",
        may_change=True,
        topic=RUNNING,
    )

    def with_xla(self, pays: bool) -> "Compiled":
        """Decides whether the loop compiles, once the task is known.

        Args:
          pays: Whether it should by default.

        Returns:
          The preset, with `True` or `False` for `xla`. Where another setting keeps the loop from
          compiling, `None` stays, and the buffer's draws and the memory's sweeps still compile.

        Raises:
          ValueError: If `xla` is asked for, and another setting rules it out.
        """
        obstacle = self._xla_obstacle()
        if self.xla and obstacle:
            raise ValueError(f"xla has no effect with {obstacle}. Leave one of them out.")
        return self if obstacle else self._or_else(xla=pays)

    def _xla_obstacle(self) -> str | None:
        return None
