"""Builds what a process needs from a run's settings: environments, agent and policies."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory

from tfa_ext import agents, networks, shapes
from tfa_ext._system import _memory
from tfa_ext._tf import _actions, _xla
from tfa_ext._tf._moments import Normalizer
from tfa_ext.agents._common import schedules
from tfa_ext.agents._common.base import SequenceAgent
from tfa_ext.agents._common.values import ValueAgent
from tfa_ext.environments import _loading, _registry
from tfa_ext.environments._backends import two_players
from tfa_ext.environments._backends.batch import Batch
from tfa_ext.policies._keyed import keyed_twin
from tfa_ext.policies._normalizing import normalizing
from tfa_ext.training import _demonstrations as demonstrations
from tfa_ext.training import _randomness, _self_play, presets
from tfa_ext.training._config import RunConfig
from tfa_ext.training._log_files import spaces
from tfa_ext.training._log_files.episodes import Logs, Split
from tfa_ext.training._reading.adapter import Environment, TaskAdapter
from tfa_ext.training._storage import migrations
from tfa_ext.training.presets import _limits
from tfa_ext.training.presets._base import Compiled

# A float32 weight, its gradient, Adam's two moments, and the best policy's copy.
_BYTES_A_WEIGHT = 20


class RunComponents:
    """A run's parts, built once.

    Attributes:
      config: The run's, with the decisions that needed the task.
      settings: Its preset.
      task: What the environment says about itself.
      adapter: The environments, and how they are read.
      parts: What the preset built.
      normalizer: The one that checkpoints hold beside the agent.
      collect_policy: Acts in `adapter.env`.
      greedy_policy: Likewise, and does not explore.
      policy: Acts in `adapter.bare_env`.
    """

    def __init__(self, config: RunConfig) -> None:
        self._logs: Logs | None = None
        if isinstance(config.settings, presets.Offline):
            config = self._with_spaces(config, config.settings)
        self.config, self.settings = config, config.settings
        _limits.check_layers(self.settings)
        self.task = _registry.describe(config.env)
        self._said: set[str] = set()
        self.randomness = _randomness.Randomness(self.settings.seed)
        with self.randomness.in_use():
            self.adapter = adapter = self._read_task()
        settings = self.settings
        self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.diagnostics = agents.Diagnostics()
        shown = demonstrations.opened(settings, adapter, config.has_server)
        drawn = demonstrations.Share(shown.cloning if shown else 0.0)
        self.parts = parts = self._build(drawn.cloning_weights if drawn.cloning else None)

        by_agent = settings.agent_normalizes and isinstance(parts.agent, SequenceAgent)
        self.normalizer = self._own_normalizer = Normalizer(
            adapter.time_step_spec.observation,
            settings.normalize_observations and not by_agent,
            adapter.splitter,
        )
        if by_agent and isinstance(parts.agent, ValueAgent):
            self.normalizer = parts.agent._normalizer
        own = self._own_normalizer
        exploring = keyed_twin(parts.collect_policy or parts.agent.collect_policy)
        self.collect_policy = normalizing(exploring, own)
        self.greedy_policy = normalizing(parts.policy or parts.agent.policy, own)
        self.policy = adapter.on_bare_env(self.greedy_policy)
        self.demonstrations = shown and demonstrations.Demonstrations(shown, parts, drawn, own)
        self.opponents = None
        if isinstance(adapter.batch, two_players.TwoPlayerBatch):
            pool = _self_play.Pool(self.policy, self.steps, settings, adapter.with_info_mask)
            self.opponents = adapter.batch.opponent = pool

    def load_env(self, num_envs: int, options: Mapping[str, Any]) -> Environment:
        """Another batch like `adapter.bare_env`, with some other options."""
        with self.randomness.in_use():
            return self.adapter.another(self._load(num_envs, **options))

    @functools.cached_property
    def own_logs(self) -> Split:
        """Those of an offline run, which reads them only to learn or to estimate."""
        logs, self._logs = self._logs, None
        return self.split(logs or self.open_logs(self.config.logs))

    def open_logs(self, source: Any, columns: Mapping[str, Any] | None = None) -> Logs:
        """With this run's actions and, by default, with any logs and columns of its own."""
        action_spec, settings = self.adapter.code.outer_spec, self.settings
        if not isinstance(settings, presets.Offline):
            return Logs("" if source is None else source, columns or {}, action_spec)
        source = settings.logs if source is None else source
        return Logs(source, columns or settings.columns, action_spec, settings.spaces["categories"])

    def split(self, logs: Logs) -> Split:
        settings = self.settings
        cuts = settings.spaces["cuts"] if isinstance(settings, presets.Offline) else None
        return logs.split(self.adapter, cuts)

    def prepare(self, experience: Trajectory) -> Trajectory:
        """What the agent trains on. For an agent that does not normalise, the run does so here."""
        options, normalizer = self.parts.loop_options, self._own_normalizer
        rows = options.prepare(experience) if options.prepare else experience
        if normalizer.is_idle:
            return rows
        # A rollout is shown as the policy saw it.
        as_seen = normalizer.apply(rows) if options.on_policy else None
        normalizer.update(experience, shapes.valid_mask(experience))
        return as_seen or normalizer.apply(rows)

    def xla_rule(self) -> contextlib.AbstractContextManager[None]:
        """Trace inside it, so that `xla=False` holds for every part."""
        return _xla.allowed(self.config.allows_xla)

    def seed(self, purpose: int, *more: int) -> int:
        return _randomness.derive(self.settings.seed, purpose, *more)

    def seed_collection(self, *actor: int) -> None:
        """By the step too, or a resumed run would repeat its first episodes."""
        seed = self.seed(_randomness.TRAINING, int(self.steps.numpy()), *actor)
        self.randomness.restart(seed)
        with self.randomness.in_use():
            self.adapter.batch.seed(seed)

    def metrics(self) -> dict[str, float]:
        """The means since the last call, and the present values of schedules."""
        found = self.adapter.batch.take_metrics()
        for name, measure in self.parts.metrics.items():
            found[name] = float(np.mean(measure()))
        return {**found, **self.diagnostics.take()}

    def _with_spaces(self, config: RunConfig, settings: presets.Offline) -> RunConfig:
        """A new run takes them from its logs. They are all that it has of a task."""
        if not settings.spaces:
            source = settings.logs if config.logs is None else config.logs
            self._logs = Logs(source, settings.columns)
            found = self._logs.spaces(settings.held_out)
            reported = self._logs.count_from(found["cuts"][1])
            settings = dataclasses.replace(settings, spaces=found, eval_episodes=reported)
        return dataclasses.replace(config, settings=settings, env=spaces.StandIn(settings.spaces))

    def _read_task(self) -> TaskAdapter:
        """Loads it, and takes the decisions that depend on it."""
        config, settings = self.config, self.settings
        batch = self._load_games() if settings.self_play else self._load(settings.num_envs)
        if batch.batch_size != settings.num_envs:
            if config.stored or "num_envs" in config.changed:
                _loading.refuse_size(settings.num_envs, batch)
            config = config.with_num_envs(batch.batch_size)
            settings = config.settings
        if config.stored:
            settings = dataclasses.replace(settings, **migrations.settled(config.stored, batch))
        adapter = TaskAdapter(batch, settings, config.recodes_actions)
        settings = settings._for_task(adapter.env.action_spec(), batch.time_limit)
        if isinstance(settings, Compiled):
            settings = settings.with_xla(settings.xla is None and _xla.is_allowed())
        if settings.encoder and not config.stored:
            self._check_encoder(adapter)
        self.config, self.settings = dataclasses.replace(config, settings=settings), settings
        return adapter

    def _check_encoder(self, adapter: TaskAdapter) -> None:
        encoder, spec = adapter.sample_encoder(), tensor_spec.from_spec(adapter.code.spec)
        if not isinstance(encoder, networks.Encoder):
            return
        name = type(encoder).__name__
        if encoder.needs_raw_observations and self.settings.normalize_observations:
            raise ValueError(f"{name} needs raw observations. Pass normalize_observations=False.")
        if "layer_norm" in self.config.changed and not tf.nest.is_nested(spec):
            has_head = spec.dtype.is_integer and encoder.action_head(_actions.count(spec), ())
            if has_head:
                raise ValueError(
                    f"layer_norm has no effect here: {name}'s own head takes the place of the "
                    "dense layers. Leave it out, or choose another encoder."
                )

    def _build(self, cloning: Callable[[tf.Tensor], tf.Tensor] | None) -> presets.Parts:
        settings, adapter = self.settings, self.adapter
        context = presets.Context(
            time_step_spec=adapter.time_step_spec,
            action_spec=tensor_spec.from_spec(adapter.env.action_spec()),
            env=adapter.batch,
            encoder=adapter.encoder,
            steps=self.steps,
            updates=schedules.counter(),
            diagnostics=self.diagnostics,
            normalize=self._normalize,
            new_seed=self.randomness.new_seed,
            has_actors=self.config.has_server,
            splitter=adapter.splitter,
            cloning=cloning,
        )
        with self.randomness.building(), tf.variable_creator_scope(self._check_size):
            parts = settings.build(context)
            if not isinstance(parts, presets.Parts):
                raise ValueError(
                    f"{type(settings).__name__}.build returned a {type(parts).__name__}. Return "
                    "self.replay(agent, context), self.rollouts(agent, context) or a Parts."
                )
            parts.agent.initialize()
        if settings.encoder and not adapter.encoder_is_used:
            raise ValueError(
                f"{type(settings).__name__}.build does not use the encoder. Have it give "
                "context.encoder to a network, or leave the setting out."
            )
        return parts

    def _normalize(self, rows: Any) -> Any:
        """The batches of a cache do not pass `prepare`, so here they move the moments."""
        if isinstance(rows, Trajectory) and self.parts.cache and not self._own_normalizer.is_idle:
            self._own_normalizer.update(rows, ~rows.is_boundary())
        return self._own_normalizer.apply(rows)

    def _load_games(self) -> Batch:
        _self_play.check(self.config.has_server)
        settings = self.settings
        opponents = _self_play.opponents(settings, self.task.opponents)
        limit = settings.env_options.get("max_episode_steps", settings.max_episode_steps) or None
        return two_players.open_games(self._load, opponents, limit, self._said)

    def _load(self, num_envs: int, **changes: Any) -> Batch:
        options = {**self.settings.env_options, **changes}
        limit = options.pop("max_episode_steps", self.settings.max_episode_steps) or None
        settings = self.settings
        actors = (
            settings.actors if num_envs == settings.num_envs else min(settings.actors, num_envs)
        )
        asked = _loading.Request(num_envs, None, limit, settings.attempts, actors, self._said)
        return _loading.open_batch(self.config.env, options, asked)

    def _check_size(self, create: Callable[..., Any], **arguments: Any) -> Any:
        if arguments.get("trainable") and arguments.get("shape") is not None:
            shape = tuple(arguments["shape"])
            advice = " or ".join(_limits.layer_sizes(self.settings)) or "the network's sizes"
            needed = math.prod(size or 1 for size in shape) * _BYTES_A_WEIGHT
            _memory.check_fits(needed, f"Training a layer of shape {shape}", advice)
        return create(**arguments)
