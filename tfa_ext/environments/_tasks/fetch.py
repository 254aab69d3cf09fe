"""Settings for Gymnasium-Robotics' FetchReach, whose class is not ours to give a `task`."""

from tfa_ext.environments._description import Task

TASK = Task(
    settings={
        "ddpg": {
            "num_envs": 4,
            "normalize_observations": True,
            "eval_interval": 5000,
            "gamma": 0.95,
            "batch_size": 512,
            "updates_per_step": 0.1,
            "her_goals": 8,
        }
    }
)
