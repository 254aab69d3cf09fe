"""Portfolio allocation. `environments.load("Portfolio-v0")` batches this environment."""

from tfa_ext.environments.portfolio._env import PortfolioEnv

__all__ = ["PortfolioEnv"]
