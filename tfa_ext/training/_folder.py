"""A run's folder: its lock, its settings and its exports."""

import dataclasses
import json
import platform
import shutil
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

import tfa_ext
from tfa_ext import _run_files
from tfa_ext.training import _settings

EXPORTS = {"final": "policy", "best": "best_policy"}
SERVER_FOLDER, SERVER_CONFIG = "replay", "server.json"
_PACKAGES = ("tensorflow", "tf-agents", "numpy", "gym", "gymnasium", "envpool")


def stored_settings(folder: Path, name: str = _run_files.CONFIG) -> tuple[str, Any]:
    """The agent's name and settings of the run in `folder`."""
    path = folder / name
    if not path.exists():
        raise FileNotFoundError(f"{folder} holds no run: it has no {name}.")
    config = _run_files.read_versioned(path)
    return config["agent"], _settings.build(config["agent"], config["settings"])


def has_actors(folder: Path) -> bool | None:
    """Whether actors feed the run in `folder`, or `None` if it holds no run."""
    path = folder / _run_files.CONFIG
    return _run_files.read_versioned(path).get("actors", False) if path.exists() else None


def check_same_replay(folder: Path, actors: bool) -> None:
    if has_actors(folder) is (not actors):
        held, fix = ("its checkpoints", "without") if actors else ("a Reverb server", "with")
        raise ValueError(
            f"The run in {folder} keeps its experience in {held}. Resume it {fix} --actors or "
            "--role, or choose another root_dir."
        )


def check_same_run(folder: Path, agent: str, settings: Any, file: str = _run_files.CONFIG) -> None:
    """Refuses a folder that holds another run, or anything else that we might overwrite."""
    if not (folder / file).exists():
        ours = (_run_files.EVALUATIONS, "checkpoints", *EXPORTS.values())
        if found := [name for name in ours if (folder / name).exists()]:
            raise ValueError(f"{folder} has {found[0]} but no {file}. Choose another root_dir.")
        return
    stored_agent, stored = stored_settings(folder, file)
    before = {"agent": stored_agent, **_as_json(stored)}
    now = {"agent": agent, **_as_json(settings)}
    names = ["agent"] if agent != stored_agent else now
    conflicts = [
        f"{name} is {before[name]!r} there, not {now[name]!r}"
        for name in names
        if before[name] != now[name] and name not in _settings.FREE_TO_CHANGE
    ]
    if conflicts:
        raise ValueError(
            f"{folder} holds a run with other settings: {'; '.join(conflicts)}. Repeat its "
            "settings to resume it, or choose another root_dir."
        )


def lock(folder: Path) -> filelock.BaseFileLock:
    """Takes the folder. The system lets go of it when the process dies, however it dies."""
    folder.mkdir(parents=True, exist_ok=True)
    held = filelock.FileLock(folder / ".lock", thread_local=False)
    try:
        held.acquire(timeout=0)
    except filelock.Timeout:
        raise RuntimeError(
            f"Another process is training in {folder}. Stop it, or choose another root_dir."
        ) from None
    return held


def write_config(folder: Path, agent: str, settings: Any, file: str, **state: Any) -> None:
    versions = {"python": platform.python_version(), "tfa-ext": tfa_ext.__version__}
    for package in _PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    content = {"agent": agent, **state, "settings": _as_json(settings), "versions": versions}
    _run_files.write_versioned(folder / file, content)


def replace_directory(target: Path, write: Callable[[Path], None]) -> None:
    """Has `write` fill a new directory, and only then puts that in the place of `target`."""
    draft, old = (target.with_name(f".{target.name}.{kind}") for kind in ("partial", "old"))
    try:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        if target.exists():
            shutil.rmtree(old, ignore_errors=True)
            target.rename(old)
        draft.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _as_json(settings: Any) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dataclasses.asdict(settings)))
    except TypeError as error:
        raise ValueError(f"env_options must be fit for JSON, to be stored: {error}.") from error
