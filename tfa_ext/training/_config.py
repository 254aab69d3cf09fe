"""Which preset a run uses, and with which values. Needs no TensorFlow for the built-in ones.

From weakest to strongest, a value comes from the preset, the task, the run's folder, and the user.
`Preset.resolved` then fills in those that follow from others.
"""

import dataclasses
import difflib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfa_ext._system import _imports
from tfa_ext._system._paths import absolute
from tfa_ext._system._setting import settings_of
from tfa_ext.environments import _registry
from tfa_ext.training import presets
from tfa_ext.training._storage import migrations
from tfa_ext.training._storage.files import StoredConfig
from tfa_ext.training._trust import Unconfirmed
from tfa_ext.training.presets._base import Compiled
from tfa_ext.training.presets._off_policy import OffPolicy
from tfa_ext.training.presets._offline import IN_MEMORY

DEFAULT_AGENT = "recurrent_dqn"
BUILT_IN: dict[str, type[presets.Preset]] = {
    "dqn": presets.Dqn,
    "dqn_rnn": presets.DqnRnn,
    "recurrent_dqn": presets.RecurrentDqn,
    "recurrent_sac": presets.RecurrentSac,
    "lambda_dqn": presets.LambdaDqn,
    "pqn": presets.Pqn,
    "reinforce": presets.Reinforce,
    "a2c": presets.A2c,
    "ppo": presets.Ppo,
    "npg": presets.Npg,
    "trpo": presets.Trpo,
    "ddpg": presets.Ddpg,
    "td3": presets.Td3,
    "sac": presets.Sac,
}
"""The presets that act in an environment."""
OFFLINE = "offline"
_BY_NAME = {**BUILT_IN, OFFLINE: presets.Offline}
_NAMES: dict[type, str] = {kind: name for name, kind in _BY_NAME.items()}


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """All that is decided about a run before its task is loaded. `choose` makes it, once.

    Attributes:
      agent: The preset's name.
      settings: The preset.
      env: What `environments.load` takes.
      has_server: Whether a Reverb server holds the experience.
      stored: What the run's folder said, in today's settings, if it had been begun.
      changed: The settings to which the user gave another value than they would have had.
      unresolved: The settings' values before any followed from others.
      logs: The caller's own table or dataset, if the logs are no file.
      unconfirmed: What only an untrusted folder says. Build the run's parts under its `guard`.
    """

    agent: str
    settings: presets.Preset
    env: str | Callable[..., Any]
    has_server: bool = False
    stored: StoredConfig | None = None
    changed: frozenset[str] = frozenset()
    unresolved: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unconfirmed: Unconfirmed = dataclasses.field(default_factory=Unconfirmed)
    logs: Any = None

    def with_num_envs(self, num_envs: int) -> "RunConfig":
        values = {**self.unresolved, "num_envs": num_envs}
        return dataclasses.replace(self, settings=_built(type(self.settings), values))

    @property
    def folder(self) -> Path | None:
        return self.stored.folder if self.stored else None

    @property
    def recodes_actions(self) -> bool:
        return self.stored is None or self.stored.recodes_actions

    @property
    def least_steps(self) -> int:
        return 0 if self.pretrain_updates else 1

    @property
    def pretrain_updates(self) -> int:
        return self.settings.pretrain_updates if isinstance(self.settings, OffPolicy) else 0

    @property
    def allows_xla(self) -> bool:
        return not (isinstance(self.settings, Compiled) and self.settings.xla is False)

    def as_json(self) -> dict[str, Any]:
        values = {}
        for name, rule in settings_of(type(self.settings)).items():
            value = vars(self.settings)[name]
            try:
                value = _imports.reference(value) if rule.is_code and value else value
                values[name] = json.loads(json.dumps(value))
            except (TypeError, RecursionError) as error:
                raise ValueError(
                    f"{name} must be JSON-serialisable: {error}. Bind other objects to "
                    "the environment with functools.partial."
                ) from error
        return values

    def changes_from(self, config: StoredConfig | None) -> dict[str, list[Any]]:
        """The old and new value of each setting that differs. Refuses any that may not."""
        if config is None:
            return {}
        _check_same_agent(config, self.agent)
        if config.actors != self.has_server:
            held, fix = (
                ("its checkpoints", "without") if self.has_server else ("a Reverb server", "with")
            )
            raise ValueError(
                f"The run in {config.folder} keeps its experience in {held}. Resume it {fix} "
                "--role, or choose another root_dir."
            )
        kind = type(self.settings)
        config, rules = _upgraded(config, kind), settings_of(kind)
        before = json.loads(json.dumps(_stored_values(kind, config)))
        unknown = config.unsettled - self.changed
        changes = {
            name: [before[name], value]
            for name, value in self.as_json().items()
            if before[name] != value
            and name not in unknown
            and not (
                (name == "env" or rules[name].is_code) and _is_same(config, before[name], value)
            )
        }
        fixed = {name: pair for name, pair in changes.items() if not rules[name].may_change}
        _refuse(config, fixed)
        return changes


