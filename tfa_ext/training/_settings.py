"""Each agent's settings and defaults. Every field is a flag of `tfa-train`."""

import dataclasses
import difflib
import math
from collections.abc import Mapping
from typing import Any

Sizes = tuple[int, ...]

_ABOUT = {
    "env": "an environment id, or module:function",
    "seed": "seeds everything",
    "num_envs": "environments that step together",
    "max_episode_steps": "the time limit; 0 keeps the environment's own",
    "env_options": "the environment's arguments, as JSON",
    "normalize_observations": "scale observations by their running moments",
    "previous_action_reward": "add both to the observation",
    "eval_interval": "steps between evaluations",
    "eval_episodes": "episodes in each",
    "eval_max_steps": "cuts an evaluation episode that does not end",
    "checkpoint_seconds": "the least time between checkpoints",
    "gamma": "the discount",
    "learning_rate": "of Adam",
    "learning_rate_half_life": "steps in which it halves; 0 keeps it constant",
    "buffer_size": "rows kept, over all environments",
    "batch_size": "sequences in an update",
    "updates_per_step": "updates for each environment step",
    "updates_at_once": "updates wait until this many are due",
    "warmup_steps": "steps before the first update",
    "target_tau": "how far targets move in an update",
    "reward_scale": "multiplies rewards",
    "hidden_sizes": "dense layers (after the memory, if any); for Janggi, convolutions",
    "n_step": "rewards in a return",
    "epsilon": "the final rate of random actions",
    "epsilon_steps": "steps in which that rate falls from 1",
    "epsilon_spread": "gives environment i of n the rate epsilon ** (1 + spread * i / (n - 1))",
    "xla": "compile the update with XLA",
    "sequence_length": "transitions in a window; 0 trains on whole episodes",
    "input_sizes": "dense layers before the memory",
    "rnn_sizes": "recurrent layers; empty gives no memory",
    "cell": "lstm or gru",
    "burn_in": "rows before those, which only warm up the state",
    "stored_state": "start windows from the state that the actor had",
    "stride": "rows between window starts",
    "priority_exponent": "0 samples uniformly",
    "importance_exponent": "1 corrects prioritized sampling in full",
    "dueling": "use a duelling head",
    "value_rescaling": "learn R2D2's squashed values",
    "initial_alpha": "the temperature at the start",
    "lambda_": "a number from 0 to 1, median or bounded",
    "estimator": "peng or watkins",
    "max_td_error": "the mean squared TD error that a bounded lambda allows",
    "gradient_clipping": "the highest norm of a gradient; 0 for none",
    "cache_size": "steps whose returns a refresh computes",
    "block_size": "consecutive steps in a block of the cache",
    "entry_length": "steps in an entry of the cache; raise it with rnn_sizes",
    "refresh_period": "steps or episodes between refreshes",
    "refresh_unit": "steps or episodes",
    "updates_per_refresh": "0 draws cache_size steps in all",
    "priorities": "uniform, median or proportional",
    "priority_strength": "how far the median rule favours large errors",
    "priority_steps": "steps in which that falls to 0; 0 keeps it",
    "entropy_share": "discrete target entropy, as a share of the most possible",
}
_AT_LEAST_ONE = (
    "num_envs eval_interval eval_episodes eval_max_steps buffer_size batch_size n_step stride "
    "updates_at_once cache_size block_size entry_length refresh_period"
)
_AT_MOST_ONE = "gamma target_tau epsilon priority_exponent importance_exponent entropy_share"
_ABOVE_ZERO = "learning_rate updates_per_step initial_alpha"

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
    learning_rate_half_life: int = 0


@dataclasses.dataclass(frozen=True)
class OffPolicy(Settings):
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
    priority_exponent: float = 0.0
    importance_exponent: float = 0.6


@dataclasses.dataclass(frozen=True)
class RecurrentDqn(Recurrent, QLearning):
    num_envs: int = 8
    learning_rate: float = 2e-3
    learning_rate_half_life: int = 30_000
    updates_per_step: float = 0.0625
    hidden_sizes: Sizes = (64,)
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
    buffer_size: int = 1_000_000
    hidden_sizes: Sizes = (32, 32)
    epsilon_steps: int = 50_000
    lambda_: str = "median"
    cache_size: int = 6400
    block_size: int = 100
    refresh_period: int = 40
    refresh_unit: str = "episodes"
    priorities: str = "median"
    priority_steps: int = 200_000


AGENTS: dict[str, type[Settings]] = {
    "dqn": Dqn,
    "dqn_rnn": DqnRnn,
    "recurrent_dqn": RecurrentDqn,
    "recurrent_sac": RecurrentSac,
    "lambda_dqn": LambdaDqn,
}
_FOR_ENV: dict[tuple[str, Any], type[Settings]] = {("lambda_dqn", "Janggi-v0"): JanggiLambdaDqn}


def _kind(agent: str, env: Any) -> type[Settings]:
    if agent not in AGENTS:
        raise ValueError(f"There is no agent {agent!r}. Choose one of: {', '.join(AGENTS)}.")
    return _FOR_ENV.get((agent, str(env)), AGENTS[agent])


def defaults(agent: str, env: str | None = None) -> dict[str, Any]:
    return dataclasses.asdict(_kind(agent, env)())


def about(name: str) -> str:
    return _ABOUT[name]


def build(agent: str, values: Mapping[str, Any]) -> Any:
    """The agent's settings, with `values` checked and put in place of the defaults."""
    known = defaults(agent, values.get("env"))
    for name in values:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"It has: {', '.join(known)}."
            raise ValueError(f"The agent {agent} has no setting {name}. {hint}")
    checked = {name: _checked(name, values[name], known[name]) for name in values}
    checked["env_options"] = {**known["env_options"], **checked.get("env_options", {})}
    return _kind(agent, values.get("env"))(**checked)


def _checked(name: str, value: Any, default: Any) -> Any:
    kind = type(default)
    if name == "lambda_" and value not in ("median", "bounded"):
        try:
            return str(float(value))
        except (TypeError, ValueError):
            raise ValueError(f"lambda_ must be {about(name)}, not {value!r}.") from None
    if kind is tuple and isinstance(value, list | tuple):
        if not all(isinstance(size, int) and size > 0 for size in value):
            raise ValueError(f"{name} must hold positive whole numbers, not {value}.")
        return tuple(value)
    if kind in (int, float) and hasattr(value, "__float__") and not isinstance(value, bool):
        value = kind(value) if math.isfinite(value) and kind(value) == value else float(value)
    if type(value) is not kind:
        raise ValueError(f"{name} must be of type {kind.__name__}, not {value!r}.")
    if kind in (int, float):
        low = 1 if name in _AT_LEAST_ONE.split() else 0
        high = 1 if name in _AT_MOST_ONE.split() else math.inf
        if name in _ABOVE_ZERO.split() and not value > 0:
            raise ValueError(f"{name} must be above 0, not {value}.")
        if not (low <= value <= high and math.isfinite(value)):
            bounds = f"between {low} and {high}" if high == 1 else f"at least {low}"
            raise ValueError(f"{name} must be {bounds}, not {value}.")
    return value
