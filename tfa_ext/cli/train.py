"""tfa-train: trains one agent on one environment. The same command again resumes it."""

import sys
from pathlib import Path

from absl import flags

from tfa_ext import _run_files, training
from tfa_ext.cli import _common, _setting_flags
from tfa_ext.training import _folder, _settings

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
_setting_flags.define(_FLAGS)


def _describe() -> str:
    defaults = _settings.defaults(_FLAGS.agent, _FLAGS.env)
    return "\n".join(
        [
            f"{__doc__}\n",
            _common.flag_lines(_FLAGS, ["agent", "steps", "root_dir", "threads", "prices"]),
            f"\nSettings of {_FLAGS.agent} (for another agent's: --agent=NAME --help):",
            _common.table(
                {name: (value, _settings.about(name)) for name, value in defaults.items()}
            ),
        ]
    )


def _main(rest: list[str]) -> None:
    if rest:
        raise flags.Error(f"Unexpected argument {rest[0]!r}: flags are written --name=value")
    values, steps = _setting_flags.given(_FLAGS), _setting_flags.steps(_FLAGS.steps)
    settings = _settings.build(_FLAGS.agent, values)
    default = Path("runs", _common.folder_name(settings.env), _FLAGS.agent, f"seed-{settings.seed}")
    folder = Path(_FLAGS.root_dir or default).expanduser()
    # Refusals that need no TensorFlow come at once.
    _folder.check_same_run(folder, _FLAGS.agent, settings)
    if folder.exists():
        _folder.lock(folder).release()

    runs_users_code = ":" in settings.env or "opponent" in settings.env_options
    _common.import_tensorflow(_FLAGS.threads, env_may_call_it=runs_users_code)
    run = training.Run(_FLAGS.agent, root_dir=folder, **{**values, "env": settings.env})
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
