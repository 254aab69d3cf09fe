"""Janggi, Korean chess. `environments.load("Janggi-v0")` batches this environment."""

from typing import TYPE_CHECKING

from tfa_ext import _imports

if TYPE_CHECKING:
    from tfa_ext.environments.janggi._env import JanggiEnv
    from tfa_ext.environments.janggi._network import BoardEncoder

__all__ = ["BoardEncoder", "JanggiEnv"]

__getattr__, __dir__ = _imports.lazy_exports(
    __name__, {"BoardEncoder": "_network", "JanggiEnv": "_env"}
)
