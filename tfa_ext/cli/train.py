"""tfa-train: trains one agent on an environment or on logs. The same command again resumes it."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from tfa_ext import training
from tfa_ext._system import _compile_cache, _setting, _threads
from tfa_ext._system._setting import settings_of
from tfa_ext.cli import _common, _setting_flags
from tfa_ext.environments import _registry
from tfa_ext.reports import _kept
from tfa_ext.training import _config, presets
from tfa_ext.training._storage import files, records

if TYPE_CHECKING:
    from tfa_ext.training._trainer import Trainer

_ROLES = ["server", "actor", "learner"]
_FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "agent",
    _config.DEFAULT_AGENT,
    f"{', '.join(_config.BUILT_IN)}, or module:Class",
    flag_values=_FLAGS,
)
flags.DEFINE_string(
    "steps",
    "20000",
    f"total environment steps; with --logs, updates, by default {presets.Offline.default_steps}; "
    "a resumed run keeps its own, so raise this to extend it",
    flag_values=_FLAGS,
)
_common.define_baseline(_FLAGS)
flags.DEFINE_float(
    "stop_at_return", None, "stop once an evaluation reaches this mean return", flag_values=_FLAGS
)
flags.DEFINE_string(
    "root_dir", None, "the run's folder; by default runs/ENV/AGENT/seed-N", flag_values=_FLAGS
)
flags.DEFINE_integer(
    "threads", 0, "threads for large ops; 0 uses every core", lower_bound=0, flag_values=_FLAGS
)
flags.DEFINE_enum(
    "role", None, _ROLES, "server, actor or learner of a run on several hosts", flag_values=_FLAGS
)
flags.DEFINE_string("address", None, "the server's HOST:PORT, for --role", flag_values=_FLAGS)
flags.DEFINE_float(
    "samples_per_insert",
    None,
    "the server's rate limit; 0 for none; by default from updates_per_step",
    lower_bound=0,
    flag_values=_FLAGS,
)
flags.DEFINE_bool(
    "listen_on_network",
    False,
    "let Reverb's server open its port, on every interface and with no authentication",
    flag_values=_FLAGS,
)
_common.define_trust(_FLAGS)
_OWN_FLAGS = {
    _setting.FIRST: ["agent", "steps", "root_dir"],
    _setting.TASK: list(_registry.file_options()),
    _setting.EVALUATION: ["stop_at_return", "baseline"],
    _setting.RUNNING: [
        "threads",
        "trust",
        "role",
        "address",
        "listen_on_network",
        "samples_per_insert",
    ],
}
_SETTINGS = _setting_flags.SettingFlags(_FLAGS)


def _stored(folder: Path) -> files.StoredConfig | None:
    """The settings to resume with. A server keeps its own, which its actors follow."""
    if _FLAGS.role in ("server", "actor"):
        return files.find_server_config(folder / files.SERVER_FOLDER)
    return files.find_config(folder)


def _named_run() -> files.StoredConfig | None:
    return _stored(Path(_FLAGS.root_dir).expanduser()) if _FLAGS.root_dir else None


def _agent() -> str | None:
    """`None` leaves it to the run's folder."""
    return _FLAGS.agent if _FLAGS["agent"].present or not _named_run() else None


def _preset() -> type[presets.Preset]:
    agent, stored = _agent(), _named_run()
    if ":" in (agent or (stored.agent if stored and _FLAGS.trust else "")):
        _import_tensorflow(runs_users_code=True)
    return _config.find_preset(agent, stored, _FLAGS.trust, has_logs="logs" in _SETTINGS.texts())


def _define_settings() -> None:
    _SETTINGS.define([_preset(), presets.Offline])


def _import_tensorflow(runs_users_code: bool) -> None:
    """Before any module of the user's, whose own import would be noisy and fix the threads."""
    with _compile_cache.in_use(_FLAGS.threads or _threads.usable_cpus()):
        _common.import_tensorflow(_FLAGS.threads, runs_users_code or bool(_FLAGS.role))


