"""Adapters that keep padding out of the updates of TF-Agents' own agents."""

from tf_agents import agents

from tfa_ext.shapes._batching import AnyOuterDims
from tfa_ext.shapes._stock_agents import bootstrapping, whole_episodes

# A subclass comes before its base.
_ADAPTERS = {
    agents.CategoricalDqnAgent: bootstrapping.CategoricalDqn,
    agents.DqnAgent: bootstrapping.Dqn,
    agents.SacAgent: bootstrapping.Sac,
    agents.Td3Agent: bootstrapping.ActorCritic,
    agents.DdpgAgent: bootstrapping.Ddpg,
    agents.BehavioralCloningAgent: whole_episodes.Cloning,
    agents.ReinforceAgent: whole_episodes.Reinforce,
    agents.PPOAgent: whole_episodes.Ppo,
}


def adapter_for(agent: agents.TFAgent) -> type:
    """The class to place before the agent's own."""
    fitting = (adapter for stock, adapter in _ADAPTERS.items() if isinstance(agent, stock))
    return next(fitting, AnyOuterDims)
