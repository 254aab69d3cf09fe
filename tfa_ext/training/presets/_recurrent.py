"""The recurrent DQN and SAC agents."""

import dataclasses
import math
from typing import Any

from tfa_ext.training.presets._base import Context, Parts
from tfa_ext.training.presets._off_policy import Replay
from tfa_ext.training.presets._q_learning import QLearning, input_spec, splitter
from tfa_ext.training.presets._setting import Code, Sizes, setting


@dataclasses.dataclass(frozen=True)
class _Recurrent(Replay):
    normalize_observations: bool = True
    previous_action_reward: bool = True
    target_tau: float = 0.05
    batch_size: int = 32
    input_sizes: Sizes = setting((32,), "dense layers before the memory", low=1)
    rnn_sizes: Sizes = setting((32,), "recurrent layers; empty gives no memory", low=1)
    cell: Code = setting("lstm", "their kind, by name or as module:Class")
    sequence_length: int = setting(16, "transitions in a window; 0 trains on whole episodes", low=0)
    burn_in: int = setting(4, "rows before those, which only warm up the state", low=0)
    stored_state: bool = setting(True, "start windows from the state that the actor had")
    stride: int = setting(4, "rows between window starts", low=1)
    n_step: int = setting(3, "rewards in a return", low=1)

    def _layers(self, context: Context) -> dict[str, Any]:
        return {
            "encoder": context.encoder,
            "input_fc_layer_params": self.input_sizes,
            "rnn_size": self.rnn_sizes,
            "cell": self.cell,
            "output_fc_layer_params": self.hidden_sizes,
        }

    def _agent_arguments(self, context: Context) -> dict[str, Any]:
        windows = self.sequence_length > 0
        return {
            "time_step_spec": context.time_step_spec,
            "action_spec": context.action_spec,
            "n_step_update": self.n_step,
            "burn_in": self.burn_in if windows else 0,
            "stored_state": self.stored_state and windows,
            "target_update_tau": self.target_tau,
            "gamma": self.gamma,
            "reward_scale_factor": self.reward_scale,
            "diagnostics": context.diagnostics,
        }

    def _parts(self, agent: Any, context: Context, **options: Any) -> Parts:
        import tensorflow as tf

        if not self.sequence_length:
            return self.replay(agent, context, **options)
        if self.stride > self.sequence_length:
            raise ValueError(
                f"With stride={self.stride} above sequence_length={self.sequence_length}, "
                "some steps would never be trained on. Lower stride."
            )
        records_state = bool(tf.nest.flatten(agent.collect_policy.info_spec))
        return self.replay(
            agent,
            context,
            num_steps=self.burn_in + self.sequence_length + 1,
            stride=self.stride,
            sparse_state=records_state and self.stride > 1,
            **options,
        )


@dataclasses.dataclass(frozen=True)
class RecurrentDqn(_Recurrent, QLearning):
    """`--agent=recurrent_dqn`: `agents.RecurrentDqnAgent`, for discrete tasks that need memory."""

    num_envs: int = 8
    learning_rate: float = 2e-3
    learning_rate_half_life: int = 30_000
    updates_per_step: float = 0.0625
    hidden_sizes: Sizes = (64,)
    # Overlapping windows hold an episode's first steps less often, which are then learned late.
    stride: int = 16
    epsilon: float = 0.2
    epsilon_spread: float = setting(
        2.0,
        "gives environment i of n the rate epsilon ** (1 + spread * i / (n - 1))",
        low=0,
        may_change=True,
    )
    dueling: bool = setting(True, "use a duelling head")
    value_rescaling: bool = setting(True, "learn R2D2's squashed values")

    def build(self, context: Context) -> Parts:
        import numpy as np

        from tfa_ext import agents, networks

        rank = np.linspace(0, 1, self.num_envs)
        epsilon = self._epsilon(context, self.epsilon ** (1 + self.epsilon_spread * rank))
        agent = self.make_agent(
            agents.RecurrentDqnAgent,
            q_network=networks.RecurrentQNetwork(
                input_spec(context),
                context.action_spec,
                dueling=self.dueling,
                **self._layers(context),
            ),
            optimizer=self.optimizer(context, gradient_norm=None),
            observation_and_action_constraint_splitter=splitter(context),
            epsilon_greedy=epsilon,
            value_rescaling=self.value_rescaling,
            **self._agent_arguments(context),
        )
        return self._parts(agent, context, metrics={"epsilon": epsilon})


@dataclasses.dataclass(frozen=True)
class RecurrentSac(_Recurrent):
    """`--agent=recurrent_sac`: `agents.RecurrentSacAgent`, for float or discrete actions."""

    num_envs: int = 4
    gamma: float = 0.95
    learning_rate: float = 3e-3
    learning_rate_half_life: int = 25_000
    batch_size: int = 20
    updates_per_step: float = 0.1
    reward_scale: float = 0.2
    sequence_length: int = 12
    burn_in: int = 6
    stride: int = 2
    initial_alpha: float = setting(0.1, "the temperature at the start", above=0)
    entropy_share: float = setting(
        0.7, "discrete target entropy, as a share of the most", low=0, high=1, may_change=True
    )

    def build(self, context: Context) -> Parts:
        from tfa_ext import _actions, agents, networks

        target_entropy = None
        if _actions.for_actor(context.action_spec).dtype.is_integer:
            target_entropy = self.entropy_share * math.log(_actions.count(context.action_spec))
        specs = context.time_step_spec.observation, context.action_spec
        agent = self.make_agent(
            agents.RecurrentSacAgent,
            critic_network=networks.RecurrentCriticNetwork(*specs, **self._layers(context)),
            actor_network=networks.RecurrentActorNetwork(*specs, **self._layers(context)),
            actor_optimizer=self.optimizer(context, gradient_norm=None),
            critic_optimizer=self.optimizer(context, gradient_norm=None),
            alpha_optimizer=self.optimizer(context, gradient_norm=None),
            initial_log_alpha=math.log(self.initial_alpha),
            target_entropy=target_entropy,
            seed=context.new_seed(),
            **self._agent_arguments(context),
        )
        return self._parts(agent, context)
