"""Builds what a process needs from a run's settings: environment, agent and policies."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext import environments
from tfa_ext._moments import Normalizer
from tfa_ext.training import _inputs, _off_policy_presets, _on_policy_presets, _settings
from tfa_ext.training._parts import Context

NETWORKS, TRAINING, EVALUATION, TEST = range(4)


def seed_for(settings: _settings.Settings, purpose: int, step: int = 0, *more: int) -> int:
    """Unrelated seeds for each run, purpose and step."""
    sequence = np.random.SeedSequence([settings.seed, purpose, step, *more])
    return int(sequence.generate_state(1)[0] % 2**30)


def load_env(
    env: str | Callable[..., Any], settings: Any, num_envs: int, evaluation: bool = False
) -> Any:
    options = _settings.evaluation_options(settings) if evaluation else settings.env_options
    limit = settings.max_episode_steps or None
    return environments.load(env, num_envs, max_episode_steps=limit, **options)


class Assembly:
    """Both policies normalise. `collect_policy` acts in `env`, and `policy` in `bare_env`."""

    def __init__(self, env: str | Callable[..., Any], settings: Any, local_buffer: bool) -> None:
        tf.keras.utils.set_random_seed(seed_for(settings, NETWORKS))
        self.settings = settings
        self.env = self.bare_env = load_env(env, settings, settings.num_envs)
        if settings.previous_action_reward:
            self.env = environments.PreviousActionRewardWrapper(self.env)
        time_step_spec = tensor_spec.from_spec(self.env.time_step_spec())
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        on_policy = isinstance(settings, _settings.OnPolicy)
        # On-policy agents hold their own, which moves only between rollouts.
        self.normalizer = Normalizer(
            time_step_spec.observation, settings.normalize_observations and not on_policy
        )
        context = Context(
            time_step_spec,
            tensor_spec.from_spec(self.env.action_spec()),
            self.steps,
            self.normalizer,
            getattr(self.bare_env, "compute_reward", None),
            local_buffer,
        )
        presets = _on_policy_presets if on_policy else _off_policy_presets
        self.preset = preset = presets.build(settings, context)
        preset.agent.initialize()
        self.collect_policy = _inputs.NormalizingPolicy(
            preset.collect_policy or preset.agent.collect_policy, self.normalizer
        )
        self.policy = _inputs.NormalizingPolicy(
            preset.policy or preset.agent.policy, self.normalizer
        )
        if settings.previous_action_reward:
            self.policy = _inputs.HistoryPolicy(self.policy)

    def seed_collection(self, *actor: int) -> None:
        """By the step too, or a resumed run would repeat its first episodes and random actions."""
        seed = seed_for(self.settings, TRAINING, int(self.steps.numpy()), *actor)
        tf.keras.utils.set_random_seed(seed)
        self.bare_env.seed(seed)
