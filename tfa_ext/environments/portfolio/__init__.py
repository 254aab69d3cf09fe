"""Portfolio allocation. `environments.load("Portfolio-v0")` batches this environment."""

from typing import TYPE_CHECKING

from tfa_ext import _imports

if TYPE_CHECKING:
    from tfa_ext.environments.portfolio._env import PortfolioEnv

__all__ = ["PortfolioEnv"]

__getattr__, __dir__ = _imports.lazy_exports(__name__, {"PortfolioEnv": "_env"})
