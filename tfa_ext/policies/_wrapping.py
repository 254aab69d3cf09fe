"""The layers between an agent's policy and the bare task, as something that can be rebuilt."""

import abc
from collections.abc import Callable

from tf_agents.policies import TFPolicy

from tfa_ext._tf._graph import Nest


class Wrapping(TFPolicy):
    """Changes what `_policy` sees, or the form of its actions. Its info is that policy's."""

    _policy: TFPolicy

    @abc.abstractmethod
    def around(self, policy: TFPolicy) -> TFPolicy:
        """The same layer, around another policy with the same observations and actions."""

    def with_previous_action(self, state: Nest, action: Nest) -> Nest:
        return with_previous_action(self._policy, state, action)


def with_previous_action(policy: TFPolicy, state: Nest, action: Nest) -> Nest:
    """The state that `policy` would have if its last step had chosen `action`."""
    return policy.with_previous_action(state, action) if isinstance(policy, Wrapping) else state


def with_core(policy: TFPolicy, change: Callable[[TFPolicy], TFPolicy]) -> TFPolicy:
    """`policy`, with the agent's own inside it replaced by what `change` makes of that."""
    if isinstance(policy, Wrapping):
        return policy.around(with_core(policy._policy, change))
    return change(policy)
