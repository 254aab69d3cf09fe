"""Builds stock DDPG, TD3 and SAC, their buffers and their loops from their settings."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import GreedyPolicy

from tfa_ext import _actions, networks, returns
from tfa_ext.agents import _stock
from tfa_ext.networks._control import Critic, DeterministicActor
from tfa_ext.policies._noise import NoisyPolicy
from tfa_ext.training import _parts, _settings
from tfa_ext.training._parts import Context, Preset


def build(settings: _settings.Control, context: Context) -> Preset:
    if _actions.for_actor(context.action_spec).dtype.is_integer:
        raise ValueError(
            f"ddpg, td3 and sac need float actions, but {settings.env} has integer ones. Use dqn, "
            "ppo or recurrent_sac."
        )
    specs = context.time_step_spec.observation, context.action_spec
    shared = {
        "time_step_spec": context.time_step_spec,
        "action_spec": context.action_spec,
        "critic_network": Critic(*specs, settings.hidden_sizes),
        "actor_optimizer": _parts.optimizer(settings, context),
        "critic_optimizer": _parts.optimizer(settings, context),
        "target_update_tau": settings.target_tau,
        "gamma": settings.gamma,
        "reward_scale_factor": settings.reward_scale,
        "train_step_counter": tf.Variable(0, dtype=tf.int64, trainable=False),
    }
    if isinstance(settings, _settings.Sac):
        agent = _sac(settings, context, shared)
        policy, noise = GreedyPolicy(agent.policy), 0.0
    else:
        assert isinstance(settings, _settings.Ddpg)
        shared["actor_network"] = DeterministicActor(*specs, settings.hidden_sizes)
        is_td3 = isinstance(settings, _settings.Td3)
        agent = _td3(settings, context, shared) if is_td3 else _stock.Ddpg(**shared)
        policy, noise = agent.policy, settings.exploration_noise
    fold = functools.partial(returns.n_step_transitions, gamma=settings.gamma)
    return _parts.replay_preset(
        agent,
        _parts.sequence_buffer(agent, settings, context),
        settings.n_step + 1,
        settings,
        context,
        fold if settings.n_step > 1 else lambda experience: experience,
    )._replace(
        policy=policy,
        collect_policy=NoisyPolicy(
            agent.policy, noise, lambda: context.steps < settings.warmup_steps
        ),
    )


def _td3(settings: Any, context: Context, shared: dict[str, Any]) -> Any:
    _, half_range = _actions.centre_and_half_range(context.action_spec)
    return _stock.Td3(
        actor_update_period=settings.actor_update_period,
        target_update_period=settings.actor_update_period,
        target_policy_noise=settings.target_noise * half_range,
        target_policy_noise_clip=settings.target_noise_clip * half_range,
        **shared,
    )


def _sac(settings: _settings.Sac, context: Context, shared: dict[str, Any]) -> Any:
    actor = networks.RecurrentActorNetwork(
        context.time_step_spec.observation,
        context.action_spec,
        input_fc_layer_params=(),
        rnn_size=(),
        output_fc_layer_params=settings.hidden_sizes,
    )
    tuned = settings.tune_alpha
    _, half_range = _actions.centre_and_half_range(context.action_spec)
    return (_stock.Sac if tuned else _stock.FixedTemperatureSac)(
        actor_network=actor,
        alpha_optimizer=(
            _parts.optimizer(settings, context) if tuned else tf.keras.optimizers.legacy.SGD(0.0)
        ),
        initial_log_alpha=math.log(settings.initial_alpha),
        target_entropy=float(np.sum(np.log(half_range) - 1)),
        **shared,
    )