def preset_class(agent: Any) -> type[presets.Preset]:
    """From a name, `'module:Class'`, a class or an instance."""
    if isinstance(agent, str) and ":" not in agent:
        if agent not in _BY_NAME:
            raise ValueError(
                f"There is no agent {agent!r}. Choose one of: {', '.join(BUILT_IN)}, or give your "
                "own preset as module:Class."
            )
        return _BY_NAME[agent]
    kind = type(agent) if isinstance(agent, presets.Preset) else _imports.rebuild(agent, "agent")
    if not (isinstance(kind, type) and issubclass(kind, presets.Preset)):
        raise ValueError(
            f"{agent!r} is not a preset. Subclass one of tfa_ext.training.presets, and build your "
            "agent in its build(context)."
        )
    return kind


def choose(
    agent: Any,
    env: Any,
    given: Mapping[str, Any],
    stored: StoredConfig | None = None,
    *,
    has_server: bool | None = None,
    trust: bool = False,
) -> RunConfig:
    """`agent`, `env` and `has_server` may be `None`, for the stored run's or the default ones."""
    logs = given.get("logs")
    kind = find_preset(agent, stored, trust, has_logs=logs is not None)
    if isinstance(logs, str | os.PathLike | None) or not issubclass(kind, presets.Offline):
        logs = None
    else:
        given = {**given, "logs": IN_MEMORY}
    name, rules = _NAMES.get(kind) or _imports.reference(kind), settings_of(kind)
    if stored:
        _check_same_agent(stored, name)
        stored = _upgraded(stored, kind)
    if isinstance(agent, kind):
        own = {key: value for key, value in vars(agent).items() if value != rules[key].default}
        env, given = env or own.pop("env", None), {**own, **given}
    check_names(name, kind, given)
    if issubclass(kind, presets.Offline):
        _check_offline({**given, "env": env or kind.env}, stored)
    unconfirmed = _unconfirmed(stored, kind, env, given) if stored and not trust else Unconfirmed()
    unconfirmed.check(["env", *(key for key, rule in rules.items() if rule.is_code)])
    with unconfirmed.guard():
        env = find_env(env or (stored.settings["env"] if stored else rules["env"].default))
        otherwise = _stored_values(kind, stored) if stored else _new_values(kind, env, given)
        otherwise["env"], before = _imports.reference(env), otherwise["env_options"]
        options = rules["env_options"].checked(given.get("env_options", {}))
        options = {**before, **_with_absolute_paths(env, options, before)}
        values = {**otherwise, **given, "env": otherwise["env"], "env_options": options}
        settings = _built(kind, values)
    changed = frozenset(key for key in given if _is_changed(key, settings, otherwise[key]))
    for key in sorted(changed):
        words, has_effect = rules[key].needs or ("", None)
        if has_effect and not has_effect(settings):
            raise ValueError(
                f"{key} has no effect here: it needs {words}. Leave it out, or set that."
            )
    has_server = bool(stored and stored.actors) if has_server is None else has_server
    if has_server and "recent_share" in changed:
        raise ValueError("recent_share has no effect on a Reverb server's draws. Leave it out.")
    config = RunConfig(name, settings, env, has_server, stored, changed, values, unconfirmed, logs)
    config.changes_from(stored)
    return config


