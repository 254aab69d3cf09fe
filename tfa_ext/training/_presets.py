"""Builds each agent, its buffer and its loop from its settings."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.agents.dqn.dqn_agent import DdqnAgent
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.trajectories import TimeStep
from tf_agents.utils import common

from tfa_ext import _actions, agents, networks, replay_buffers, returns
from tfa_ext._graph import Nest
from tfa_ext.agents._base import adam
from tfa_ext.training import _settings


class Context(NamedTuple):
    """What a preset builds on. `steps` is the variable that schedules follow."""

    time_step_spec: TimeStep
    action_spec: Nest
    steps: tf.Variable


class Preset(NamedTuple):
    """An agent, and how the loop feeds it."""

    agent: Any
    buffer: Any
    num_steps: int | None
    prepare: Callable[[Nest], Nest] = lambda experience: experience
    jit_compile: bool = False


def build(settings: _settings.OffPolicy, context: Context) -> Preset:
    preset = _BUILDERS[type(settings)](settings, context)
    if (preset.num_steps or 2) * settings.num_envs > settings.buffer_size:
        raise ValueError(
            f"buffer_size={settings.buffer_size} cannot hold a window of {preset.num_steps or 2} "
            f"rows for each of {settings.num_envs} environments. Raise it."
        )
    return preset


def _dqn(settings: _settings.Dqn, context: Context) -> Preset:
    network = networks.RecurrentQNetwork(
        context.time_step_spec.observation,
        context.action_spec,
        input_fc_layer_params=(),
        rnn_size=(),
        output_fc_layer_params=settings.hidden_sizes,
    )
    agent = _stock_dqn(DdqnAgent, network, settings, context)
    return Preset(
        agent,
        _sequence_buffer(agent, settings),
        settings.n_step + 1,
        functools.partial(returns.n_step_transitions, gamma=settings.gamma),
        settings.xla,
    )


def _dqn_rnn(settings: _settings.DqnRnn, context: Context) -> Preset:
    _actions.count(context.action_spec)
    spec = context.time_step_spec.observation
    if not settings.rnn_sizes:
        raise ValueError("dqn_rnn needs rnn_sizes. For an agent without memory, use dqn.")
    joined = {}
    if tf.nest.is_nested(spec):
        joined = {
            "preprocessing_layers": tf.nest.map_structure(lambda _: _flat_floats(), spec),
            "preprocessing_combiner": tf.keras.layers.Concatenate(),
        }
    network = QRnnNetwork(
        spec,
        context.action_spec,
        input_fc_layer_params=settings.input_sizes,
        lstm_size=settings.rnn_sizes,
        output_fc_layer_params=settings.hidden_sizes,
        **joined,
    )
    agent = _stock_dqn(DqnAgent, network, settings, context)
    if not settings.sequence_length:
        return Preset(agent, _episodic_buffer(agent, settings), None)
    return Preset(agent, _sequence_buffer(agent, settings), settings.sequence_length + 1)


def _recurrent_dqn(settings: _settings.RecurrentDqn, context: Context) -> Preset:
    rank = np.arange(settings.num_envs) / max(settings.num_envs - 1, 1)
    final = (settings.epsilon ** (1 + settings.epsilon_spread * rank)).astype(np.float32)
    agent = agents.RecurrentDqnAgent(
        context.time_step_spec,
        context.action_spec,
        _network(networks.RecurrentQNetwork, settings, context, dueling=settings.dueling),
        _optimizer(settings, context),
        epsilon_greedy=_epsilon(final, settings, context),
        value_rescaling=settings.value_rescaling,
        **_recurrent_options(settings),
    )
    return _recurrent_preset(agent, settings)


def _recurrent_sac(settings: _settings.RecurrentSac, context: Context) -> Preset:
    target_entropy = None
    if _actions.for_actor(context.action_spec).dtype.is_integer:
        target_entropy = settings.entropy_share * math.log(_actions.count(context.action_spec))
    agent = agents.RecurrentSacAgent(
        context.time_step_spec,
        context.action_spec,
        _network(networks.RecurrentCriticNetwork, settings, context),
        _network(networks.RecurrentActorNetwork, settings, context),
        _optimizer(settings, context),
        _optimizer(settings, context),
        _optimizer(settings, context),
        initial_log_alpha=math.log(settings.initial_alpha),
        target_entropy=target_entropy,
        **_recurrent_options(settings),
    )
    return _recurrent_preset(agent, settings)


_BUILDERS: dict[type, Callable[[Any, Context], Preset]] = {
    _settings.Dqn: _dqn,
    _settings.DqnRnn: _dqn_rnn,
    _settings.RecurrentDqn: _recurrent_dqn,
    _settings.RecurrentSac: _recurrent_sac,
}


def _stock_dqn(kind: Any, network: Any, settings: _settings.QLearning, context: Context) -> Any:
    return kind(
        context.time_step_spec,
        context.action_spec,
        network,
        _optimizer(settings, context),
        epsilon_greedy=_epsilon(np.float32(settings.epsilon), settings, context),
        target_update_tau=settings.target_tau,
        # Huber's loss learns a median, which overlooks the rare steps that end an episode.
        td_errors_loss_fn=common.element_wise_squared_loss,
        gamma=settings.gamma,
        reward_scale_factor=settings.reward_scale,
        train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
    )


def _flat_floats() -> Any:
    return tf.keras.layers.Lambda(
        lambda x: tf.reshape(tf.cast(x, tf.float32), [-1, math.prod(x.shape[1:])])
    )


def _network(kind: Any, settings: _settings.Recurrent, context: Context, **options: Any) -> Any:
    return kind(
        context.time_step_spec.observation,
        context.action_spec,
        input_fc_layer_params=settings.input_sizes,
        rnn_size=settings.rnn_sizes,
        cell=settings.cell,
        output_fc_layer_params=settings.hidden_sizes,
        **options,
    )


def _recurrent_options(settings: _settings.Recurrent) -> dict[str, Any]:
    windows = settings.sequence_length > 0
    return {
        "n_step_update": settings.n_step,
        "burn_in": settings.burn_in if windows else 0,
        "stored_state": settings.stored_state and windows,
        "target_update_tau": settings.target_tau,
        "gamma": settings.gamma,
        "reward_scale_factor": settings.reward_scale,
    }


def _recurrent_preset(agent: Any, settings: _settings.Recurrent) -> Preset:
    if not settings.sequence_length:
        if settings.priority_exponent:
            raise ValueError("priority_exponent needs windows: set sequence_length above 0.")
        return Preset(agent, _episodic_buffer(agent, settings), None)
    if settings.stride > settings.sequence_length:
        raise ValueError(
            f"With stride={settings.stride} above sequence_length={settings.sequence_length}, "
            "some steps would never be trained on. Lower stride."
        )
    records_state = bool(tf.nest.flatten(agent.collect_policy.info_spec))
    options: dict[str, Any] = {
        "stride": settings.stride,
        "sparse_state": records_state and settings.stride > 1,
    }
    if settings.priority_exponent:
        options.update(
            kind=replay_buffers.PrioritizedSequenceReplayBuffer,
            priority_exponent=settings.priority_exponent,
            importance_exponent=settings.importance_exponent,
        )
    buffer = _sequence_buffer(agent, settings, **options)
    return Preset(agent, buffer, settings.burn_in + settings.sequence_length + 1)


def _sequence_buffer(
    agent: Any,
    settings: _settings.OffPolicy,
    kind: Any = replay_buffers.SequenceReplayBuffer,
    **options: Any,
) -> Any:
    length = math.ceil(settings.buffer_size / settings.num_envs)
    return kind(agent.collect_data_spec, settings.num_envs, length, thread_safe=False, **options)


def _episodic_buffer(agent: Any, settings: _settings.OffPolicy) -> Any:
    # An episode has at least two rows, so max_frames is what evicts.
    return replay_buffers.EpisodicReplayBuffer(
        agent.collect_data_spec,
        capacity=settings.buffer_size // 2 + settings.num_envs,
        max_frames=settings.buffer_size,
        thread_safe=False,
    )


def _optimizer(settings: _settings.Settings, context: Context) -> Any:
    """The rate stops at a sixteenth. It ignores the run's length, so that a run can be extended."""
    if not settings.learning_rate_half_life:
        return adam(settings.learning_rate)

    def rate() -> tf.Tensor:
        halvings = tf.cast(context.steps, tf.float32) / settings.learning_rate_half_life
        return settings.learning_rate * 0.5 ** tf.minimum(halvings, 4.0)

    return adam(rate)


def _epsilon(
    final: Any, settings: _settings.QLearning, context: Context
) -> Callable[[], tf.Tensor]:
    def epsilon() -> tf.Tensor:
        left = 1 - tf.cast(context.steps, tf.float32) / max(settings.epsilon_steps, 1)
        return final + (1 - final) * tf.maximum(left, 0.0)

    return epsilon
