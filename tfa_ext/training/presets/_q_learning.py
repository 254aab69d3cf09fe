"""What the Q-learning presets share: ε, and the network without input layers."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from tfa_ext._system import _defaults
from tfa_ext._system._setting import EXPLORATION, FIRST, NETWORK, Sizes, setting
from tfa_ext.training.presets._parts import Context, input_spec
from tfa_ext.training.presets._values import ValueLearning

WITH_MEMORY = "rnn_sizes", lambda preset: preset.rnn_sizes


def memory_setting(defaults: Mapping[str, Any]) -> Any:
    listed = ", ".join(
        f"{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
        for name, value in defaults.items()
    )
    return setting(False, f"start from the defaults for long memory: {listed}", topic=FIRST)


def layer_norm_setting(default: bool) -> Any:
    return setting(default, "use layer norm in the dense layers", topic=NETWORK)


@dataclasses.dataclass(frozen=True)
class QLearning(ValueLearning):
    epsilon: float = setting(
        _defaults.LambdaDqn.epsilon,
        "the final probability of a random action",
        low=0,
        high=1,
        may_change=True,
        topic=EXPLORATION,
    )
    epsilon_steps: int | None = setting(
        10_000,
        "steps over which epsilon decays from 1; none uses the agent's own schedule, in updates",
        low=0,
        may_change=True,
        topic=EXPLORATION,
    )

    _epsilon_updates: ClassVar[int] = _defaults.LambdaDqn.epsilon_updates

    def _epsilon(self, context: Context, spread: float = 0.0) -> Callable[[], Any]:
        from tfa_ext.agents._common.schedules import Exploration

        length, clock = self._epsilon_updates, context.updates
        if self.epsilon_steps is not None:
            length, clock = self.epsilon_steps, context.steps
        return Exploration(self.epsilon, spread, length, clock, self.num_envs)

    def _q_network(self, context: Context, rnn_sizes: Sizes = (), **options: Any) -> Any:
        from tfa_ext import networks

        return networks.RecurrentQNetwork(
            input_spec(context),
            context.action_spec,
            input_fc_layer_params=(),
            rnn_size=rnn_sizes,
            output_fc_layer_params=self.hidden_sizes,
            encoder=context.encoder,
            action_record=False,
            changes=False,
            shortcut=False,
            **options,
        )
