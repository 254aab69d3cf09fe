"""The settings with which agents learn a portfolio, and the period that they are judged on."""

from tfa_ext.environments._description import Task

TASK = Task(
    settings={
        "trpo": {
            # A trade reaches the future only through the next one's cost, so far rewards are noise.
            "gamma": 0.8,
            "gae_lambda": 0.3,
            "rollout_length": 128,
            "critic_l2": 0.001,
            "fisher_ratio": 0.5,
            "value_memory": 3,
        }
    },
    held_out={"period": "test"},
    validation={"period": "validation"},
    files={"prices": "a text file of prices, by date and asset"},
)
