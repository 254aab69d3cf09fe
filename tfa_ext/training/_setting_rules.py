"""What each setting means, and the values that it may take."""

import math
from typing import Any

ABOUT = {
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
    "learning_rate": "of the optimiser",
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
    "priority_exponent": "for windows; 0 samples them uniformly",
    "importance_exponent": "1 corrects prioritized sampling in full",
    "dueling": "use a duelling head",
    "value_rescaling": "learn R2D2's squashed values",
    "initial_alpha": "the temperature at the start",
    "tune_alpha": "tune it towards an entropy of -1 for each action",
    "exploration_noise": "the deviation of action noise, as a share of half the range",
    "target_noise": "the same, for the target's action",
    "target_noise_clip": "the most that this noise may be",
    "actor_update_period": "the critics' updates for one of the actor and the targets",
    "her": "relabel goals in hindsight",
    "her_strategy": "future, final or episode",
    "her_goals": "relabelled windows for each real one",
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
    "rollout_length": "steps of each environment between updates",
    "learning_rate_steps": "steps over which it falls towards 0; 0 keeps it constant",
    "gae_lambda": "the lambda of advantages",
    "entropy_regularization": "the weight of the entropy bonus",
    "value_loss_weight": "the weight of the critic's error",
    "critic_l2": "the weight of the critic's squared kernels",
    "normalize_returns": "scale the critic's targets by their running deviation",
    "normalize_advantages": "give each batch mean 0 and deviation 1",
    "num_epochs": "passes over a rollout",
    "minibatch_size": "transitions in a gradient step",
    "importance_ratio_clipping": "how far from 1 a ratio may go and still gain",
    "damping": "is added to the Fisher matrix's diagonal",
    "cg_iterations": "conjugate-gradient steps",
    "fisher_ratio": "the share of a rollout that Fisher products use",
    "critic_iterations": "the critic's steps in an update",
    "value_memory": "rollouts that the critic is fitted on",
    "shuffle_value_memory": "mix them, and not take them in turn",
    "step_size": "multiplies the natural gradient",
    "max_kl": "the highest mean divergence of an update",
    "max_backtracks": "steps that the line search tries",
    "backtrack_ratio": "each try's length, as a share of the one before",
    "entropy_share": "discrete target entropy, as a share of the most possible",
}
_AT_LEAST_ONE = (
    "num_envs eval_interval eval_episodes eval_max_steps buffer_size batch_size n_step stride "
    "updates_at_once cache_size block_size entry_length refresh_period rollout_length "
    "actor_update_period"
)
_AT_MOST_ONE = "gamma target_tau epsilon priority_exponent importance_exponent entropy_share"
_ABOVE_ZERO = "learning_rate updates_per_step initial_alpha"


def checked(name: str, value: Any, default: Any) -> Any:
    kind = type(default)
    if name == "lambda_" and value not in ("median", "bounded"):
        try:
            return str(float(value))
        except (TypeError, ValueError):
            raise ValueError(f"lambda_ must be {ABOUT[name]}, not {value!r}.") from None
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
