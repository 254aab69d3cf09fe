"""How the on-policy agents learn. Each field is an argument of the agent, and a flag."""

import dataclasses
import numbers

from tfa_ext._system import _defaults
from tfa_ext._system._setting import (
    EXPLORATION,
    LEARNING,
    NETWORK,
    REPLAY,
    AgentConfig,
    Code,
    setting,
)


@dataclasses.dataclass(frozen=True)
class OnPolicyConfig(AgentConfig):
    learning_rate: float = 1e-3
    learning_rate_steps: int = setting(
        3_000_000,
        "steps over which the learning rate falls linearly towards 0, stopping at a sixteenth; "
        "0 keeps it constant",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    hidden_sizes: tuple[int, ...] = setting(
        (64, 64), "sizes of the tanh layers, which follow any memory", low=1, topic=NETWORK
    )
    rnn_sizes: tuple[int, ...] = setting(
        (),
        "sizes of the recurrent layers; empty gives no memory",
        low=1,
        convert=lambda sizes: (sizes,) if isinstance(sizes, numbers.Integral) else sizes,
        topic=NETWORK,
    )
    cell: Code = setting(  # noqa: RUF009
        _defaults.OnPolicy.cell,
        "the recurrent cell, by name or as module:Class",
        needs=("rnn_sizes", lambda config: config.rnn_sizes),
        topic=NETWORK,
    )
    gae_lambda: float = setting(
        0.95, "the lambda of advantages and of the critic's targets", low=0, high=1, topic=LEARNING
    )
    entropy_regularization: float = setting(
        0.0, "the weight of the entropy bonus", low=0, may_change=True, topic=EXPLORATION
    )
    value_loss_weight: float = setting(
        1.0, "the weight of the critic's squared error", low=0, topic=LEARNING
    )
    critic_l2: float = setting(
        0.0, "the weight of an L2 penalty on the critic's kernels", low=0, topic=LEARNING
    )
    normalize_returns: bool = setting(
        True, "divide the critic's targets by their running standard deviation", topic=LEARNING
    )
    normalize_advantages: bool = setting(
        True, "give each batch's advantages mean 0 and standard deviation 1", topic=LEARNING
    )


@dataclasses.dataclass(frozen=True)
class ReinforceConfig(OnPolicyConfig):
    gae_lambda: float = 1.0


@dataclasses.dataclass(frozen=True)
class A2cConfig(OnPolicyConfig):
    learning_rate: float = 2e-3
    learning_rate_steps: int = 1_000_000
    value_loss_weight: float = 0.5
    gradient_clipping: float = 0.5


@dataclasses.dataclass(frozen=True)
class PpoConfig(OnPolicyConfig):
    learning_rate: float = 3e-4
    value_loss_weight: float = 0.25
    normalize_advantages: bool = False
    gradient_clipping: float = 0.5
    num_epochs: int = setting(10, "passes over a rollout", low=1, may_change=True, topic=LEARNING)
    minibatch_size: int = setting(
        64,
        "transitions in a gradient step; with memory, a step takes whole sequences",
        low=1,
        topic=LEARNING,
    )
    importance_ratio_clipping: float = setting(
        0.2, "the distance from 1 at which a probability ratio is clipped", low=0, topic=LEARNING
    )
    recompute_advantages: bool = setting(
        True, "compute advantages anew in each pass, with the updated critic", topic=LEARNING
    )


@dataclasses.dataclass(frozen=True)
class NaturalGradientConfig(OnPolicyConfig):
    damping: float = setting(0.1, "is added to the Fisher matrix's diagonal", low=0, topic=LEARNING)
    cg_iterations: int = setting(10, "the most conjugate-gradient steps", low=1, topic=LEARNING)
    fisher_ratio: float = setting(
        1.0,
        "the share of a rollout that Fisher-vector products use",
        above=0,
        high=1,
        topic=LEARNING,
    )
    critic_iterations: int = setting(
        20, "the critic's gradient steps in an update", low=1, may_change=True, topic=LEARNING
    )
    value_memory: int = setting(
        1, "how many of the latest rollouts the critic is fitted on", low=1, topic=REPLAY
    )
    shuffle_value_memory: bool = setting(
        True,
        "mix those rollouts, instead of taking them in turn",
        needs=("value_memory above 1", lambda config: config.value_memory > 1),
        topic=REPLAY,
    )
    saturation: float = setting(
        0.01,
        "raise the policy's entropy once episodes have stopped failing, while the rewards' "
        "standard deviation is below this share of their mean; 0 never does",
        low=0,
        high=1,
        may_change=True,
        topic=EXPLORATION,
    )


@dataclasses.dataclass(frozen=True)
class NpgConfig(NaturalGradientConfig):
    step_size: float = setting(
        0.1, "multiplies the natural gradient", low=0, may_change=True, topic=LEARNING
    )


@dataclasses.dataclass(frozen=True)
class TrpoConfig(NaturalGradientConfig):
    max_kl: float = setting(
        0.01, "the highest mean KL divergence of an update", low=0, may_change=True, topic=LEARNING
    )
    max_backtracks: int = setting(
        10,
        "steps that the line search tries; if it accepts none, the actor stays as it was",
        low=1,
        topic=LEARNING,
    )
    backtrack_ratio: float = setting(
        0.8, "each try's length, as a share of the one before", low=0, high=1, topic=LEARNING
    )
