"""The settings with which agents learn Janggi."""

from tfa_ext.environments._description import Task

_ENCODER = "tfa_ext.environments.janggi:BoardEncoder"
# The board holds -1, 0 and 1, and ThreatEncoder counts pieces by those.
_RAW = {"normalize_observations": False}
_OTHERS = ("recurrent_dqn", "recurrent_sac", "reinforce", "a2c", "ppo", "npg", "trpo")

TASK = Task(
    settings={
        **dict.fromkeys(_OTHERS, _RAW),
        "dqn": {**_RAW, "encoder": _ENCODER},
        "pqn": {**_RAW, "encoder": _ENCODER, "xla": False},
        "lambda_dqn": {
            "encoder": _ENCODER,
            "env_options": {"material_reward": 0.1},
            "num_envs": 16,
            **_RAW,
            "eval_interval": 20_000,
            "eval_episodes": 32,
            "xla": False,
            "gamma": 0.8,
            "learning_rate": 2e-3,
            "learning_rate_half_life": 100_000,
            "buffer_size": 250_000,
            "hidden_sizes": (32, 32),
            "epsilon_steps": 50_000,
            "lambda_": "median",
            "cache_size": 6400,
            "block_size": 100,
            "refresh_period": 40,
            "refresh_unit": "episodes",
            "priorities": "median",
            "priority_steps": 200_000,
        },
    },
    has_mask=True,
    opponents=("greedy", "random"),
)
