"""tfa-eval: scores a controller, alone or against another.

Usage: tfa-eval CONTROLLER [--against=CONTROLLER]
       tfa-eval RUN --logs=FILE

A controller is a run's folder, an export's folder, random, or your own module:Class, which is built
anew for each episode and called with each observation. Without a run, give --env.
"""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from tfa_ext._system import _imports, _intervals, _versions
from tfa_ext._system._setting import settings_of
from tfa_ext.cli import _common, _setting_flags
from tfa_ext.environments import _registry
from tfa_ext.training import presets
from tfa_ext.training._evaluation import scores
from tfa_ext.training._storage import files, records

if TYPE_CHECKING:
    from tfa_ext.training._evaluation.playback import Playback

_FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "root_dir", None, "the controller; it may also be given without a flag", flag_values=_FLAGS
)
flags.DEFINE_string(
    "against", None, "another controller, which plays the same episodes", flag_values=_FLAGS
)
flags.DEFINE_string(
    "logs",
    None,
    "a table or a dataset from which to estimate a run's return, into estimate.json",
    flag_values=_FLAGS,
)
flags.DEFINE_string(
    "columns", "{}", "with --logs, as in tfa-train; by default, the run's own", flag_values=_FLAGS
)
flags.DEFINE_enum(
    "policy",
    "final",
    list(files.EXPORTS),
    "which of a run's weights: the newest, or those of its best evaluation",
    flag_values=_FLAGS,
)
flags.DEFINE_bool(
    "sample", False, "sample the actions, instead of taking the most likely", flag_values=_FLAGS
)
flags.DEFINE_string("env", None, "the environment; by default, the run's own", flag_values=_FLAGS)
flags.DEFINE_string(
    "env_options",
    "{}",
    "the environment's arguments to override, as JSON",
    flag_values=_FLAGS,
)
flags.DEFINE_enum(
    "action_mask",
    None,
    ["auto", "mask", "none"],
    "as in tfa-train; by default, the run's own",
    flag_values=_FLAGS,
)
flags.DEFINE_integer(
    "episodes",
    None,
    "episodes to play; by default 10, 100 for --against, and 32 for --memory",
    lower_bound=1,
    flag_values=_FLAGS,
)
flags.DEFINE_integer("seed", 0, "episode i gets seed + i", lower_bound=0, flag_values=_FLAGS)
flags.DEFINE_integer(
    "max_episode_steps",
    None,
    "the time limit; by default, the run's own",
    lower_bound=1,
    flag_values=_FLAGS,
)
flags.DEFINE_integer(
    "eval_max_steps",
    None,
    "the steps after which an episode is cut short; by default, the run's own",
    lower_bound=1,
    flag_values=_FLAGS,
)
flags.DEFINE_string("gif", None, "saves the first episode to this file", flag_values=_FLAGS)
flags.DEFINE_string(
    "record", None, "saves the episodes to this folder, as a Minari dataset", flag_values=_FLAGS
)
flags.DEFINE_bool("overwrite", False, "lets --record replace a dataset", flag_values=_FLAGS)
flags.DEFINE_bool(
    "trace", False, "writes a few episodes into trace.csv and trace.png", flag_values=_FLAGS
)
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
flags.DEFINE_bool(
    "previous_action",
    False,
    "with --export, the file also takes the action that was really applied",
    flag_values=_FLAGS,
)
_common.define_trust(_FLAGS)
_PLAYING = (
    *("against", "env_options", "action_mask", "episodes", "max_episode_steps", "eval_max_steps"),
    *("gif", "record", "overwrite", "trace", "memory"),
)