def choose() -> tuple[_config.RunConfig, Path]:
    """The run's settings, from the flags and its folder, and that folder."""
    kind, texts, stored = _preset(), _SETTINGS.texts(), _named_run()
    agent = _agent() or (stored.agent if stored else "")
    agent = _config.OFFLINE if kind is presets.Offline else agent
    _config.check_names(agent, kind, texts)
    given = _SETTINGS.values(kind, texts)
    env = given.pop("env", None)
    if _FLAGS.root_dir:
        folder = Path(_FLAGS.root_dir).expanduser()
    else:
        seed = settings_of(kind)["seed"].checked(given.get("seed", kind.seed))
        logs = given.get("logs") if issubclass(kind, presets.Offline) else None
        task = Path(logs).stem if logs else env or kind.env
        folder = Path("runs", *map(_common.folder_name, (task, agent, f"seed-{seed}")))
        stored = _stored(folder)
    if ":" in (env or (stored.settings["env"] if stored else kind.env)):
        _import_tensorflow(runs_users_code=True)
    has_server = bool(_FLAGS.role)
    return _config.choose(
        kind, env, given, stored, has_server=has_server, trust=_FLAGS.trust
    ), folder


def _describe() -> str:
    env, stored = _SETTINGS.texts().get("env"), _named_run()
    if env and ":" in env:
        _import_tensorflow(runs_users_code=True)
    try:
        config = _config.choose(_preset(), env, {}, stored, trust=_FLAGS.trust)
    except ValueError:
        # Help is shown even where the user's environment cannot be imported.
        config = _config.choose(_preset(), None, {})
    topics: dict[str, dict[str, tuple[Any, str]]] = {
        topic: _common.flag_rows(_FLAGS, _OWN_FLAGS.get(topic, [])) for topic in _setting.TOPICS
    }
    values = config.as_json()
    rules = settings_of(type(config.settings))
    if isinstance(config.settings, presets.Offline):
        rules = {
            n: rule for n, rule in rules.items() if n not in ("spaces", *config.settings.unused)
        }
    elif "logs" not in rules:
        about = "a table or a dataset to learn from with no environment; see --agent=offline --help"
        topics[_setting.FIRST]["logs"] = "", about
    for name, rule in rules.items():
        row = values[name], "* " * rule.may_change + rule.about()
        topics.setdefault(rule.topic or "This preset's own", {})[name] = row
    return "\n\n".join(
        [
            f"{__doc__}\nSettings of {config.agent} (for another agent's: --agent=NAME --help). "
            "Those with a * may change when a run resumes.",
            *(f"{topic}:\n{_common.table(rows)}" for topic, rows in topics.items() if rows),
        ]
    )


def _check_flags(settings: presets.Preset) -> None:
    if not math.isfinite(_FLAGS.stop_at_return or 0):
        raise flags.Error("--stop_at_return must be a finite number")
    if _FLAGS.baseline and isinstance(settings, presets.Offline):
        raise flags.Error("--baseline needs an environment. The logs' own return is drawn anyway")
    if bool(_FLAGS.role) != bool(_FLAGS.address):
        raise flags.Error("--role and --address go together")
    host, _, port = (_FLAGS.address or "").rpartition(":")
    if _FLAGS.role and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise flags.Error(f"--address must be HOST:PORT, not {_FLAGS.address!r}")
    if not _FLAGS.role:
        if _FLAGS.samples_per_insert is not None:
            raise flags.Error("--samples_per_insert needs --role")
    elif not isinstance(settings, presets.Replay) or settings.her or settings.demonstrations:
        served = [
            name for name, kind in _config.BUILT_IN.items() if issubclass(kind, presets.Replay)
        ]
        raise ValueError(
            f"--role serves these agents, without --her or --demonstrations: {', '.join(served)}"
            ", and any subclass of presets.Replay."
        )
    elif _FLAGS.role == "server" and not _FLAGS.listen_on_network:
        raise ValueError(
            "Reverb's server listens on every network interface, and whoever reaches its port can "
            "read and replace the experience and the weights. Close the port to untrusted hosts, "
            "and then pass --listen_on_network."
        )


