"""Builds each off-policy agent, its buffer and its loop from its settings."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.agents.dqn.dqn_agent import DdqnAgent
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.utils import common

from tfa_ext import _actions, agents, networks, replay_buffers, returns
from tfa_ext._graph import Nest
from tfa_ext.networks._board import BoardQNetwork
from tfa_ext.training import _control_presets, _parts, _settings
from tfa_ext.training._parts import Context, Preset


def build(settings: _settings.OffPolicy, context: Context) -> Preset:
    builder = next(_BUILDERS[kind] for kind in type(settings).__mro__ if kind in _BUILDERS)
    return builder(settings, context)


def _dqn(settings: _settings.Dqn, context: Context) -> Preset:
    splitter = _splitter(context)
    epsilon = _epsilon(np.float32(settings.epsilon), settings, context)
    network = _q_network(settings, context, rnn_sizes=())
    agent = _stock_dqn(DdqnAgent, network, epsilon, splitter, settings, context)
    return _parts.replay_preset(
        agent,
        _parts.sequence_buffer(agent, settings, context),
        settings.n_step + 1,
        settings,
        context,
        functools.partial(returns.n_step_transitions, gamma=settings.gamma),
        # XLA cannot call a reward function.
        settings.xla and not settings.her,
    )._replace(epsilon=epsilon)


def _lambda_dqn(settings: _settings.LambdaDqn, context: Context) -> Preset:
    epsilon = _epsilon(np.float32(settings.epsilon), settings, context)
    choices: dict[str, Any] = {"lambda_": settings.lambda_, "estimator": settings.estimator}
    if settings.lambda_ not in ("median", "bounded"):
        choices["lambda_"] = float(settings.lambda_)
    agent = agents.LambdaDqnAgent(
        context.time_step_spec,
        context.action_spec,
        _q_network(settings, context, settings.rnn_sizes),
        _parts.optimizer(settings, context),
        max_td_error=settings.max_td_error,
        observation_and_action_constraint_splitter=_splitter(context),
        epsilon_greedy=epsilon,
        gamma=settings.gamma,
        reward_scale_factor=settings.reward_scale,
        gradient_clipping=settings.gradient_clipping or None,
        **choices,
    )
    buffer = _parts.sequence_buffer(agent, settings, context)
    names = (
        "cache_size block_size batch_size refresh_period refresh_unit priorities "
        "priority_strength priority_steps"
    )
    cache = replay_buffers.LambdaReturnCache(
        buffer,
        agent,
        num_steps=settings.entry_length,
        updates_per_refresh=settings.updates_per_refresh or None,
        prepare=lambda experience: context.normalizer.apply(experience),
        **{name: getattr(settings, name) for name in names.split()},
    )
    return Preset(agent, buffer, {"warmup_steps": settings.warmup_steps}, epsilon, cache)


def _dqn_rnn(settings: _settings.DqnRnn, context: Context) -> Preset:
    _actions.count(context.action_spec)
    spec = _input_spec(context)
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
    epsilon = _epsilon(np.float32(settings.epsilon), settings, context)
    agent = _stock_dqn(DqnAgent, network, epsilon, _splitter(context), settings, context)
    num_steps = settings.sequence_length + 1 if settings.sequence_length else None
    buffer = (
        _parts.sequence_buffer(agent, settings, context)
        if num_steps
        else _parts.episodic_buffer(agent, settings, context)
    )
    preset = _parts.replay_preset(agent, buffer, num_steps, settings, context)
    return preset._replace(epsilon=epsilon)


def _recurrent_dqn(settings: _settings.RecurrentDqn, context: Context) -> Preset:
    rank = np.arange(settings.num_envs) / max(settings.num_envs - 1, 1)
    final = (settings.epsilon ** (1 + settings.epsilon_spread * rank)).astype(np.float32)
    epsilon = _epsilon(final, settings, context)
    agent = agents.RecurrentDqnAgent(
        context.time_step_spec,
        context.action_spec,
        networks.RecurrentQNetwork(
            _input_spec(context), context.action_spec, dueling=settings.dueling, **_layers(settings)
        ),
        _parts.optimizer(settings, context),
        observation_and_action_constraint_splitter=_splitter(context),
        epsilon_greedy=epsilon,
        value_rescaling=settings.value_rescaling,
        **_recurrent_options(settings),
    )
    return _recurrent_preset(agent, settings, context)._replace(epsilon=epsilon)


def _recurrent_sac(settings: _settings.RecurrentSac, context: Context) -> Preset:
    target_entropy = None
    if _actions.for_actor(context.action_spec).dtype.is_integer:
        target_entropy = settings.entropy_share * math.log(_actions.count(context.action_spec))
    specs = context.time_step_spec.observation, context.action_spec
    agent = agents.RecurrentSacAgent(
        context.time_step_spec,
        context.action_spec,
        networks.RecurrentCriticNetwork(*specs, **_layers(settings)),
        networks.RecurrentActorNetwork(*specs, **_layers(settings)),
        _parts.optimizer(settings, context),
        _parts.optimizer(settings, context),
        _parts.optimizer(settings, context),
        initial_log_alpha=math.log(settings.initial_alpha),
        target_entropy=target_entropy,
        **_recurrent_options(settings),
    )
    return _recurrent_preset(agent, settings, context)


_BUILDERS: dict[type, Callable[[Any, Context], Preset]] = {
    _settings.Dqn: _dqn,
    _settings.DqnRnn: _dqn_rnn,
    _settings.RecurrentDqn: _recurrent_dqn,
    _settings.RecurrentSac: _recurrent_sac,
    _settings.LambdaDqn: _lambda_dqn,
    _settings.Control: _control_presets.build,
}


def _stock_dqn(
    kind: Any,
    network: Any,
    epsilon: Any,
    splitter: Any,
    settings: _settings.Replay,
    context: Context,
) -> Any:
    return kind(
        context.time_step_spec,
        context.action_spec,
        network,
        _parts.optimizer(settings, context),
        observation_and_action_constraint_splitter=splitter,
        epsilon_greedy=epsilon,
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


def _splitter(context: Context) -> Any:
    """Splits off `mask`, where a dict observation has that flag for each action."""

    def split(observation: Any) -> tuple[Nest, Any]:
        rest = dict(observation)
        if "previous_action" in rest and "mask" not in rest:
            rest["observation"], mask = split(rest["observation"])
            return rest, mask
        mask = rest.pop("mask")
        return next(iter(rest.values())) if len(rest) == 1 else rest, mask

    spec = context.time_step_spec.observation
    if isinstance(spec, dict) and "previous_action" in spec:
        spec = spec.get("observation", spec)
    mask = spec.get("mask") if isinstance(spec, dict) and len(spec) > 1 else None
    return split if getattr(mask, "shape", None) == [_actions.count(context.action_spec)] else None


def _input_spec(context: Context) -> Nest:
    splitter, spec = _splitter(context), context.time_step_spec.observation
    return splitter(spec)[0] if splitter else spec


def _q_network(settings: _settings.QLearning, context: Context, rnn_sizes: _settings.Sizes) -> Any:
    spec = _input_spec(context)
    is_board = not tf.nest.is_nested(spec) and spec.shape.rank == 3 and not rnn_sizes
    if is_board and _actions.count(context.action_spec) == math.prod(spec.shape[:2]) ** 2:
        return BoardQNetwork(spec, settings.hidden_sizes)
    return networks.RecurrentQNetwork(
        spec,
        context.action_spec,
        input_fc_layer_params=(),
        rnn_size=rnn_sizes,
        output_fc_layer_params=settings.hidden_sizes,
    )


def _layers(settings: _settings.Recurrent) -> dict[str, Any]:
    return {
        "input_fc_layer_params": settings.input_sizes,
        "rnn_size": settings.rnn_sizes,
        "cell": settings.cell,
        "output_fc_layer_params": settings.hidden_sizes,
    }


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


def _recurrent_preset(agent: Any, settings: _settings.Recurrent, context: Context) -> Preset:
    if not settings.sequence_length:
        buffer = _parts.episodic_buffer(agent, settings, context)
        return _parts.replay_preset(agent, buffer, None, settings, context)
    if settings.stride > settings.sequence_length:
        raise ValueError(
            f"With stride={settings.stride} above sequence_length={settings.sequence_length}, "
            "some steps would never be trained on. Lower stride."
        )
    records_state = bool(tf.nest.flatten(agent.collect_policy.info_spec))
    sparse = records_state and settings.stride > 1
    buffer = _parts.sequence_buffer(
        agent, settings, context, stride=settings.stride, sparse_state=sparse
    )
    num_steps = settings.burn_in + settings.sequence_length + 1
    return _parts.replay_preset(agent, buffer, num_steps, settings, context)


def _epsilon(
    final: Any, settings: _settings.QLearning, context: Context
) -> Callable[[], tf.Tensor]:
    def epsilon() -> tf.Tensor:
        left = 1 - tf.cast(context.steps, tf.float32) / max(settings.epsilon_steps, 1)
        return final + (1 - final) * tf.maximum(left, 0.0)

    return epsilon
