"""Agents that train on sequences: padded whole episodes, or windows with stored state."""

from tfa_ext.agents._lambda_dqn import LambdaDqnAgent
from tfa_ext.agents._recurrent_dqn import RecurrentDqnAgent
from tfa_ext.agents._recurrent_sac import RecurrentSacAgent

__all__ = ["LambdaDqnAgent", "RecurrentDqnAgent", "RecurrentSacAgent"]
