"""The on-policy agents. Their own constructors share these defaults."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from tfa_ext._system import _defaults as defaults
from tfa_ext._system._setting import (
    EXPLORATION,
    LEARNING,
    NETWORK,
    REPLAY,
    Code,
    Sizes,
    setting,
    settings_of,
)
from tfa_ext.training.presets import _limits
from tfa_ext.training.presets._base import Compiled, Preset
from tfa_ext.training.presets._parts import Context, LoopOptions, Parts, mask_argument
from tfa_ext.training.presets._q_learning import WITH_MEMORY, memory_setting

_SHARED, _NATURAL = defaults.OnPolicy, defaults.NaturalGradient
# No gradient crosses a rollout's ends, so it is long. Sums of many later rewards would drown the
# one that a recalled step earns, so advantages look only a few steps ahead.
_PPO_WITH_MEMORY = {
    "previous_action_reward": True,
    "rnn_sizes": (192,),
    "cell": "hybrid",
    "hidden_sizes": (64,),
    "num_envs": 16,
    "rollout_length": 256,
    "num_epochs": 2,
    "minibatch_size": 512,
    "gae_lambda": 0.6,
    "learning_rate": 2e-3,
    "entropy_regularization": 0.01,
    "normalize_advantages": True,
}


@dataclasses.dataclass(frozen=True)
class Rollouts(Preset):
    """The base of presets whose agent learns from what it has just collected.

    A subclass's `build` makes any on-policy `TFAgent`, and returns `self.rollouts(agent, context)`.
    """

    num_envs: int = 16
    eval_interval: int = 50_000
    rollout_length: int = setting(
        64, "steps of each environment between updates", low=1, topic=REPLAY
    )

    inner_names: ClassVar[Mapping[str, str]] = {"max_length": "rollout_length"}

    def rollouts(self, agent: Any, context: Context, *, jit_compile: bool = False) -> Parts:
        """Has `agent` train on each rollout, as `[num_envs, rollout_length + 1]` rows.

        The last row only gives the observation to bootstrap from.

        Args:
          agent: Any on-policy `TFAgent`.
          context: As `build` got it.
          jit_compile: Whether to compile the loop with XLA, as `FusedLoop` does.

        Returns:
          What `build` must return.

        Raises:
          ValueError: If memory cannot hold a rollout.
        """
        from tfa_ext.replay_buffers import SequenceReplayBuffer

        spec, shape = agent.collect_data_spec, (self.num_envs, self.rollout_length)
        _limits.check_batch(self, spec, shape[0] * shape[1], "rollout_length or num_envs")
        with _limits.sized_by(self, "rollout_length or num_envs"):
            # A rollout is small, and beside the networks it compiles with them.
            buffer = SequenceReplayBuffer(
                spec,
                *shape,
                device=context.steps.device,
                thread_safe=False,
                seed=context.new_seed(),
            )
        return Parts(agent, buffer, LoopOptions(on_policy=True, jit_compile=jit_compile))


@dataclasses.dataclass(frozen=True)
class _ActorCritic(Rollouts, Compiled):
    most_joint_actions: int = 1
    normalize_observations: bool = True
    gamma: float = _SHARED.gamma
    learning_rate: float = _SHARED.learning_rate
    learning_rate_steps: int = setting(
        _SHARED.learning_rate_steps,
        "steps over which it falls towards 0; 0 keeps it constant",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    hidden_sizes: Sizes = setting(
        _SHARED.hidden_sizes, "dense layers (after the memory, if any)", low=1, topic=NETWORK
    )
    rnn_sizes: Sizes = setting((), "recurrent layers; empty gives no memory", low=1, topic=NETWORK)
    cell: Code = setting(
        _SHARED.cell, "their kind, by name or as module:Class", needs=WITH_MEMORY, topic=NETWORK
    )
    gae_lambda: float = setting(
        _SHARED.gae_lambda, "the lambda of advantages", low=0, high=1, topic=LEARNING
    )
    entropy_regularization: float = setting(
        _SHARED.entropy_regularization,
        "the weight of the entropy bonus",
        low=0,
        may_change=True,
        topic=EXPLORATION,
    )
    value_loss_weight: float = setting(
        _SHARED.value_loss_weight, "the weight of the critic's error", low=0, topic=LEARNING
    )
    critic_l2: float = setting(
        _SHARED.critic_l2, "the weight of the critic's squared kernels", low=0, topic=LEARNING
    )
    normalize_returns: bool = setting(
        _SHARED.normalize_returns,
        "scale the critic's targets by their running deviation",
        topic=LEARNING,
    )
    normalize_advantages: bool = setting(
        _SHARED.normalize_advantages, "give each batch mean 0 and deviation 1", topic=LEARNING
    )
    gradient_clipping: float = setting(
        0.0, "the highest norm of a gradient; 0 for none", low=0, topic=LEARNING
    )

    agent_normalizes: ClassVar[bool] = True

    def _parts(self, kind: type, built_in: type, context: Context) -> Parts:
        """The settings of `built_in` are the agent's arguments, but not those of a subclass."""
        names = settings_of(built_in).keys() - settings_of(Rollouts).keys() - {"memory"}
        names |= {"gamma", "learning_rate", "normalize_observations"}
        arguments = {name: getattr(self, name) for name in names}
        arguments["rnn_size"] = arguments.pop("rnn_sizes")
        arguments["jit_compile"] = arguments.pop("xla")
        arguments["gradient_clipping"] = self.gradient_clipping or None
        agent = self.make_agent(
            kind,
            time_step_spec=context.time_step_spec,
            action_spec=context.action_spec,
            encoder=context.encoder,
            diagnostics=context.diagnostics,
            **mask_argument(context),
            seed=context.new_seed(),
            **arguments,
        )
        # The learning rate falls with this count.
        schedules = [agent.schedule_counter]
        parts = self.rollouts(agent, context, jit_compile=bool(self.xla))
        return dataclasses.replace(parts, schedules=schedules)