def _main(rest: list[str]) -> None:
    named = rest + ([_FLAGS.root_dir] if _FLAGS.root_dir else [])
    if len(named) != 1:
        raise flags.Error("Give one folder, random or module:Class")
    if _FLAGS.sample and (_FLAGS.memory or _FLAGS.export):
        raise flags.Error("--memory and --export take the most likely actions, so drop --sample")
    if _FLAGS.previous_action and not _FLAGS.export:
        raise flags.Error("--previous_action needs --export")
    if _FLAGS.logs is not None:
        _estimate(named[0])
        return
    if _FLAGS["columns"].present:
        raise flags.Error("--columns needs --logs")
    rule = settings_of(presets.Preset)["env_options"]
    options = rule.checked(_setting_flags.parse(rule, _FLAGS.env_options))
    if _FLAGS.max_episode_steps:
        options["max_episode_steps"] = _FLAGS.max_episode_steps
    if _FLAGS.trace or _FLAGS.memory:
        _versions.require("matplotlib", "reports")

    _common.import_tensorflow(env_may_call_it=True)
    from tfa_ext.training import _judging
    from tfa_ext.training._evaluation.controllers import Trained
    from tfa_ext.training._log_files import spaces
    from tfa_ext.training._lookback import profile

    stored, max_steps = _judging.run_of(named[0]), _FLAGS.eval_max_steps
    if stored and stored.settings.get("xla") is not False:
        _common.start_xla_quietly()
    if _FLAGS.memory:
        if not stored:
            raise ValueError(f"--memory needs a run, and {named[0]} is not in a run's folder.")
        # Where the run's own evaluations were cut, longer ones would only keep the user waiting.
        rows = records.read_evaluations(stored.folder)
        max_steps = max_steps or (rows[-1].cut_at if rows else None)
    choices = _judging.Choices(
        _FLAGS.env,
        options,
        _FLAGS.policy,
        not _FLAGS.sample,
        max_steps,
        _FLAGS.trust,
        _FLAGS.action_mask,
        teaches=bool(_FLAGS.record),
        # An older export cannot be told its previous action.
        needs_agent=_FLAGS.trace or _FLAGS.previous_action,
        plays=not _FLAGS.export or any(_FLAGS[name].present for name in _PLAYING),
    )
    named += [_FLAGS.against] if _FLAGS.against else []
    usual = _judging.PAIRS if _FLAGS.against else _judging.EPISODES
    episodes = _FLAGS.episodes or (profile.EPISODES if _FLAGS.memory else usual)
    with _judging.playbacks([*named], choices) as (playback, *others):
        if _FLAGS.export and not isinstance(playback.controller, Trained):
            raise ValueError(f"--export converts a trained policy, which {named[0]} is not.")
        if not isinstance(playback.env, spaces.StandIn):
            _play(playback, others, stored, episodes)
        if _FLAGS.export:
            path = Path(_FLAGS.export).expanduser()
            checked = playback.convert(path, _FLAGS.seed, _FLAGS.previous_action)
            print(
                f"Saved {_FLAGS.export}, and checked {checked} of its actions against the policy's"
            )


def _play(
    playback: "Playback", others: list["Playback"], stored: files.StoredConfig | None, episodes: int
) -> None:
    result = _score(playback, episodes)
    for other in others:
        _compare(playback, result, other)
    if _FLAGS.gif:
        frames = playback.save_gif(Path(_FLAGS.gif).expanduser(), _FLAGS.seed)
        print(f"Saved {frames} frames to {_FLAGS.gif}")
    if _FLAGS.trace:
        _trace(playback, stored, episodes)
    if _FLAGS.memory and stored:
        _measure_memory(playback, stored, result)


def _estimate(folder: str) -> None:
    for name in (*_PLAYING, "env", "export"):
        if _FLAGS[name].present:
            raise flags.Error(f"--logs only estimates, and plays no episodes, so drop --{name}")
    rule = settings_of(presets.Offline)["columns"]
    columns = rule.checked(_setting_flags.parse(rule, _FLAGS.columns))
    _common.import_tensorflow(env_may_call_it=True)
    _common.start_xla_quietly()
    from tfa_ext.training import _judging

    found = _judging.estimate(
        folder,
        _FLAGS.logs,
        columns,
        policy=_FLAGS.policy,
        deterministic=not _FLAGS.sample,
        seed=_FLAGS.seed,
        trust=_FLAGS.trust,
    )
    estimate = _intervals.in_words(found.estimate, (found.low, found.high))
    print(f"Estimated return {estimate} from {found.episodes} held-out episodes")
    print(f"Logged return {found.logged:.5g}")
    gain = _intervals.in_words(sum(found.difference) / 2, found.difference)
    print(f"Difference {gain}\n{found}")
    path = Path(folder).expanduser() / "estimate.json"
    records.write_versioned(path, {**found._asdict(), "policy": _FLAGS.policy, "logs": _FLAGS.logs})
    print(f"Saved {path}")


