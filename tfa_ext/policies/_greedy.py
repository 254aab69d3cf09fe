"""Shows TF-Agents' tools which policy holds all that an agent's policies read."""

from typing import Any

from tf_agents.policies import GreedyPolicy, TFPolicy


@GreedyPolicy.register
class GreedyTwin(TFPolicy):
    """A first base class for a policy that acts as `exploring` does when that does not explore.

    `PolicySavedModelTrigger` checkpoints a `GreedyPolicy`'s `wrapped_policy`, and every saved
    policy takes its variables from there by position. So the variables of `exploring` must begin
    with this policy's. A real wrapper would put the others, such as a critic's, into each export.
    """

    def __init__(self, *args: Any, exploring: TFPolicy) -> None:
        super().__init__(*args)
        # A function keeps its variables out of this policy's.
        self._exploring = lambda: exploring

    @property
    def wrapped_policy(self) -> TFPolicy:
        return self._exploring()
