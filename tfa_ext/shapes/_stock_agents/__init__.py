"""Adapters that keep padding out of the updates of TF-Agents' own agents."""

import types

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
_READ_TRANSITIONS = (bootstrapping.Dqn, bootstrapping.CategoricalDqn, bootstrapping.ActorCritic)


def adapter_for(agent: agents.TFAgent) -> type:
    """The class to place before the agent's own."""
    fitting = (adapter for stock, adapter in _ADAPTERS.items() if isinstance(agent, stock))
    return next(fitting, AnyOuterDims)


def adapt(agent: agents.TFAgent) -> agents.TFAgent:
    """See `shapes.accept_any_outer_dims`."""
    if not isinstance(agent, AnyOuterDims):
        bases = adapter_for(agent), type(agent)
        agent.__class__ = types.new_class(type(agent).__name__, bases)
    return agent


def adapt_to_windows(agent: agents.TFAgent, jit_compile: bool) -> None:
    """Adapts a stock off-policy agent that would misread an episode's end within a window."""
    adapter, length = adapter_for(agent), agent.train_sequence_length
    is_dqn = adapter is bootstrapping.Dqn
    if not issubclass(adapter, _READ_TRANSITIONS) or length == 2 or (is_dqn and length is None):
        return
    if jit_compile and not is_dqn:
        raise ValueError(
            f"{type(agent).__name__} would learn from padding, and XLA cannot compile the adapter "
            "that keeps it out. Drop jit_compile, or give the buffer episode_ends='skip'."
        )
    adapt(agent)
