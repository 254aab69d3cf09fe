"""Janggi, Korean chess. `environments.load("Janggi-v0")` batches this environment."""

from tfa_ext.environments.janggi._env import JanggiEnv

__all__ = ["JanggiEnv"]
