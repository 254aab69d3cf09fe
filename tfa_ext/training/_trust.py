"""Keeps a folder from choosing the code that runs. Its `config.json` may come from anyone."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tfa_ext._system import _imports

# Of this package's own names, those that only build a part of a run.
_OURS = {
    f"tfa_ext.{package}:{name}"
    for package, names in {
        "environments.janggi": ("BoardEncoder", "ThreatEncoder", "JanggiEnv"),
        "environments.janggi._network": ("BoardEncoder",),
        "environments.janggi._threats": ("ThreatEncoder",),
        "environments.janggi._env": ("JanggiEnv",),
        "environments.portfolio": ("PortfolioEnv",),
        "environments.portfolio._env": ("PortfolioEnv",),
        "networks": ("FieldEncoder", "AttentionCell"),
        "networks._fields": ("FieldEncoder",),
        "networks._cells._attention": ("AttentionCell",),
    }.items()
    for name in names
}


@dataclasses.dataclass(frozen=True)
class Unconfirmed:
    """The settings for which there is only the folder's word: the caller has not given them."""

    folder: Path = Path()
    values: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def guard(self) -> contextlib.AbstractContextManager[None]:
        """Inside, the importer refuses any name that stands anywhere in these values."""
        return _imports.guarded(self._check_import)

    def check(self, settings: Collection[str]) -> None:
        """Refuses at once, and in one message, those of `settings` that plainly name code."""
        self._refuse(
            name
            for name, value in self.values.items()
            if name in settings and ":" in str(value) and str(value).partition("(")[0] not in _OURS
        )

    def _check_import(self, code: str) -> None:
        if code not in _OURS:
            self._refuse(name for name, value in self.values.items() if code in str(value))

    def _refuse(self, settings: Iterable[str]) -> None:
        if named := [f"{name}={self.values[name]}" for name in settings]:
            raise ValueError(
                f"Opening {self.folder} would import and call code that it names: "
                f"{', '.join(named)}. Name that code again yourself or, if you would run whatever "
                "the folder says, pass trust=True (--trust to a command)."
            )