def _steps(config: _config.RunConfig, folder: Path) -> int:
    """Without the flag, those that the folder plans. One that was only saved plans none."""
    stored = None if _FLAGS["steps"].present else files.find_config(folder)
    wanted = _FLAGS.steps
    if stored and (stored.steps or not config.least_steps):
        wanted = stored.steps
    elif isinstance(config.settings, presets.Offline) and not _FLAGS["steps"].present:
        wanted = config.settings.default_steps
    return _setting_flags.steps(wanted, config.least_steps)


def _main(rest: list[str]) -> int | None:
    if rest:
        raise flags.Error(f"Unexpected argument {rest[0]!r}: flags are written --name=value")
    config, folder = choose()
    steps, role = _steps(config, folder), _FLAGS.role
    # Refusals that need no TensorFlow come at once.
    _check_flags(config.settings)
    if role in (None, "learner") and folder.exists():
        files.lock(folder).release()
    # Any option may be the path of a policy that the environment plays.
    _import_tensorflow(
        bool(config.settings.env_options or config.settings.self_play or _FLAGS.baseline)
    )
    if config.allows_xla:
        _common.start_xla_quietly()
    if not role:
        from tfa_ext.training._trainer import Trainer

        _learn(Trainer(config, folder), folder, steps)
        return None

    from tfa_ext.training._distributed import actor, learner, server

    with config.unconfirmed.guard():
        if role == "server":
            port = int(_FLAGS.address.rpartition(":")[2])
            server.serve(config, folder / files.SERVER_FOLDER, port, _FLAGS.samples_per_insert)
        elif role == "actor":
            actor.act(config, _FLAGS.address, steps)
        else:
            _learn(learner.LearnerTrainer(config, folder, _FLAGS.address), folder, steps)
    return None


def _learn(trainer: "Trainer", folder: Path, steps: int) -> None:
    run = training.Run._around(trainer, folder)
    if run.steps:
        print(f"Resuming {folder} from step {run.steps}.", file=sys.stderr)
    callbacks: list[training.Callback] = []
    if _FLAGS.baseline:
        callbacks.append(training.Baseline(_FLAGS.baseline, _FLAGS.trust))
    if _FLAGS.stop_at_return is not None:
        callbacks.append(training.StopAtReturn(_FLAGS.stop_at_return))
    try:
        run.learn(steps, callbacks)
    except (KeyboardInterrupt, SystemExit):
        print(f"Stopped at step {run.steps}. The same command resumes the run.", file=sys.stderr)
        raise
    rows = records.read_evaluations(folder)
    episodes = run.settings.eval_episodes
    is_offline = isinstance(run.settings, presets.Offline)
    word = "Estimated return" if is_offline else "Return"
    print(f"{word} {rows[-1].in_words(episodes)} at step {rows[-1].step}")
    if baseline := records.read_baseline(folder):
        print(f"The baseline, {baseline.name}, scores {baseline}")
    best = _kept.clearly_better(rows, episodes)
    if is_offline:
        print(f"`tfa-eval {folder} --logs=FILE` says whether it is better, and can be relied on.")
    elif best and not trainer.components.task.hides_data:
        print(
            f"That keeps {_kept.kept_share(rows):.0%} of the best, {best.in_words(episodes)} at "
            f"step {best.step}. Prefer {folder / files.EXPORTS['best']}."
        )
    print(f"Saved in {folder}")


def run() -> None:
    with _threads.exit_status_kept():
        _common.run(_main, _FLAGS, _describe, _define_settings)


if __name__ == "__main__":
    run()
