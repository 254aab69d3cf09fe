"""tfa-train: trains one agent on one environment. The same command again resumes it."""

import sys
from pathlib import Path
from typing import Any

from absl import flags

from tfa_ext import _run_files, training
from tfa_ext.cli import _common, _launcher, _setting_flags
from tfa_ext.training import _folder, _settings

_ROLES = ["server", "actor", "learner"]
_FLAGS = flags.FlagValues()
flags.DEFINE_string("agent", "recurrent_dqn", ", ".join(_settings.AGENTS), flag_values=_FLAGS)
flags.DEFINE_string(
    "steps", "20000", "environment steps in all; raise it to go on", flag_values=_FLAGS
)
flags.DEFINE_string(
    "root_dir", None, "the run's folder; by default runs/ENV/AGENT/seed-N", flag_values=_FLAGS
)
flags.DEFINE_integer(
    "threads", 0, "threads for large ops; 0 uses every core", lower_bound=0, flag_values=_FLAGS
)
flags.DEFINE_integer(
    "actors", 0, "actor processes that feed a Reverb server", lower_bound=0, flag_values=_FLAGS
)
flags.DEFINE_enum(
    "role", None, _ROLES, "server, actor or learner: run that one alone", flag_values=_FLAGS
)
flags.DEFINE_string("address", None, "the server's HOST:PORT, for --role", flag_values=_FLAGS)
flags.DEFINE_float(
    "samples_per_insert",
    None,
    "the server's rate limit; 0 for none; by default from updates_per_step",
    lower_bound=0,
    flag_values=_FLAGS,
)
_OWN_FLAGS = [*_FLAGS, "prices"]
_setting_flags.define(_FLAGS)


def _describe() -> str:
    defaults = _settings.defaults(_FLAGS.agent, _FLAGS.env)
    return "\n".join(
        [
            f"{__doc__}\n",
            _common.flag_lines(_FLAGS, _OWN_FLAGS),
            f"\nSettings of {_FLAGS.agent} (for another agent's: --agent=NAME --help):",
            _common.table(
                {name: (value, _settings.about(name)) for name, value in defaults.items()}
            ),
        ]
    )


def _check_roles(settings: Any) -> None:
    if bool(_FLAGS.role) != bool(_FLAGS.address):
        raise flags.Error("--role and --address go together")
    host, _, port = (_FLAGS.address or "").rpartition(":")
    if _FLAGS.role and not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise flags.Error(f"--address must be HOST:PORT, not {_FLAGS.address!r}")
    if not (_FLAGS.role or _FLAGS.actors):
        if _FLAGS.samples_per_insert is not None:
            raise flags.Error("--samples_per_insert needs --actors or --role")
    elif not isinstance(settings, _settings.Replay) or settings.her:
        served = [
            name for name, kind in _settings.AGENTS.items() if issubclass(kind, _settings.Replay)
        ]
        raise ValueError(f"Actors can feed these agents, without --her: {', '.join(served)}.")


def _main(rest: list[str]) -> int | None:
    if rest:
        raise flags.Error(f"Unexpected argument {rest[0]!r}: flags are written --name=value")
    values, steps = _setting_flags.given(_FLAGS), _setting_flags.steps(_FLAGS.steps)
    settings = _settings.build(_FLAGS.agent, values)
    default = Path("runs", _common.folder_name(settings.env), _FLAGS.agent, f"seed-{settings.seed}")
    folder = Path(_FLAGS.root_dir or default).expanduser()
    role = _FLAGS.role
    # Refusals that need no TensorFlow come at once.
    _check_roles(settings)
    if role in (None, "learner"):
        _folder.check_same_run(folder, _FLAGS.agent, settings)
        _folder.check_same_replay(folder, bool(role or _FLAGS.actors))
        if folder.exists():
            _folder.lock(folder).release()
    if _FLAGS.actors and not role:
        return _launcher.launch(sys.argv[1:], _FLAGS.actors, _FLAGS.threads)

    _launcher.end_with_launcher()
    runs_users_code = ":" in settings.env or "opponent" in settings.env_options
    _common.import_tensorflow(_FLAGS.threads, env_may_call_it=runs_users_code or bool(role))
    options = {"root_dir": folder, **values, "env": settings.env}
    if not role:
        _learn(training.Run(_FLAGS.agent, **options), folder, steps)
        return None

    from tfa_ext.training._distributed import actor, learner, server

    if role == "server":
        port = int(_FLAGS.address.rpartition(":")[2])
        folder /= _folder.SERVER_FOLDER
        server.serve(_FLAGS.agent, settings, folder, port, _FLAGS.samples_per_insert)
    elif role == "actor":
        actor.act(settings, _FLAGS.address, steps)
    else:
        _learn(learner.LearnerRun(_FLAGS.address, _FLAGS.agent, **options), folder, steps)
    return None


def _learn(run: Any, folder: Path, steps: int) -> None:
    if run.steps:
        print(f"Resuming {folder} from step {run.steps}.", file=sys.stderr)
    try:
        run.learn(steps)
    except (KeyboardInterrupt, SystemExit):
        print(f"Stopped at step {run.steps}. The same command resumes the run.", file=sys.stderr)
        raise
    last = _run_files.read_evaluations(folder)[-1]
    print(f"Return {last.return_mean:.5g} +- {last.return_std:.3g} at step {last.step}")
    print(f"Saved in {folder}")


def run() -> None:
    _common.run(_main, _FLAGS, _describe)


if __name__ == "__main__":
    run()