@dataclasses.dataclass(frozen=True)
class Reinforce(_ActorCritic):
    """`--agent=reinforce`: `agents.ReinforceAgent`."""

    num_envs: int = 64
    rollout_length: int = 32
    gae_lambda: float = defaults.Reinforce.gae_lambda

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import ReinforceAgent

        return self._parts(ReinforceAgent, Reinforce, context)


@dataclasses.dataclass(frozen=True)
class A2c(_ActorCritic):
    """`--agent=a2c`: `agents.A2cAgent`."""

    learning_rate: float = defaults.A2c.learning_rate
    learning_rate_steps: int = defaults.A2c.learning_rate_steps
    value_loss_weight: float = defaults.A2c.value_loss_weight
    gradient_clipping: float = defaults.A2c.gradient_clipping

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import A2cAgent

        return self._parts(A2cAgent, A2c, context)


@dataclasses.dataclass(frozen=True)
class Ppo(_ActorCritic):
    """`--agent=ppo`: `agents.PpoAgent`."""

    num_envs: int = 64
    rollout_length: int = 32
    learning_rate: float = defaults.Ppo.learning_rate
    value_loss_weight: float = defaults.Ppo.value_loss_weight
    normalize_advantages: bool = defaults.Ppo.normalize_advantages
    gradient_clipping: float = defaults.Ppo.gradient_clipping
    num_epochs: int = setting(
        defaults.Ppo.num_epochs, "passes over a rollout", low=1, may_change=True, topic=LEARNING
    )
    minibatch_size: int = setting(
        defaults.Ppo.minibatch_size, "transitions in a gradient step", low=1, topic=LEARNING
    )
    importance_ratio_clipping: float = setting(
        defaults.Ppo.importance_ratio_clipping,
        "how far from 1 a ratio may go and gain",
        low=0,
        topic=LEARNING,
    )
    recompute_advantages: bool = setting(
        defaults.Ppo.recompute_advantages, "in each pass, and not once", topic=LEARNING
    )
    memory: bool = memory_setting(_PPO_WITH_MEMORY)

    with_memory: ClassVar = _PPO_WITH_MEMORY

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import PpoAgent

        spec = context.time_step_spec
        _limits.check_batch(self, spec, self.minibatch_size, "minibatch_size")
        return self._parts(PpoAgent, Ppo, context)


@dataclasses.dataclass(frozen=True)
class _NaturalGradient(_ActorCritic):
    damping: float = setting(
        _NATURAL.damping, "is added to the Fisher matrix's diagonal", low=0, topic=LEARNING
    )
    cg_iterations: int = setting(
        _NATURAL.cg_iterations, "conjugate-gradient steps", low=1, topic=LEARNING
    )
    fisher_ratio: float = setting(
        _NATURAL.fisher_ratio,
        "the share of a rollout that Fisher products use",
        above=0,
        high=1,
        topic=LEARNING,
    )
    critic_iterations: int = setting(
        _NATURAL.critic_iterations,
        "the critic's steps in an update",
        low=1,
        may_change=True,
        topic=LEARNING,
    )
    value_memory: int = setting(
        _NATURAL.value_memory, "rollouts that the critic is fitted on", low=1, topic=REPLAY
    )
    shuffle_value_memory: bool = setting(
        _NATURAL.shuffle_value_memory,
        "mix them, and not take them in turn",
        needs=("value_memory above 1", lambda preset: preset.value_memory > 1),
        topic=REPLAY,
    )
    saturation: float = setting(
        _NATURAL.saturation,
        "explore more once failures have stopped, if rewards vary by less than this share",
        low=0,
        high=1,
        may_change=True,
        topic=EXPLORATION,
    )

    def _parts(self, kind: type, built_in: type, context: Context) -> Parts:
        rows = self.value_memory * self.rollout_length * self.num_envs
        advice = "value_memory, rollout_length or num_envs"
        _limits.check_batch(self, context.time_step_spec, rows, advice)
        return super()._parts(kind, built_in, context)


@dataclasses.dataclass(frozen=True)
class Npg(_NaturalGradient):
    """`--agent=npg`: `agents.NpgAgent`."""

    step_size: float = setting(
        defaults.Npg.step_size,
        "multiplies the natural gradient",
        low=0,
        may_change=True,
        topic=LEARNING,
    )

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import NpgAgent

        return self._parts(NpgAgent, Npg, context)


@dataclasses.dataclass(frozen=True)
class Trpo(_NaturalGradient):
    """`--agent=trpo`: `agents.TrpoAgent`."""

    max_kl: float = setting(
        defaults.Trpo.max_kl,
        "the highest mean divergence of an update",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    max_backtracks: int = setting(
        defaults.Trpo.max_backtracks, "steps that the line search tries", low=1, topic=LEARNING
    )
    backtrack_ratio: float = setting(
        defaults.Trpo.backtrack_ratio,
        "each try's length over the one before",
        low=0,
        high=1,
        topic=LEARNING,
    )

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import TrpoAgent

        return self._parts(TrpoAgent, Trpo, context)
