"""Agents that train on sequences: padded whole episodes, windows with stored state, or rollouts."""

from tfa_ext.agents._lambda_dqn import LambdaDqnAgent
from tfa_ext.agents._natural_gradient import NpgAgent, TrpoAgent
from tfa_ext.agents._policy_gradient import A2cAgent, PpoAgent, ReinforceAgent
from tfa_ext.agents._recurrent_dqn import RecurrentDqnAgent
from tfa_ext.agents._recurrent_sac import RecurrentSacAgent

__all__ = [
    "A2cAgent",
    "LambdaDqnAgent",
    "NpgAgent",
    "PpoAgent",
    "RecurrentDqnAgent",
    "RecurrentSacAgent",
    "ReinforceAgent",
    "TrpoAgent",
]
