"""Builds each on-policy agent, and the buffer of its rollouts, from its settings."""

import dataclasses

from tfa_ext import agents, replay_buffers
from tfa_ext.training import _settings
from tfa_ext.training._parts import Context, Preset

_AGENTS = {
    _settings.Reinforce: agents.ReinforceAgent,
    _settings.A2c: agents.A2cAgent,
    _settings.Ppo: agents.PpoAgent,
    _settings.Npg: agents.NpgAgent,
    _settings.Trpo: agents.TrpoAgent,
}
_NOT_FOR_THE_AGENT = {field.name for field in dataclasses.fields(_settings.Settings)} - {
    "gamma",
    "learning_rate",
    "normalize_observations",
}


def build(settings: _settings.OnPolicy, context: Context) -> Preset:
    options = {
        name: value
        for name, value in dataclasses.asdict(settings).items()
        if name not in _NOT_FOR_THE_AGENT
    }
    rollout_length = options.pop("rollout_length")
    options["rnn_size"] = options.pop("rnn_sizes")
    options["jit_compile"] = options.pop("xla") and not settings.rnn_sizes
    options["gradient_clipping"] = settings.gradient_clipping or None
    kind = next(agent for base, agent in _AGENTS.items() if isinstance(settings, base))
    agent = kind(context.time_step_spec, context.action_spec, **options)
    buffer = replay_buffers.SequenceReplayBuffer(
        agent.collect_data_spec, settings.num_envs, rollout_length, thread_safe=False
    )
    return Preset(agent, buffer, {})
