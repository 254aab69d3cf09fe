"""tfa-eval: scores an exported policy. Give it a run's folder, or a SavedModel and --env."""

from pathlib import Path

from absl import flags

from tfa_ext.cli import _common
from tfa_ext.environments import _registry
from tfa_ext.training import _config, _trust, presets
from tfa_ext.training._storage import files, records

_FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "root_dir", None, "the folder; it may also be given without a flag", flag_values=_FLAGS
)
flags.DEFINE_enum("policy", "final", list(files.EXPORTS), "final or best", flag_values=_FLAGS)
flags.DEFINE_string("env", None, "by default, the run's own", flag_values=_FLAGS)
flags.DEFINE_integer(
    "episodes",
    None,
    "episodes to play; by default 10, or 32 for --memory",
    lower_bound=1,
    flag_values=_FLAGS,
)
flags.DEFINE_integer("seed", 0, "episode i gets seed + i", lower_bound=0, flag_values=_FLAGS)
flags.DEFINE_integer(
    "max_episode_steps", None, "by default, the run's own", lower_bound=1, flag_values=_FLAGS
)
flags.DEFINE_integer(
    "eval_max_steps",
    None,
    "cuts an episode; by default, the run's own",
    lower_bound=1,
    flag_values=_FLAGS,
)
flags.DEFINE_string("gif", None, "saves the first episode to this file", flag_values=_FLAGS)
flags.DEFINE_string(
    "record", None, "saves the episodes to this folder, as a Minari dataset", flag_values=_FLAGS
)
flags.DEFINE_bool("overwrite", False, "lets --record replace a dataset", flag_values=_FLAGS)
flags.DEFINE_bool(
    "memory",
    False,
    "finds how far back the policy looks, into memory.csv and memory.png",
    flag_values=_FLAGS,
)
flags.DEFINE_string(
    "export", None, "converts the policy to this .onnx or .tflite file", flag_values=_FLAGS
)
flags.register_validator(
    "export",
    lambda name: name is None or Path(name).suffix.lower() in (".onnx", ".tflite"),
    "its name must end in .onnx or .tflite",
    flag_values=_FLAGS,
)
_common.define_trust(_FLAGS)


def _locate(path: Path) -> tuple[Path, files.StoredConfig | None]:
    """The export, and what its run stored if that is at hand. No preset is imported."""
    if (path / "saved_model.pb").exists():
        in_run = (path.resolve().parent / records.CONFIG).exists()
        return path, files.read_config(path.resolve().parent) if in_run else None
    stored = files.read_config(path)
    export = path / files.EXPORTS[_FLAGS.policy]
    if not export.exists():
        raise ValueError(f"{export} does not exist yet. A run exports when it ends, or on Ctrl-C.")
    return export, stored


def _main(rest: list[str]) -> None:
    paths = rest + ([_FLAGS.root_dir] if _FLAGS.root_dir else [])
    if len(paths) != 1:
        raise flags.Error("Give one folder")
    export, stored = _locate(Path(paths[0]).expanduser())
    settings = stored.settings if stored else {}
    if stored and not (_FLAGS.env or _FLAGS.trust):
        _trust.Unconfirmed(stored.folder, settings).check(["env"])
    name = _FLAGS.env or settings.get("env")
    if not name:
        raise ValueError(f"{export} is not inside a run's folder, so pass --env.")
    if _FLAGS.memory and not stored:
        raise ValueError(f"--memory needs a run's settings, and {export} is not in a run's folder.")
    limit = _FLAGS.max_episode_steps or settings.get("max_episode_steps") or None
    cut = _FLAGS.eval_max_steps or settings.get("eval_max_steps", presets.Preset.eval_max_steps)

    _common.import_tensorflow(env_may_call_it=True)
    from tfa_ext.training._evaluation.playback import Playback
    from tfa_ext.training._lookback import profile

    env, options = _config.find_env(name), {"max_episode_steps": limit}
    options["attempts"] = settings.get("attempts", 1)
    if name == settings.get("env"):
        options.update(settings["env_options"])
        task = _registry.describe(env)
        if _FLAGS.record and task.hides_data:
            print("Playing on the training data, since a recording may become demonstrations.")
        else:
            options.update({**task.held_out, **settings.get("eval_env_options", {})})
        options["max_episode_steps"] = _FLAGS.max_episode_steps or options["max_episode_steps"]
    mask_key = "mask" if settings.get("action_mask") == "mask" else None
    playback = Playback(export, env, options, mask_key, _FLAGS.trust)
    episodes = _FLAGS.episodes or (profile.EPISODES if _FLAGS.memory else 10)
    if _FLAGS.record:
        dataset = Path(_FLAGS.record)
        result = playback.record(dataset, episodes, _FLAGS.seed, cut, _FLAGS.overwrite)
    else:
        result = playback.evaluate(episodes, _FLAGS.seed, cut)
    print(f"Return {result.mean:.5g} +- {result.std:.3g} over {episodes} episodes of {name}")
    if result.success_rate is not None:
        print(f"Success in {result.success_rate:.0%} of them")
    if result.attempt_returns:
        print("By attempt:", ", ".join(f"{value:.4g}" for value in result.attempt_returns))
    if _FLAGS.record:
        print(f"Saved them to {_FLAGS.record}")
    if _FLAGS.gif:
        frames = playback.save_gif(Path(_FLAGS.gif).expanduser(), _FLAGS.seed)
        print(f"Saved {frames} frames to {_FLAGS.gif}")
    if _FLAGS.memory:
        sees_actions = settings["previous_action_reward"]
        memory = playback.measure_memory(sees_actions, episodes, _FLAGS.seed, cut)
        memory.save(export.parent)
        print(f"{memory}\nSaved memory.csv and memory.png in {export.parent}")
    if _FLAGS.export:
        checked = playback.convert(Path(_FLAGS.export).expanduser(), _FLAGS.seed)
        print(f"Saved {_FLAGS.export}, and checked {checked} of its actions against the policy's")


def run() -> None:
    _common.run(_main, _FLAGS, lambda: f"{__doc__}\n\n{_common.flag_lines(_FLAGS, list(_FLAGS))}")


if __name__ == "__main__":
    run()
