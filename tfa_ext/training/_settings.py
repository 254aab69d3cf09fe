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
    "hidden_sizes": "dense layers (after the memory, if any)",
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
    "entropy_share": "discrete target entropy, as a share of the most possible",
}
_AT_LEAST_ONE = (
    "num_envs eval_interval eval_episodes eval_max_steps buffer_size batch_size n_step stride "
    "updates_at_once"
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
    updates_per_step: float = 0.5
    updates_at_once: int = 1
    warmup_steps: int = 1000
    target_tau: float = 0.02
    reward_scale: float = 1.0
    hidden_sizes: Sizes = (64, 64)


@dataclasses.dataclass(frozen=True)
class QLearning(OffPolicy):
    epsilon: float = 0.05
    epsilon_steps: int = 10_000


@dataclasses.dataclass(frozen=True)
class Dqn(QLearning):
    normalize_observations: bool = True
    learning_rate_half_life: int = 15_000
    n_step: int = 3
    updates_at_once: int = 8
    xla: bool = True


@dataclasses.dataclass(frozen=True)
class DqnRnn(QLearning):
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
class Recurrent(OffPolicy):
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


AGENTS: dict[str, type[Settings]] = {
    "dqn": Dqn,
    "dqn_rnn": DqnRnn,
    "recurrent_dqn": RecurrentDqn,
    "recurrent_sac": RecurrentSac,
}


def defaults(agent: str) -> dict[str, Any]:
    if agent not in AGENTS:
        raise ValueError(f"There is no agent {agent!r}. Choose one of: {', '.join(AGENTS)}.")
    return dataclasses.asdict(AGENTS[agent]())


def about(name: str) -> str:
    return _ABOUT[name]


def build(agent: str, values: Mapping[str, Any]) -> Any:
    """The agent's settings, with `values` checked and put in place of the defaults."""
    known = defaults(agent)
    for name in values:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"It has: {', '.join(known)}."
            raise ValueError(f"The agent {agent} has no setting {name}. {hint}")
    return AGENTS[agent](**{name: _checked(name, values[name], known[name]) for name in values})


def _checked(name: str, value: Any, default: Any) -> Any:
    kind = type(default)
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