def find_preset(
    agent: Any, stored: StoredConfig | None, trust: bool, has_logs: bool = False
) -> type[presets.Preset]:
    """The caller's, or else the stored run's, or else the default.

    On logs, `offline` is the agent with memory, so both recurrent agents' names stand for it.
    """
    if agent or not stored:
        kind = preset_class(agent or DEFAULT_AGENT)
        is_offline = has_logs or (stored and stored.agent == OFFLINE)
        if is_offline and kind in (presets.RecurrentDqn, presets.RecurrentSac):
            return presets.Offline
        if has_logs and "logs" not in settings_of(kind):
            raise ValueError(
                f"The agent {_NAMES.get(kind, kind.__name__)} needs an environment, so it cannot "
                "learn from logs. Leave agent out, or give it an env and demonstrations."
            )
        return kind
    said = Unconfirmed(stored.folder, {} if trust else {"agent": stored.agent, **stored.settings})
    if stored.agent not in _BY_NAME:
        said.check(["agent", "env", "encoder", "cell"])
    with said.guard():
        return preset_class(stored.agent)


def _check_offline(given: Mapping[str, Any], stored: StoredConfig | None) -> None:
    for name in presets.Offline.unused:
        usual = settings_of(presets.Offline)[name].default
        if given.get(name, usual) not in (usual, stored.settings.get(name) if stored else usual):
            raise ValueError(
                f"{name} has no effect on a run that learns from logs, which has no environment. "
                "Leave it out. `tfa-eval RUN --env=ID` plays the result in one, and "
                "--demonstrations learns from both."
            )


def _built(kind: type[presets.Preset], values: dict[str, Any]) -> presets.Preset:
    for key, rule in settings_of(kind).items():
        if rule.is_code and isinstance(values[key], str) and set(values[key]) & {"(", "<"}:
            values[key] = _imports.rebuild(values[key], key)
    return kind(**values).resolved()


def _is_changed(name: str, settings: presets.Preset, otherwise: Any) -> bool:
    """Whether a setting's value is neither its default nor what it would have been."""
    rule, value = settings_of(type(settings))[name], vars(settings)[name]
    if otherwise is None:
        unset: dict[str, Any] = {name: None}
        otherwise = vars(dataclasses.replace(settings, **unset).resolved())[name]
    return value not in (rule.default, rule.checked(otherwise))


def _unconfirmed(
    stored: StoredConfig, kind: type[presets.Preset], env: Any, given: Mapping[str, Any]
) -> Unconfirmed:
    """The stored values, but for those that the caller or the caller's own code gives."""
    rules = settings_of(kind)
    own = _new_values(kind, find_env(env)) if env else {n: r.default for n, r in rules.items()}
    known = {*given, *(["env"] if env else [])} - {"env_options"}
    values = {
        name: value
        for name, value in stored.settings.items()
        if name not in known and not (own.get(name) and value == _imports.reference(own[name]))
    }
    # Options are merged with the stored ones, so those that the caller leaves out stay in force.
    given_options = rules["env_options"].checked(given.get("env_options", {}))
    options = rules["env_options"].checked(values.get("env_options", {}))
    values["env_options"] = {k: v for k, v in options.items() if k not in given_options}
    return Unconfirmed(stored.folder, values)


