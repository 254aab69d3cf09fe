"""Keeps a folder from choosing the code that runs. Its `config.json` may come from anyone."""

from collections.abc import Mapping

from tfa_ext.training._storage.files import StoredConfig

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
        "networks": ("FieldEncoder", "SymbolEncoder", "AttentionCell"),
        "networks._fields": ("FieldEncoder", "SymbolEncoder"),
        "networks._cells._attention": ("AttentionCell",),
    }.items()
    for name in names
}


def check(config: StoredConfig, unconfirmed: Mapping[str, object]) -> None:
    """`unconfirmed` has the stored values that may name code, and that the caller has not given."""
    named = [
        f"{setting}={value}"
        for setting, value in unconfirmed.items()
        if isinstance(value, str) and ":" in value and value.partition("(")[0] not in _OURS
    ]
    if named:
        raise ValueError(
            f"Opening {config.folder} would import and call code that it names: "
            f"{', '.join(named)}. Name that code again yourself or, if you would run whatever the "
            "folder says, pass trust=True (--trust to a command)."
        )
