"""The on-policy agents. Each preset adds what a run needs to its agent's config."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from tfa_ext._system import _on_policy_configs as configs
from tfa_ext._system._setting import REPLAY, setting
from tfa_ext.training.presets import _limits
from tfa_ext.training.presets._base import Compiled, Preset
from tfa_ext.training.presets._parts import Context, LoopOptions, Parts, mask_argument
from tfa_ext.training.presets._q_learning import memory_setting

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
class _ActorCritic(configs.OnPolicyConfig, Rollouts, Compiled):
    most_joint_actions: int = 1
    normalize_observations: bool = True

    agent_normalizes: ClassVar[bool] = True

    def _parts(self, kind: Any, context: Context) -> Parts:
        agent = self.make_agent(
            kind,
            time_step_spec=context.time_step_spec,
            action_spec=context.action_spec,
            encoder=context.encoder,
            normalize_observations=self.normalize_observations,
            jit_compile=self.xla,
            diagnostics=context.diagnostics,
            seed=context.new_seed(),
            **mask_argument(context),
            **self._arguments(kind._CONFIG),
        )
        parts = self.rollouts(agent, context, jit_compile=bool(self.xla))
        # The learning rate falls with this count.
        return dataclasses.replace(parts, schedules=[agent.schedule_counter])


@dataclasses.dataclass(frozen=True)
class Reinforce(configs.ReinforceConfig, _ActorCritic):
    """`--agent=reinforce`: `agents.ReinforceAgent`."""

    num_envs: int = 64
    rollout_length: int = 32

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import ReinforceAgent

        return self._parts(ReinforceAgent, context)


@dataclasses.dataclass(frozen=True)
class A2c(configs.A2cConfig, _ActorCritic):
    """`--agent=a2c`: `agents.A2cAgent`."""

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import A2cAgent

        return self._parts(A2cAgent, context)


@dataclasses.dataclass(frozen=True)
class Ppo(configs.PpoConfig, _ActorCritic):
    """`--agent=ppo`: `agents.PpoAgent`."""

    num_envs: int = 64
    rollout_length: int = 32
    memory: bool = memory_setting(_PPO_WITH_MEMORY)

    with_memory: ClassVar = _PPO_WITH_MEMORY

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import PpoAgent

        _limits.check_batch(self, context.time_step_spec, self.minibatch_size, "minibatch_size")
        return self._parts(PpoAgent, context)


@dataclasses.dataclass(frozen=True)
class _NaturalGradient(configs.NaturalGradientConfig, _ActorCritic):
    def _parts(self, kind: Any, context: Context) -> Parts:
        rows = self.value_memory * self.rollout_length * self.num_envs
        advice = "value_memory, rollout_length or num_envs"
        _limits.check_batch(self, context.time_step_spec, rows, advice)
        return super()._parts(kind, context)


@dataclasses.dataclass(frozen=True)
class Npg(configs.NpgConfig, _NaturalGradient):
    """`--agent=npg`: `agents.NpgAgent`."""

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import NpgAgent

        return self._parts(NpgAgent, context)


@dataclasses.dataclass(frozen=True)
class Trpo(configs.TrpoConfig, _NaturalGradient):
    """`--agent=trpo`: `agents.TrpoAgent`."""

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import TrpoAgent

        return self._parts(TrpoAgent, context)
