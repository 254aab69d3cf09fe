"""Each agent's settings and defaults. Every field is a flag of `tfa-train`."""

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any

from tfa_ext.training import _setting_rules

Sizes = tuple[int, ...]

FREE_TO_CHANGE = ("checkpoint_seconds",)
"""Settings that do not affect a run's results, and so may differ when it resumes."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """What every run has."""

    env: str = "Alternation-v0"
    seed: int = 0
    num_envs: int = 1
    max_episode_steps: int = 0
    env_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    normalize_observations: bool = False
    previous_action_reward: bool = False
    eval_interval: int = 5000
    eval_episodes: int = 10
    eval_max_steps: int = 27_000
    checkpoint_seconds: float = 60.0
    gamma: float = 0.99
    learning_rate: float = 1e-3


@dataclasses.dataclass(frozen=True)
class OffPolicy(Settings):
    learning_rate_half_life: int = 0
    buffer_size: int = 200_000
    batch_size: int = 64
    warmup_steps: int = 1000
    reward_scale: float = 1.0
    hidden_sizes: Sizes = (64, 64)


@dataclasses.dataclass(frozen=True)
class Replay(OffPolicy):
    updates_per_step: float = 0.5
    updates_at_once: int = 1
    target_tau: float = 0.02
    priority_exponent: float = 0.0
    importance_exponent: float = 0.6
    her: bool = False
    her_strategy: str = "future"
    her_goals: int = 4


@dataclasses.dataclass(frozen=True)
class QLearning(OffPolicy):
    epsilon: float = 0.05
    epsilon_steps: int = 10_000


@dataclasses.dataclass(frozen=True)
class Dqn(QLearning, Replay):
    normalize_observations: bool = True
    learning_rate_half_life: int = 15_000
    n_step: int = 3
    updates_at_once: int = 8
    xla: bool = True


@dataclasses.dataclass(frozen=True)
class DqnRnn(QLearning, Replay):
    gamma: float = 0.95
    learning_rate: float = 3e-3
    batch_size: int = 16
    updates_per_step: float = 0.02
    target_tau: float = 0.1
    hidden_sizes: Sizes = (32,)
    input_sizes: Sizes = (32,)
    rnn_sizes: Sizes = (32,)
    sequence_length: int = 0


@dataclasses.dataclass(frozen=True)
class Recurrent(Replay):
    normalize_observations: bool = True
    previous_action_reward: bool = True
    target_tau: float = 0.05
    batch_size: int = 32
    input_sizes: Sizes = (32,)
    rnn_sizes: Sizes = (32,)
    cell: str = "lstm"
    sequence_length: int = 16
    burn_in: int = 4
    stored_state: bool = True
    stride: int = 4
    n_step: int = 3


@dataclasses.dataclass(frozen=True)
class RecurrentDqn(Recurrent, QLearning):
    num_envs: int = 8
    learning_rate: float = 2e-3
    learning_rate_half_life: int = 30_000
    updates_per_step: float = 0.0625
    hidden_sizes: Sizes = (64,)
    # Overlapping windows hold an episode's first steps less often, which are then learned late.
    stride: int = 16
    epsilon: float = 0.2
    epsilon_spread: float = 2.0
    dueling: bool = True
    value_rescaling: bool = True


@dataclasses.dataclass(frozen=True)
class RecurrentSac(Recurrent):
    num_envs: int = 4
    gamma: float = 0.95
    learning_rate: float = 3e-3
    learning_rate_half_life: int = 25_000
    batch_size: int = 20
    updates_per_step: float = 0.1
    reward_scale: float = 0.2
    sequence_length: int = 12
    burn_in: int = 6
    stride: int = 2
    initial_alpha: float = 0.1
    entropy_share: float = 0.7


@dataclasses.dataclass(frozen=True)
class Control(Replay):
    """Actions are uniformly random during `warmup_steps`."""

    eval_interval: int = 10_000
    buffer_size: int = 1_000_000
    batch_size: int = 256
    warmup_steps: int = 25_000
    hidden_sizes: Sizes = (256, 256)
    updates_per_step: float = 1.0
    target_tau: float = 0.005
    n_step: int = 1


@dataclasses.dataclass(frozen=True)
class Ddpg(Control):
    exploration_noise: float = 0.1


@dataclasses.dataclass(frozen=True)
class FetchDdpg(Ddpg):
    num_envs: int = 4
    normalize_observations: bool = True
    eval_interval: int = 5000
    gamma: float = 0.95
    batch_size: int = 512
    updates_per_step: float = 0.1
    her_goals: int = 8


@dataclasses.dataclass(frozen=True)
class Td3(Ddpg):
    learning_rate: float = 3e-4
    warmup_steps: int = 10_000
    target_noise: float = 0.2
    target_noise_clip: float = 0.5
    actor_update_period: int = 2


@dataclasses.dataclass(frozen=True)
class Sac(Control):
    warmup_steps: int = 10_000
    initial_alpha: float = 0.2
    tune_alpha: bool = False


@dataclasses.dataclass(frozen=True)
class LambdaDqn(QLearning):
    num_envs: int = 4
    normalize_observations: bool = True
    learning_rate_half_life: int = 25_000
    rnn_sizes: Sizes = ()
    lambda_: str = "0.8"
    estimator: str = "peng"
    max_td_error: float = 0.025
    gradient_clipping: float = 10.0
    cache_size: int = 6400
    block_size: int = 50
    entry_length: int = 1
    refresh_period: int = 400
    refresh_unit: str = "steps"
    updates_per_refresh: int = 0
    priorities: str = "uniform"
    priority_strength: float = 0.1
    priority_steps: int = 0


@dataclasses.dataclass(frozen=True)
class JanggiLambdaDqn(LambdaDqn):
    env_options: dict[str, Any] = dataclasses.field(
        default_factory=lambda: {"material_reward": 0.1}
    )
    num_envs: int = 16
    normalize_observations: bool = False
    eval_interval: int = 20_000
    eval_episodes: int = 32
    gamma: float = 0.8
    learning_rate: float = 2e-3
    learning_rate_half_life: int = 100_000
    buffer_size: int = 250_000
    hidden_sizes: Sizes = (32, 32)
    epsilon_steps: int = 50_000
    lambda_: str = "median"
    cache_size: int = 6400
    block_size: int = 100
    refresh_period: int = 40
    refresh_unit: str = "episodes"
    priorities: str = "median"
    priority_steps: int = 200_000


@dataclasses.dataclass(frozen=True)
class OnPolicy(Settings):
    """Apart from `rollout_length`, `rnn_sizes` and `xla`, these are the agents' arguments."""

    num_envs: int = 16
    normalize_observations: bool = True
    eval_interval: int = 50_000
    rollout_length: int = 64
    learning_rate_steps: int = 3_000_000
    hidden_sizes: Sizes = (64, 64)
    rnn_sizes: Sizes = ()
    gae_lambda: float = 0.95
    entropy_regularization: float = 0.0
    value_loss_weight: float = 1.0
    critic_l2: float = 0.0
    normalize_returns: bool = True
    normalize_advantages: bool = True
    gradient_clipping: float = 0.0
    xla: bool = True


