"""Scores any controller, alone or against another: what `tfa-eval` does, for Python."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from tfa_ext._system import _imports
from tfa_ext._system._setting import settings_of
from tfa_ext.environments import _registry
from tfa_ext.policies._scores import drawing
from tfa_ext.training import _config
from tfa_ext.training._components import RunComponents
from tfa_ext.training._evaluation import scores
from tfa_ext.training._evaluation.controllers import Chance, Controller, Rule, Trained
from tfa_ext.training._evaluation.log_judge import NO_ENVIRONMENT, LogJudge
from tfa_ext.training._evaluation.playback import Playback
from tfa_ext.training._evaluation.scores import Comparison, Evaluation
from tfa_ext.training._log_files import spaces
from tfa_ext.training._logs.estimates import Estimate
from tfa_ext.training._loop.base import Loop
from tfa_ext.training._run import Run
from tfa_ext.training._storage import checkpoints, export, files, records
from tfa_ext.training._store import RunStore
from tfa_ext.training._trust import Unconfirmed
from tfa_ext.training.presets import Offline, Preset

Named: TypeAlias = str | os.PathLike[str] | Run | Callable[[], Any]
Env: TypeAlias = str | Callable[..., Any] | None

EPISODES, PAIRS = 10, 100


def evaluate(
    controller: Named,
    env: Env = None,
    *,
    episodes: int = EPISODES,
    seed: int = 0,
    env_options: Mapping[str, Any] | None = None,
    policy: str = "final",
    deterministic: bool = True,
    eval_max_steps: int | None = None,
    action_mask: str | None = None,
    trust: bool = False,
) -> Evaluation:
    """Scores a controller, on the task's held-out period if it has one.

    Args:
      controller: An open `Run`, a run's folder, an export's folder, `'random'`, or a class, as
        itself or as `'module:Class'`. The class is built anew for each episode, without arguments.
        Its instance is called with each observation, and returns the action.
      env: A name or a function, as for `environments.load`. By default, the run's own.
      episodes: How many to play.
      seed: Episode `i` gets `seed + i`.
      env_options: Arguments of the environment, or a `max_episode_steps`, that replace the run's.
      policy: For a run's folder, `'final'` takes its newest weights and `'best'` its best ones.
      deterministic: Whether a run takes its most likely action. Otherwise it draws from the
        distribution that its actor has learned, if it has one.
      eval_max_steps: Cuts an episode. By default, the run's own setting.
      action_mask: Where the legal actions are, as in a run's setting. By default, the run's own.
      trust: Whether to run any code that a folder names, and any op that its export holds.

    Returns:
      The returns, the mean's interval, and the task's own metrics.

    Raises:
      FileNotFoundError: If a folder holds neither a run nor an export.
      ValueError: If the environment is not known, the controller does not fit it, or a folder is
        not trusted.
    """
    choices = Choices(
        env, env_options or {}, policy, deterministic, eval_max_steps, trust, action_mask
    )
    with playbacks([controller], choices) as (playback,):
        return playback.evaluate(episodes, seed)


def compare(
    controller: Named,
    against: Named,
    env: Env = None,
    *,
    episodes: int = PAIRS,
    seed: int = 0,
    env_options: Mapping[str, Any] | None = None,
    policy: str = "final",
    deterministic: bool = True,
    eval_max_steps: int | None = None,
    action_mask: str | None = None,
    trust: bool = False,
) -> Comparison:
    """Plays two controllers on the same episodes, and says whether the first is the better one.

    Args:
      controller: As for `evaluate`.
      against: Another such. A run plays the most likely actions of its newest weights.
      env: By default, that of the first of the two which is a run. Its options hold for both.
      episodes: How many each plays.
      seed: Episode `i` gets `seed + i`, for both.
      env_options: As for `evaluate`.
      policy: As for `evaluate`, and for `controller` alone.
      deterministic: Likewise.
      eval_max_steps: As for `evaluate`.
      action_mask: As for `evaluate`.
      trust: As for `evaluate`, and for both.

    Returns:
      Both scores, their paired difference with its interval, and the verdict.

    Raises:
      FileNotFoundError, ValueError: As for `evaluate`.
    """
    choices = Choices(
        env, env_options or {}, policy, deterministic, eval_max_steps, trust, action_mask
    )
    with playbacks([controller, against], choices) as (first, second):
        names = first.controller.name, second.controller.name
        return scores.paired(names, first.evaluate(episodes, seed), second.evaluate(episodes, seed))


def estimate(
    run: str | os.PathLike[str] | Run,
    logs: Any = None,
    columns: Mapping[str, Any] | None = None,
    *,
    policy: str = "final",
    deterministic: bool = True,
    seed: int = 0,
    trust: bool = False,
) -> Estimate:
    """Estimates the return of a run's policy from logged episodes, without playing it.

    Args:
      run: An open `Run`, or a run's folder. It may have learned in an environment.
      logs: A CSV or Parquet file, a data frame, a `datasets.Table`, or a dataset or its folder. By
        default, those that the run learned from. No episode that it learned from is scored.
      columns: For a table, the keywords of `datasets.from_table`. By default, the run's own.
      policy: As for `evaluate`.
      deterministic: Likewise.
      seed: Of the actions that are drawn, if any are.
      trust: As for `evaluate`.

    Returns:
      The estimate with its interval, the logged return, the verdict, and whether the logs cover
      what the policy does.

    Raises:
      FileNotFoundError: If there is no such run, or no such logs.
      ValueError: If the logs cannot be read, are too few, or do not fit the run's spaces.
    """
    folder = None if isinstance(run, Run) else _folder(run)
    if not (isinstance(run, Run) or (folder and not (folder / "saved_model.pb").exists())):
        raise ValueError(f"Only a run can be estimated from logs. Give its folder, not {run}.")
    choices = Choices(policy=policy, trust=trust, needs_agent=True)
    with _opened(run, choices) as trained:
        assert isinstance(trained, Trained)
        components = trained.components
        assert components is not None
        if (
            isinstance(run, Run)
            and isinstance(run._live.judge, LogJudge)
            and logs is columns is None
        ):
            judge = run._live.judge
        else:
            source = components.config.logs if logs is None else logs
            split = components.split(components.open_logs(source, columns))
            judge = LogJudge(components, lambda: split)
        return judge.estimate(seed, deterministic)


class Choices(NamedTuple):
    """The arguments of `evaluate`, and those that only the command has.

    Attributes:
      teaches: Whether the episodes may become demonstrations, and so must show no held-out data.
      needs_agent: Whether a run must be built again, though its export is current.
      plays: Whether episodes are scored. If not, a run that learned from logs needs no `env`.
    """

    env: Env = None
    env_options: Mapping[str, Any] = {}
    policy: str = "final"
    deterministic: bool = True
    eval_max_steps: int | None = None
    trust: bool = False
    action_mask: str | None = None
    teaches: bool = False
    needs_agent: bool = False
    plays: bool = True


@contextlib.contextmanager
def playbacks(controllers: list[Named], choices: Choices) -> Iterator[list[Playback]]:
    """All on one task. Only the first takes the choices that are about a policy."""
    if choices.action_mask is not None:
        settings_of(Preset)["action_mask"].checked(choices.action_mask)
    settings, unconfirmed = _task_of(controllers, choices)
    with contextlib.ExitStack() as stack:
        stack.enter_context(unconfirmed.guard())
        opened = []
        for place, named in enumerate(controllers):
            own = Choices(choices.env, trust=choices.trust) if place else choices
            opened.append(stack.enter_context(_opened(named, own)))
        yield [_playback(each, settings, choices) for each in opened]


@contextlib.contextmanager
def beside(run: Run, controller: Named, trust: bool) -> Iterator[Playback]:
    """On the task that `run` is evaluated on."""
    settings, _ = _task_of([run], Choices())
    with _opened(controller, Choices(settings["env"], trust=trust)) as opened:
        yield _playback(opened, settings, Choices())


def _playback(controller: Controller, settings: Mapping[str, Any], choices: Choices) -> Playback:
    """On the task that a run with these settings is evaluated on, as far as the choices keep it."""
    env = _config.find_env(choices.env or settings["env"])
    task, options = _registry.describe(env), dict[str, Any]()
    options["max_episode_steps"] = settings.get("max_episode_steps") or None
    options["attempts"] = settings.get("attempts", 1)
    own = settings if _is_same_env(env, settings) else {}
    options.update(own.get("env_options", {}))
    if not (choices.teaches and task.hides_data):
        options.update({**task.held_out, **own.get("eval_env_options", {})})
    action_mask = choices.action_mask or settings.get("action_mask")
    return Playback(
        controller,
        env,
        {**options, **choices.env_options},
        action_mask if action_mask in ("mask", "none") else "auto",
        choices.eval_max_steps or settings.get("eval_max_steps", Preset.eval_max_steps),
    )


def run_of(named: Named) -> files.StoredConfig | None:
    """What the run stored whose folder, or export, this names."""
    if (folder := _folder(named)) is None:
        return None
    if not (folder / "saved_model.pb").exists():
        return files.read_config(folder)
    parent = folder.resolve().parent
    return files.read_config(parent) if (parent / records.CONFIG).exists() else None


def _folder(named: Named) -> Path | None:
    if not isinstance(named, str | os.PathLike) or named == Chance.name:
        return None
    path = Path(named).expanduser()
    is_code = isinstance(named, str) and ":" in named and not (path.drive or path.exists())
    return None if is_code else path


def _task_of(controllers: list[Named], choices: Choices) -> tuple[Mapping[str, Any], Unconfirmed]:
    """The settings of the first that is a run with a task."""
    logged: Mapping[str, Any] = {}
    for named in controllers:
        if isinstance(named, Run):
            if isinstance(named.settings, Offline):
                logged = named.settings.spaces
                continue
            return {**vars(named.settings), "env": named._live.components.config.env}, Unconfirmed()
        if stored := run_of(named):
            if stored.settings.get("env") == Offline.env and "spaces" in stored.settings:
                logged = stored.settings["spaces"]
                continue
            names = [] if choices.trust else ["env_options", "eval_env_options"]
            names += [] if choices.trust or choices.env else ["env"]
            unconfirmed = Unconfirmed(stored.folder, {n: stored.settings.get(n) for n in names})
            unconfirmed.check(["env"])
            return stored.settings, unconfirmed
    if logged and not choices.env:
        if choices.plays:
            raise ValueError(NO_ENVIRONMENT)
        return {"env": spaces.StandIn(logged)}, Unconfirmed()
    if not choices.env:
        raise ValueError(
            f"{controllers[0]} is no run, and in no run's folder, so pass env (--env)."
        )
    return {}, Unconfirmed()


def _is_same_env(env: Env, settings: Mapping[str, Any]) -> bool:
    """A script's classes get the script's name once it is imported."""
    stored, given = (_imports.reference(each or "") for each in (settings.get("env"), env))
    if "__main__" in (stored.partition(":")[0], given.partition(":")[0]):
        return stored.partition(":")[2] == given.partition(":")[2]
    return stored == given


@contextlib.contextmanager
def _opened(named: Named, choices: Choices) -> Iterator[Controller]:
    if choices.policy not in files.EXPORTS:
        raise ValueError(f"policy must be 'final' or 'best', not {choices.policy!r}.")
    folder = _folder(named)
    is_run = folder is not None and not (folder / "saved_model.pb").exists()
    if choices.policy != "final" and not is_run:
        raise ValueError("policy chooses between the two of a run's folder. Leave it out.")
    if not (choices.deterministic or is_run or isinstance(named, Run)):
        raise ValueError("Only a run can draw its actions. Give its folder, not an export.")
    if isinstance(named, Run):
        components = named._live.components
        name = str(named.root_dir or components.config.agent)
        yield Trained(name, _acting(components, choices), named.steps, components)
    elif folder and is_run:
        with _newest(str(named), stored := files.read_config(folder), choices) as trained:
            if trained.step < 0 and choices.policy == "final" and stored.finished:
                trained.step = stored.steps
            yield trained
    elif folder:
        yield Trained.exported(str(named), folder, choices.trust)
    elif named == Chance.name:
        yield Chance()
    elif isinstance(named, str) or callable(named):
        yield Rule(_imports.reference(named), _imports.rebuild(named, "controller"))
    else:
        raise TypeError(f"A controller is a run, a folder, a class or 'random', not {named!r}.")


@contextlib.contextmanager
def _newest(name: str, stored: files.StoredConfig, choices: Choices) -> Iterator[Trained]:
    """A run exports only when it ends. While it trains, or after a kill, a checkpoint is newer."""
    folder, path = stored.folder, stored.folder / files.EXPORTS[choices.policy]
    if checkpoints.newest_step(folder) < 0 and not path.exists():
        raise ValueError(f"{folder} has no checkpoint yet, and no {path.name}.")
    if (
        path.exists()
        and _has_exported(stored)
        and choices.deterministic
        and not choices.needs_agent
    ):
        yield Trained.exported(name, path, choices.trust)
        return
    env = choices.env if _is_same_env(choices.env, stored.settings) else None
    config = _config.choose(None, env, {"actors": 0}, stored, trust=choices.trust)
    with config.unconfirmed.guard():
        components = RunComponents(config)
    try:
        step = RunStore(components, Loop(components.steps)).read_policy(folder, choices.policy)
        yield Trained(name, _acting(components, choices), step, components)
    finally:
        components.randomness.close()
        components.adapter.batch.close()


def _has_exported(stored: files.StoredConfig) -> bool:
    """Whether the exports are as new as the newest checkpoint."""
    newest = checkpoints.newest_step(stored.folder)
    if newest < 0 or stored.finished or stored.stopped_early:
        return True
    # At step 0 the step tells nothing, since updates on demonstrations leave it there.
    return 0 < newest <= export.stored_step(stored.folder / files.EXPORTS["final"])


def _acting(components: RunComponents, choices: Choices) -> Any:
    return components.policy if choices.deterministic else drawing(components.policy)
