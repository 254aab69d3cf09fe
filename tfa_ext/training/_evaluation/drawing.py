"""The policy that draws its actions from the distribution which an agent has learned."""

from tf_agents.agents import DdpgAgent, DqnAgent, Td3Agent
from tf_agents.policies import TFPolicy

from tfa_ext.agents._q.base import QAgent
from tfa_ext.policies._normalizing import normalizing
from tfa_ext.training._components import RunComponents


def drawing_policy(components: RunComponents) -> TFPolicy:
    """Like `components.policy`, it acts in the bare environment."""
    agent = components.parts.agent
    if isinstance(agent, QAgent | DqnAgent | DdpgAgent | Td3Agent):
        raise ValueError(
            f"{components.config.agent} learns one action for each state, and no distribution to "
            "draw from. Leave out deterministic=False (--sample), or train an agent such as ppo."
        )
    policy = normalizing(agent.collect_policy, components._own_normalizer)
    return components.adapter.on_bare_env(policy)