def _upgraded(config: StoredConfig, kind: type) -> StoredConfig:
    if config.unsettled:
        return config
    return migrations.upgraded(config, next((_NAMES[k] for k in kind.__mro__ if k in _NAMES), None))


def find_env(env: Any) -> Any:
    """What `environments.load` takes, from that or from the text under which a run stored it."""
    is_reference = isinstance(env, str) and ":" in env and set(env) & {"(", "<"}
    return _imports.rebuild(env, "env") if is_reference else env


def check_names(agent: str, kind: type, given: Mapping[str, Any]) -> None:
    known = settings_of(kind)
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"It has: {', '.join(known)}."
            raise ValueError(f"The agent {agent} has no setting {name}. {hint}")


def _new_values(
    kind: type[presets.Preset], env: Any, given: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """A task's settings for a built-in preset hold for its subclasses, except for their own."""
    rules, for_task, declared = settings_of(kind), dict[str, Any](), set[str]()
    by_agent = _registry.describe(env).settings
    for ancestor in kind.__mro__:
        name = _NAMES.get(ancestor) or _imports.reference(ancestor)
        if name in by_agent or ancestor in _NAMES:
            for_task = {k: v for k, v in by_agent.get(name, {}).items() if k not in declared}
            check_names(name, kind, for_task)
            break
        declared.update(vars(ancestor).get("__annotations__", ()))
    values = {**{name: rule.default for name, rule in rules.items()}, **for_task}
    if "memory" in rules and rules["memory"].checked(given.get("memory", values["memory"])):
        values.update(
            {k: v for k, v in kind.with_memory.items() if k not in {*for_task, *declared}}
        )
    actors = rules["actors"].checked(given.get("actors", values["actors"]))
    values["num_envs"] = max(values["num_envs"], actors)
    values["env_options"] = {**rules["env_options"].default, **values["env_options"]}
    return values


def _stored_values(kind: type, config: StoredConfig) -> dict[str, Any]:
    rules = settings_of(kind)
    if unknown := [name for name in config.settings if name not in rules]:
        raise ValueError(
            f"The run in {config.folder} has the setting {unknown[0]}, which {kind.__name__} "
            "lacks. Add that field to the class again."
        )
    absent = {
        name: rule.default if rule.absent is dataclasses.MISSING else rule.absent
        for name, rule in rules.items()
    }
    return {**absent, **config.settings}


def _with_absolute_paths(
    env: Any, options: Mapping[str, Any], before: Mapping[str, Any]
) -> dict[str, Any]:
    """So that the run can be resumed and scored from anywhere. A stored spelling stays."""
    files = _registry.describe(env).files
    for option, (owner, _) in _registry.file_options().items():
        if option in options and env == presets.Preset.env:
            raise ValueError(f"{option} needs env={owner}.")
    return {
        name: absolute(value) if name in files and value and value != before.get(name) else value
        for name, value in options.items()
    }


def _is_same(config: StoredConfig, stored: Any, now: Any) -> bool:
    """Whether two references name the same code."""
    stored, now = str(stored), str(now)
    # A script's classes get the script's name once it is imported.
    in_script = stored.startswith("__main__:") or now.startswith("__main__:")
    if in_script:
        stored, now = stored.partition(":")[2], now.partition(":")[2]
    return migrations.is_same_code(config, stored, now)


def _check_same_agent(config: StoredConfig, agent: str) -> None:
    if not _is_same(config, config.agent, agent):
        _refuse(config, {"agent": [config.agent, agent]})


def _refuse(config: StoredConfig, conflicts: Mapping[str, list[Any]]) -> None:
    if conflicts:
        listed = [f"{name} is {old!r} there, not {new!r}" for name, (old, new) in conflicts.items()]
        raise ValueError(
            f"{config.folder} holds a run with other settings: {'; '.join(listed)}. Leave them out "
            "to resume it, or choose another root_dir; init_from starts that from these weights."
        )
