"""TF-Agents' own DDPG, TD3 and SAC, for float actions."""

import dataclasses
import functools
import math
from typing import Any

from tfa_ext._system._setting import EXPLORATION, LEARNING, NETWORK, Sizes, setting
from tfa_ext.training.presets._off_policy import Replay
from tfa_ext.training.presets._parts import Context, Parts


@dataclasses.dataclass(frozen=True)
class _Control(Replay):
    """Actions are uniformly random during `warmup_steps`."""

    eval_interval: int = 10_000
    buffer_size: int = 1_000_000
    batch_size: int = 256
    warmup_steps: int = 25_000
    hidden_sizes: Sizes = (256, 256)
    updates_per_step: float = 1.0
    target_tau: float = 0.005
    n_step: int = setting(1, "the n of n-step returns", low=1, topic=LEARNING)
    layer_norm: bool = setting(False, "use layer norm in the critics", topic=NETWORK)

    def _agent_arguments(self, context: Context) -> dict[str, Any]:
        from tfa_ext._tf import _actions
        from tfa_ext.networks._control import Critic

        if _actions.for_actor(context.action_spec).dtype.is_integer:
            raise ValueError(
                f"ddpg, td3 and sac need float actions, but {self.env} has integer ones. Use dqn, "
                "ppo or recurrent_sac."
            )
        return {
            "time_step_spec": context.time_step_spec,
            "action_spec": context.action_spec,
            "critic_network": self._network(Critic, context, layer_norm=self.layer_norm),
            "actor_optimizer": self.optimizer(context, gradient_norm=None),
            "critic_optimizer": self.optimizer(context, gradient_norm=None),
            "target_update_tau": self.target_tau,
            "gamma": self.gamma,
            "reward_scale_factor": self.reward_scale,
            "train_step_counter": context.updates,
            "diagnostics": context.diagnostics,
            **self._cloning(context),
        }

    def _network(self, kind: type, context: Context, **options: Any) -> Any:
        specs = context.time_step_spec.observation, context.action_spec
        return kind(*specs, self.hidden_sizes, encoder=context.encoder, **options)

    def _parts(self, agent: Any, context: Context, policy: Any, noise: float) -> Parts:
        from tfa_ext import returns
        from tfa_ext.policies._noise import NoisyPolicy

        fold = functools.partial(returns.n_step_transitions, gamma=self.gamma)
        parts = self.replay(
            agent, context, num_steps=self.n_step + 1, prepare=fold if self.n_step > 1 else None
        )
        explore = NoisyPolicy(agent.policy, noise, lambda: context.steps < self.warmup_steps)
        return dataclasses.replace(parts, policy=policy, collect_policy=explore)


@dataclasses.dataclass(frozen=True)
class Ddpg(_Control):
    """`--agent=ddpg`: stock DDPG. Actions are uniformly random during `warmup_steps`."""

    exploration_noise: float = setting(
        0.1,
        "the standard deviation of action noise, as a fraction of half the action's range",
        low=0,
        may_change=True,
        topic=EXPLORATION,
    )

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents import _stock

        return self._with_actor(_stock.Ddpg, context, **self._agent_arguments(context))

    def _with_actor(self, kind: type, context: Context, **arguments: Any) -> Parts:
        from tfa_ext.networks._control import DeterministicActor

        actor = self._network(DeterministicActor, context)
        agent = self.make_agent(kind, actor_network=actor, **arguments)
        return self._parts(agent, context, agent.policy, self.exploration_noise)


@dataclasses.dataclass(frozen=True)
class Td3(Ddpg):
    """`--agent=td3`: stock TD3. Actions are uniformly random during `warmup_steps`."""

    normalize_observations: bool = True
    learning_rate: float = 3e-4
    warmup_steps: int = 10_000
    # Targets move in every second update, so this is the pace that DDPG's and SAC's have.
    target_tau: float = 0.01
    layer_norm: bool = True
    target_noise: float = setting(
        0.2,
        "the standard deviation of the noise on target actions, in the same unit",
        low=0,
        topic=LEARNING,
    )
    target_noise_clip: float = setting(
        0.5, "the noise on target actions is clipped at this", low=0, topic=LEARNING
    )
    actor_update_period: int = setting(
        2, "critic updates per actor and target update", low=1, topic=LEARNING
    )

    def build(self, context: Context) -> Parts:
        from tfa_ext._tf import _actions
        from tfa_ext.agents import _stock

        arguments = self._agent_arguments(context)
        _, half_range = _actions.centre_and_half_range(context.action_spec)
        return self._with_actor(
            _stock.Td3,
            context,
            actor_update_period=self.actor_update_period,
            target_update_period=self.actor_update_period,
            target_policy_noise=self.target_noise * half_range,
            target_policy_noise_clip=self.target_noise_clip * half_range,
            **arguments,
        )


@dataclasses.dataclass(frozen=True)
class Sac(_Control):
    """`--agent=sac`: stock SAC. Actions are uniformly random during `warmup_steps`."""

    warmup_steps: int = 10_000
    initial_alpha: float = setting(
        0.2, "the initial entropy temperature", above=0, topic=EXPLORATION
    )
    tune_alpha: bool = setting(
        False,
        "learn the temperature, for a target entropy of -1 per action dimension",
        topic=EXPLORATION,
    )

    def build(self, context: Context) -> Parts:
        import numpy as np
        import tensorflow as tf
        from tf_agents.policies import GreedyPolicy

        from tfa_ext import networks
        from tfa_ext._tf import _actions
        from tfa_ext.agents import _stock

        arguments = self._agent_arguments(context)
        actor = networks.RecurrentActorNetwork(
            context.time_step_spec.observation,
            context.action_spec,
            input_fc_layer_params=(),
            rnn_size=(),
            output_fc_layer_params=self.hidden_sizes,
            encoder=context.encoder,
        )
        _, half_range = _actions.centre_and_half_range(context.action_spec)
        fixed = tf.keras.optimizers.legacy.SGD(0.0, gradient_aggregator=list)
        agent = self.make_agent(
            _stock.Sac if self.tune_alpha else _stock.FixedTemperatureSac,
            actor_network=actor,
            alpha_optimizer=self.optimizer(context, None) if self.tune_alpha else fixed,
            initial_log_alpha=math.log(self.initial_alpha),
            target_entropy=float(np.sum(np.log(half_range) - 1)),
            **arguments,
        )
        return self._parts(agent, context, GreedyPolicy(agent.policy), 0.0)
