"""A run's folder: its lock, its `config.json`, and directories that are whole or absent."""

import dataclasses
import platform
import shutil
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

import tfa_ext
from tfa_ext.training._storage import records

EXPORTS = {"final": "policy", "best": "best_policy"}
SERVER_FOLDER, SERVER_CONFIG = "replay", "server.json"
_PACKAGES = ("tensorflow", "tf-agents", "numpy", "gym", "gymnasium", "envpool")


@dataclasses.dataclass(frozen=True)
class StoredConfig:
    """What `config.json` or `server.json` says, as plain JSON."""

    folder: Path
    format_version: int
    agent: str
    settings: dict[str, Any]
    steps: int = 0
    finished: bool = False
    stopped_early: bool = False
    actors: bool = False
    changes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # Whether the agent chooses actions in a form of its own. See `ActionCode`.
    recodes_actions: bool = True
    # The settings whose values a migration can tell only from the loaded task.
    unsettled: frozenset[str] = frozenset()


def find_config(folder: Path, file: str = records.CONFIG) -> StoredConfig | None:
    """`None` for a folder that is free. One with files that we might overwrite is refused."""
    if (folder / file).exists():
        return read_config(folder, file)
    ours = (records.EVALUATIONS, "checkpoints", *EXPORTS.values())
    if found := [name for name in ours if (folder / name).exists()]:
        raise ValueError(f"{folder} has {found[0]} but no {file}. Choose another root_dir.")
    return None


def find_server_config(folder: Path) -> StoredConfig | None:
    config = find_config(folder, SERVER_CONFIG)
    return config and dataclasses.replace(config, actors=True)


def read_config(folder: Path, file: str = records.CONFIG) -> StoredConfig:
    path = folder / file
    if not path.exists():
        raise FileNotFoundError(f"{folder} holds no run: it has no {file}.")
    content = records.read_versioned(path)
    if not (isinstance(content.get("settings"), dict) and isinstance(content.get("agent"), str)):
        raise ValueError(f"{path} is damaged: it names no agent, or no settings.")
    known = {field.name for field in dataclasses.fields(StoredConfig)} - {"folder", "unsettled"}
    return StoredConfig(folder, **{name: content[name] for name in known & content.keys()})


def holds_only_results(folder: Path) -> bool:
    """Whether a run has been trained here, and its checkpoints have since been left behind."""
    config = find_config(folder)
    has_export = (folder / EXPORTS["final"]).exists()
    return bool(config and (config.finished or has_export)) and not any(
        folder.glob("checkpoints/step-*")
    )


def write_config(path: Path, agent: str, settings: dict[str, Any], **state: Any) -> None:
    versions = {"python": platform.python_version(), "tfa-ext": tfa_ext.__version__}
    for package in _PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    content = {"agent": agent, **state, "settings": settings, "versions": versions}
    records.write_versioned(path, content)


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


def replace_directory(target: Path, write: Callable[[Path], None]) -> None:
    """Has `write` fill a new directory, and only then puts that in the place of `target`."""
    draft, old = (target.with_name(f".{target.name}.{kind}") for kind in ("partial", "old"))
    try:
        draft.mkdir(parents=True)
        write(draft)
        if target.exists():
            target.rename(old)
        draft.rename(target)
    finally:
        _tidy(draft)
        _tidy(old)


def remove_drafts(folder: Path) -> None:
    """Clears up after a process that was killed while it wrote. Call it under the lock."""
    names = [records.CONFIG, records.EVALUATIONS, records.BASELINE, SERVER_CONFIG]
    names += EXPORTS.values()
    for kind in ("partial", "old"):
        for path in [
            *(folder / f".{name}.{kind}" for name in names),
            *(folder / "checkpoints").glob(f".step-*.{kind}"),
        ]:
            _tidy(path)


def _tidy(path: Path) -> None:
    target = path.with_name(path.stem.removeprefix("."))
    if not path.is_dir():
        path.unlink(missing_ok=True)
    elif path.suffix == ".old" and not target.exists():
        # Its successor never arrived.
        path.rename(target)
    else:
        shutil.rmtree(path)
