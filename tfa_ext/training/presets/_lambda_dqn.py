"""Q-learning on λ-returns: from a cache over a replay buffer, or from fresh rollouts."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from tfa_ext._system import _defaults, _memory
from tfa_ext._system._lambda_configs import LambdaConfig, PqnConfig
from tfa_ext._system._setting import LEARNING, NETWORK, REPLAY, Code, Sizes, setting
from tfa_ext.training.presets import _limits
from tfa_ext.training.presets._base import Compiled
from tfa_ext.training.presets._off_policy import OffPolicy
from tfa_ext.training.presets._on_policy import Rollouts
from tfa_ext.training.presets._parts import Context, LoopOptions, Parts
from tfa_ext.training.presets._q_learning import (
    WITH_MEMORY,
    QLearning,
    layer_norm_setting,
    memory_setting,
)

_OWN, _CACHE = _defaults.LambdaDqn, _defaults.Cache
_MEDIAN = "priorities=median", lambda preset: preset.priorities == "median"
# A step's place, return, error and weight, in the cache and again while it is refreshed.
_BYTES_A_CACHED_STEP = 64
_MEMORY = {
    "previous_action_reward": True,
    "rnn_sizes": (192,),
    "cell": "hybrid",
    "lambda_": "0.3",
    "learning_rate": 2e-3,
    "normalize_rewards": True,
}
# No gradient crosses the ends of an entry or a rollout, so they are long.
_CACHE_WITH_MEMORY = {
    **_MEMORY,
    "num_envs": 16,
    "block_size": 128,
    "entry_length": 128,
    "batch_size": 4,
    "cache_size": 8192,
    "refresh_period": 1024,
}
_PQN_WITH_MEMORY = {**_MEMORY, "num_envs": 16, "rollout_length": 128, "num_minibatches": 4}


@dataclasses.dataclass(frozen=True)
class _LambdaReturns(LambdaConfig, QLearning, Compiled):
    normalize_observations: bool = True
    learning_rate: float = _OWN.learning_rate
    learning_rate_half_life: int | None = None
    epsilon_steps: int | None = None
    rnn_sizes: Sizes = setting(
        (), "sizes of the recurrent layers; empty gives no memory", low=1, topic=NETWORK
    )
    cell: Code = setting(
        "lstm", "the recurrent cell, by name or as module:Class", needs=WITH_MEMORY, topic=NETWORK
    )
    layer_norm: bool = layer_norm_setting(_OWN.layer_norm)

    agent_normalizes: ClassVar[bool] = True
    _half_life_updates: ClassVar[int] = _OWN.half_life

    def _agent(self, kind: Any, context: Context, **arguments: Any) -> Any:
        layers = {"cell": self.cell, "layer_norm": self.layer_norm}
        return self.make_agent(
            kind,
            time_step_spec=context.time_step_spec,
            action_spec=context.action_spec,
            q_network=self._q_network(context, self.rnn_sizes, **layers),
            optimizer=self.optimizer(context, gradient_norm=None),
            observation_and_action_constraint_splitter=context.splitter,
            epsilon_greedy=self._epsilon(context),
            normalize_observations=self.normalize_observations,
            train_step_counter=context.updates,
            diagnostics=context.diagnostics,
            **self._arguments(kind._CONFIG),
            **arguments,
        )


@dataclasses.dataclass(frozen=True)
class LambdaDqn(_LambdaReturns, OffPolicy):
    """`--agent=lambda_dqn`: Q-learning on λ-returns that a cache refreshes."""

    num_envs: int = 4
    batch_size: int = _CACHE.batch_size
    cache_size: int = setting(
        _CACHE.cache_size, "steps whose returns a refresh computes", low=1, topic=REPLAY
    )
    block_size: int = setting(
        _CACHE.block_size, "consecutive steps in a block of the cache", low=1, topic=REPLAY
    )
    entry_length: int | None = setting(
        None,
        "steps in an entry of the cache; by default 1, and 10 with rnn_sizes",
        low=1,
        topic=REPLAY,
    )
    refresh_period: int = setting(
        _CACHE.refresh_period, "steps or episodes between refreshes", low=1, topic=REPLAY
    )
    refresh_unit: Literal["steps", "episodes"] = setting(
        "steps", "the unit of refresh_period", topic=REPLAY
    )
    updates_per_refresh: int = setting(
        0,
        "updates after each refresh; 0 makes as many as sample cache_size steps",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    priorities: Literal["uniform", "median", "proportional"] = setting(
        "uniform", "how the cache's entries are sampled", topic=REPLAY
    )
    priority_strength: float = setting(
        _CACHE.priority_strength,
        "how far the median rule favours large errors",
        low=0,
        needs=_MEDIAN,
        topic=REPLAY,
    )
    priority_steps: int = setting(
        0,
        "steps over which priority_strength decays to 0; 0 keeps it constant",
        low=0,
        needs=_MEDIAN,
        topic=REPLAY,
    )
    memory: bool = memory_setting(_CACHE_WITH_MEMORY)

    with_memory: ClassVar = _CACHE_WITH_MEMORY
    inner_names: ClassVar[Mapping[str, str]] = {
        **OffPolicy.inner_names,
        "num_steps": "entry_length",
    }

    def resolved(self) -> "LambdaDqn":
        length = math.gcd(_CACHE.entry_length(bool(self.rnn_sizes)), self.block_size)
        fits = length * self.batch_size <= self.cache_size
        return super().resolved()._or_else(entry_length=length if fits else 1)

    def build(self, context: Context) -> Parts:
        from tfa_ext import agents, replay_buffers

        assert self.entry_length
        _memory.check_fits(self.cache_size * _BYTES_A_CACHED_STEP, "The cache", "cache_size")
        agent = self._agent(agents.LambdaDqnAgent, context, **self._cloning(context))
        rows = self.batch_size * self.entry_length
        _limits.check_batch(self, agent.collect_data_spec, rows, "batch_size or entry_length")

        def new_buffer(num_envs: int, length: int) -> Any:
            sized = dataclasses.replace(self, num_envs=num_envs, buffer_size=num_envs * length)
            return sized._ring(replay_buffers.SequenceReplayBuffer, agent, context)

        buffer = self._ring(replay_buffers.SequenceReplayBuffer, agent, context)
        return Parts(
            agent,
            buffer,
            LoopOptions(
                self.batch_size,
                self.entry_length,
                warmup_steps=self.warmup_steps,
                jit_compile=bool(self.xla),
            ),
            self._cache(buffer, agent, context, self.refresh_period),
            metrics={**self._metrics(context, buffer), "epsilon": self._epsilon(context)},
            new_buffer=new_buffer,
            new_cache=lambda other: self._cache(other, agent, context, refresh_period=1),
        )

    def _cache(self, buffer: Any, agent: Any, context: Context, refresh_period: int) -> Any:
        from tfa_ext import replay_buffers

        with _limits.sized_by(self, "cache_size"):
            return replay_buffers.LambdaReturnCache(
                buffer,
                agent,
                cache_size=self.cache_size,
                block_size=self.block_size,
                batch_size=self.batch_size,
                num_steps=self.entry_length or 1,
                refresh_period=refresh_period,
                refresh_unit=self.refresh_unit,
                updates_per_refresh=self.updates_per_refresh or None,
                priorities=self.priorities,
                priority_strength=self.priority_strength,
                priority_steps=self.priority_steps,
                seed=context.new_seed(),
            )


@dataclasses.dataclass(frozen=True)
class Pqn(PqnConfig, _LambdaReturns, Rollouts):
    """`--agent=pqn`: `agents.PqnAgent`, Q(λ) on fresh rollouts, with no replay."""

    num_envs: int = 32
    rollout_length: int = 32
    eval_interval: int = 50_000
    normalize_observations: bool = True
    memory: bool = memory_setting(_PQN_WITH_MEMORY)

    with_memory: ClassVar = _PQN_WITH_MEMORY
    _epsilon_updates: ClassVar[int] = _defaults.Pqn.epsilon_updates

    def build(self, context: Context) -> Parts:
        from tfa_ext import agents

        agent = self._agent(agents.PqnAgent, context, seed=context.new_seed())
        metrics = {"learning_rate": self._learning_rate(context), "epsilon": self._epsilon(context)}
        parts = self.rollouts(agent, context, jit_compile=bool(self.xla))
        return dataclasses.replace(parts, metrics=metrics)