@dataclasses.dataclass(frozen=True)
class Reinforce(OnPolicy):
    num_envs: int = 64
    rollout_length: int = 32
    gae_lambda: float = 1.0


@dataclasses.dataclass(frozen=True)
class A2c(OnPolicy):
    rollout_length: int = 5
    learning_rate: float = 7e-4
    entropy_regularization: float = 0.01
    value_loss_weight: float = 0.5
    normalize_advantages: bool = False
    gradient_clipping: float = 0.5


@dataclasses.dataclass(frozen=True)
class Ppo(OnPolicy):
    num_envs: int = 64
    rollout_length: int = 32
    learning_rate: float = 3e-4
    value_loss_weight: float = 0.25
    normalize_advantages: bool = False
    gradient_clipping: float = 0.5
    num_epochs: int = 10
    minibatch_size: int = 64
    importance_ratio_clipping: float = 0.2


@dataclasses.dataclass(frozen=True)
class NaturalGradient(OnPolicy):
    damping: float = 0.1
    cg_iterations: int = 10
    fisher_ratio: float = 1.0
    critic_iterations: int = 20
    value_memory: int = 1
    shuffle_value_memory: bool = True


@dataclasses.dataclass(frozen=True)
class Npg(NaturalGradient):
    step_size: float = 0.1


@dataclasses.dataclass(frozen=True)
class Trpo(NaturalGradient):
    max_kl: float = 0.01
    max_backtracks: int = 10
    backtrack_ratio: float = 0.8


@dataclasses.dataclass(frozen=True)
class PortfolioTrpo(Trpo):
    # A trade reaches the future only through the next one's cost, so far rewards are just noise.
    gamma: float = 0.8
    gae_lambda: float = 0.3
    rollout_length: int = 128
    critic_l2: float = 0.001
    fisher_ratio: float = 0.5
    value_memory: int = 3


AGENTS: dict[str, type[Settings]] = {
    "dqn": Dqn,
    "dqn_rnn": DqnRnn,
    "recurrent_dqn": RecurrentDqn,
    "recurrent_sac": RecurrentSac,
    "lambda_dqn": LambdaDqn,
    "reinforce": Reinforce,
    "a2c": A2c,
    "ppo": Ppo,
    "npg": Npg,
    "trpo": Trpo,
    "ddpg": Ddpg,
    "td3": Td3,
    "sac": Sac,
}
_FOR_ENV: dict[tuple[str, Any], type[Settings]] = {
    ("lambda_dqn", "Janggi-v0"): JanggiLambdaDqn,
    ("trpo", "Portfolio-v0"): PortfolioTrpo,
    ("ddpg", "FetchReach-v4"): FetchDdpg,
}


def _kind(agent: str, env: Any) -> type[Settings]:
    if agent not in AGENTS:
        raise ValueError(f"There is no agent {agent!r}. Choose one of: {', '.join(AGENTS)}.")
    return _FOR_ENV.get((agent, str(env)), AGENTS[agent])


def defaults(agent: str, env: str | None = None) -> dict[str, Any]:
    return dataclasses.asdict(_kind(agent, env)())


def evaluation_options(settings: Settings) -> dict[str, Any]:
    """The environment's arguments for evaluation, which must not see the training data."""
    held_out = {"period": "test"} if settings.env == "Portfolio-v0" else {}
    return {**settings.env_options, **held_out}


def about(name: str) -> str:
    return _setting_rules.ABOUT[name]


def build(agent: str, values: Mapping[str, Any]) -> Any:
    """The agent's settings, with `values` checked and put in place of the defaults."""
    known = defaults(agent, values.get("env"))
    for name in values:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"It has: {', '.join(known)}."
            raise ValueError(f"The agent {agent} has no setting {name}. {hint}")
    checked = {name: _setting_rules.checked(name, values[name], known[name]) for name in values}
    checked["env_options"] = {**known["env_options"], **checked.get("env_options", {})}
    settings = _kind(agent, values.get("env"))(**checked)
    if "prices" in settings.env_options and settings.env == Settings.env:
        raise ValueError("A price file needs env=Portfolio-v0.")
    return settings
