"""The preset of a run that learns from logs, with no environment."""

import dataclasses
from typing import Any, ClassVar

from tfa_ext._system._paths import absolute
from tfa_ext._system._setting import (
    EVALUATION,
    FIRST,
    LEARNING,
    NETWORK,
    TASK,
    Code,
    Sizes,
    setting,
)
from tfa_ext.training.presets._base import Compiled
from tfa_ext.training.presets._parts import Context, Parts, input_spec

IN_MEMORY = "<in memory>"
"""What a run stores for logs that are no file."""
_MEMORY = "rnn_sizes", lambda preset: preset.rnn_sizes


@dataclasses.dataclass(frozen=True)
class Offline(Compiled):
    """What `--logs` trains: advantage-weighted cloning with memory, for any one kind of action.

    Its steps are updates, and its evaluations are estimates on held-out episodes.
    """

    env: str = "logs"
    logs: str = setting(
        "",
        "a CSV or Parquet file, or a Minari dataset's folder, to learn from with no environment",
        convert=lambda path: path if path == IN_MEMORY else absolute(path),
        may_change=True,
        topic=FIRST,
    )
    columns: dict[str, Any] = setting(
        {}, "for a table, the keywords of datasets.from_table, as JSON", topic=FIRST
    )
    spaces: dict[str, Any] = setting(
        {}, "the specs and categories that the logs showed, and which are held out", topic=TASK
    )
    held_out: float = setting(
        0.3,
        "the share of episodes not learned from; a third of them choose best_policy",
        above=0,
        high=0.9,
        topic=EVALUATION,
    )
    normalize_observations: bool = True
    previous_action_reward: bool = True
    eval_interval: int = 200
    gamma: float = setting(0.99, "the discount", low=0, high=0.999, topic=LEARNING)
    learning_rate: float = 3e-3
    learning_rate_half_life: int = setting(
        300, "steps in which it halves, or 0 for never", low=0, may_change=True, topic=LEARNING
    )
    inverse_temperature: float = setting(
        3.0,
        "how strongly the policy prefers the better logged actions; 0 clones them all",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    rnn_sizes: Sizes = setting(
        (64,), "floats in each layer of memory; empty gives none", low=1, topic=NETWORK
    )
    cell: Code = setting(
        "hybrid", "their kind, by name or as module:Class", needs=_MEMORY, topic=NETWORK
    )
    memory_gain: float = setting(
        0.3, "multiplies the memory's output", above=0, needs=_MEMORY, topic=NETWORK
    )
    hidden_sizes: Sizes = setting((64, 64), "dense layers after the memory", low=1, topic=NETWORK)

    default_steps: ClassVar[int] = 600
    unused: ClassVar[tuple[str, ...]] = (
        *("env", "env_options", "num_envs", "actors", "max_episode_steps", "attempts"),
        *("self_play", "self_play_pool", "self_play_interval"),
        *("eval_episodes", "eval_seed", "eval_env_options", "eval_max_steps"),
    )
    """The settings that only an environment gives an effect."""

    def build(self, context: Context) -> Parts:
        from tfa_ext.agents._common import schedules
        from tfa_ext.agents._offline.cloning import CloningAgent

        rate = schedules.halving(self.learning_rate, self.learning_rate_half_life, context.updates)
        agent = self.make_agent(
            CloningAgent,
            time_step_spec=context.time_step_spec,
            action_spec=context.action_spec,
            actor=self.network(input_spec(context), context.action_spec, context.encoder),
            optimizer=schedules.adam(rate),
            splitter=context.splitter,
            train_step_counter=context.updates,
            diagnostics=context.diagnostics,
        )
        return Parts(agent, None, metrics={"learning_rate": rate})

    def network(self, spec: Any, action_spec: Any, encoder: Any) -> Any:
        """Makes an actor.

        Args:
          spec: Of the observation, without any mask.
          action_spec: As the agent chooses it.
          encoder: As in a `Context`.

        Returns:
          A `networks.RecurrentActorNetwork`.
        """
        from tfa_ext import networks

        return networks.RecurrentActorNetwork(
            spec,
            action_spec,
            encoder=encoder,
            rnn_size=self.rnn_sizes,
            cell=self.cell,
            output_fc_layer_params=self.hidden_sizes,
            action_record=False,
            # Stored weights were learned on unscaled features.
            shortcut_width=0,
            layer_norm=True,
            memory_gain=self.memory_gain,
        )
