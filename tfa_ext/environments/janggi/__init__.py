"""Janggi, Korean chess. `environments.load("Janggi-v0")` batches this environment."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfa_ext.environments.janggi._env import JanggiEnv
    from tfa_ext.environments.janggi._network import BoardEncoder
    from tfa_ext.environments.janggi._threats import ThreatEncoder

__all__ = ["BoardEncoder", "JanggiEnv", "ThreatEncoder"]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "_env": ["JanggiEnv"],
        "_network": ["BoardEncoder"],
        "_threats": ["ThreatEncoder"],
    },
)