def _score(playback: "Playback", episodes: int) -> scores.Evaluation:
    if not _FLAGS.record:
        _show(playback, result := playback.evaluate(episodes, _FLAGS.seed))
        return result
    if _registry.describe(playback.env).hides_data:
        print("Playing on the training data, since a recording may become demonstrations.")
    result = playback.record(Path(_FLAGS.record), episodes, _FLAGS.seed, _FLAGS.overwrite)
    _show(playback, result)
    print(f"Saved them to {_FLAGS.record}")
    return result


def _show(playback: "Playback", result: scores.Evaluation) -> None:
    count, mean = len(result.returns), _intervals.in_words(result.mean, result.interval)
    print(f"Return {mean} over {scores.counted(count)} of {_imports.reference(playback.env)}")
    print(f"  played by {playback.controller}")
    if result.cut:
        print(f"  {len(result.cut)} of them were cut at {result.cut_at:,} steps, before their end")
    if (rate := result.success_rate) is not None:
        low, high = _intervals.around_share(rate, count)
        print(f"  Success in {rate:.0%} of them (95% interval {low:.0%} to {high:.0%})")
    for number, pair in enumerate(zip(result.attempt_returns, result.attempt_intervals), 1):
        print(f"  attempt {number}: {_intervals.in_words(*pair)}")
    for name, value in result.metrics.items():
        print(f"  {name}: {_intervals.in_words(value, result.metric_intervals[name])}")


def _compare(playback: "Playback", result: scores.Evaluation, other: "Playback") -> None:
    _show(other, theirs := other.evaluate(len(result.returns), _FLAGS.seed))
    comparison = scores.paired((playback.controller.name, other.controller.name), result, theirs)
    difference = _intervals.in_words(comparison.difference, comparison.interval)
    print(f"Difference {difference} on the same episodes\n{comparison}")


def _trace(playback: "Playback", stored: files.StoredConfig | None, episodes: int) -> None:
    from tfa_ext.training._evaluation import trace

    gamma = stored.settings.get("gamma", presets.Preset.gamma) if stored else 1.0
    folder, values = stored.folder if stored else Path(), playback.controller.values()
    played = playback.episodes(min(episodes, trace.EPISODES), _FLAGS.seed)
    trace.save([trace.of_episode(episode.rows, gamma, values) for episode in played], folder)
    lacks = "" if values else ", without predicted values: only a Q-learning run's folder has them"
    print(f"Saved trace.csv and trace.png in {folder.absolute()}{lacks}")


def _measure_memory(
    playback: "Playback", stored: files.StoredConfig, result: scores.Evaluation
) -> None:
    usual = presets.Preset.eval_max_steps
    is_chosen = _FLAGS.eval_max_steps or stored.settings.get("eval_max_steps", usual) != usual
    memory = playback.measure_memory(
        stored.settings["previous_action_reward"],
        len(result.returns),
        _FLAGS.seed,
        may_be_endless=bool(result.cut) and not is_chosen,
        say=functools.partial(print, flush=True),
    )
    memory.save(stored.folder)
    print(f"{memory}\nSaved memory.csv and memory.png in {stored.folder}")


def run() -> None:
    _common.run(_main, _FLAGS, lambda: f"{__doc__}\n{_common.flag_lines(_FLAGS, list(_FLAGS))}")


if __name__ == "__main__":
    run()
