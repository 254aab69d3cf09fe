"""Agents that train on sequences: whole episodes, windows with stored state, or rollouts."""

from tfa_ext.agents._common.diagnostics import Diagnostics
from tfa_ext.agents._on_policy.base import OnPolicyAgent, OnPolicyLossInfo
from tfa_ext.agents._on_policy.natural_gradient import NpgAgent, TrpoAgent
from tfa_ext.agents._on_policy.policy_gradient import A2cAgent, PpoAgent, ReinforceAgent
from tfa_ext.agents._on_policy.rollout import Rollout
from tfa_ext.agents._q.base import QLossInfo
from tfa_ext.agents._q.lambda_dqn import LambdaDqnAgent
from tfa_ext.agents._q.pqn import PqnAgent
from tfa_ext.agents._q.recurrent_dqn import RecurrentDqnAgent
from tfa_ext.agents._sac.agent import RecurrentSacAgent, SacLossInfo
from tfa_ext.agents._stock import ActorCriticLossInfo

__all__ = [
    "A2cAgent",
    "ActorCriticLossInfo",
    "Diagnostics",
    "LambdaDqnAgent",
    "NpgAgent",
    "OnPolicyAgent",
    "OnPolicyLossInfo",
    "PpoAgent",
    "PqnAgent",
    "QLossInfo",
    "RecurrentDqnAgent",
    "RecurrentSacAgent",
    "ReinforceAgent",
    "Rollout",
    "SacLossInfo",
    "TrpoAgent",
]
