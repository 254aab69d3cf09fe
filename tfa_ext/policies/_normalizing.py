"""Shows a policy normalised observations."""

from tf_agents.policies import GreedyPolicy, TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing import types

from tfa_ext._tf._graph import Nest
from tfa_ext._tf._moments import Normalizer
from tfa_ext.policies._greedy import GreedyTwin
from tfa_ext.policies._wrapping import Wrapping


def normalizing(policy: TFPolicy, normalizer: Normalizer) -> TFPolicy:
    if normalizer.is_idle:
        return policy
    if isinstance(policy, GreedyPolicy):
        exploring = _NormalizingPolicy(policy.wrapped_policy, normalizer)
        return _GreedyNormalizingPolicy(policy, normalizer, exploring=exploring)
    return _NormalizingPolicy(policy, normalizer)


class _NormalizingPolicy(Wrapping):
    def __init__(self, policy: TFPolicy, normalizer: Normalizer) -> None:
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy.policy_state_spec,
            policy.info_spec,
            clip=False,
            emit_log_probability=policy.emit_log_probability,
            automatic_state_reset=False,
            observation_and_action_constraint_splitter=(
                policy.observation_and_action_constraint_splitter
            ),
        )
        self._policy = policy
        self._normalizer = normalizer

    def around(self, policy: TFPolicy) -> TFPolicy:
        return normalizing(policy, self._normalizer)

    def _get_initial_state(self, batch_size: types.Int | None) -> Nest:
        return self._policy.get_initial_state(batch_size)

    def _action(
        self, time_step: TimeStep, policy_state: Nest, seed: types.Seed | None = None
    ) -> PolicyStep:
        return self._policy.action(self._normalizer.apply(time_step), policy_state, seed)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        return self._policy.distribution(self._normalizer.apply(time_step), policy_state)


class _GreedyNormalizingPolicy(GreedyTwin, _NormalizingPolicy):
    pass
