"""Portfolio allocation. `environments.load("Portfolio-v0")` batches this environment."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfa_ext.environments.portfolio._env import PortfolioEnv

__all__ = ["PortfolioEnv"]

__getattr__, __dir__, _ = lazy_loader.attach(__name__, submod_attrs={"_env": ["PortfolioEnv"]})
