"""Environments by name, with time limits that bootstrap, and adapters for other libraries."""

from tfa_ext.environments._gym import GymnasiumWrapper
from tfa_ext.environments._history import PreviousActionRewardWrapper
from tfa_ext.environments._loading import load

__all__ = ["GymnasiumWrapper", "PreviousActionRewardWrapper", "load"]
