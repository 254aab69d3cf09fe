"""Prints the recurrent agents' tables of the docs from stored runs: python -m benchmarks.tables"""

import json
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parent / "results"
# Runs of an earlier format had the learner before today's.
_FORMAT = 5
# What each task's score can be set beside.
_ORDINARY = {
    "lunar-lander": "200 counts as solved",
    "lunar-lander-p": "the same",
    "acrobot": "RL Zoo's tuned DQN, -77",
    "mountain-car": "RL Zoo's tuned DQN, -101",
    "inventory": "the rule `BaseStock`, 774",
    "breakout": "[`lambda_dqn`](#dqnλ)",
    "halfcheetah-p": "`sac` with all of the state, about 4,400",
    "hopper-p": "",
    "mountain-car-continuous": "RL Zoo's tuned SAC, 95",
    "heating": "the rule `HeatingCurve`, -37.6",
}


def markdown(header, rows):
    rule = "|---|" + "--:|" * (len(header) - 1)
    first, *others = ("| " + " | ".join(cells) + " |" for cells in [header, *rows])
    return "\n".join([first, rule, *others])


def _score(value):
    return f"{value:,.{2 if abs(value) < 2 else 1 if abs(value) < 50 else 0}f}"


def _row(folder):
    """The task, the agent, the steps, and each seed's last and best evaluation."""
    seeds = sorted(folder.glob("seed-*"))
    config = json.loads((seeds[0] / "config.json").read_text())
    settings, curves = config["settings"], [pd.read_csv(seed / "eval.csv") for seed in seeds]
    marks = " *" * (not settings["previous_action_reward"])
    marks += " ‡" * (config["format_version"] < _FORMAT)
    return [
        settings["env"].removeprefix("popgym-") + marks,
        config["agent"].removeprefix("recurrent_").upper(),
        f"{curves[0].step.iloc[-1] // 1000}k",
        "; ".join(_score(curve.return_mean.iloc[-1]) for curve in curves),
        "; ".join(_score(curve.return_mean.max()) for curve in curves),
    ]


def tables():
    header = ["task", "agent", "steps", "last", "best"]
    ordinary = [[*_row(RESULTS / "ordinary" / name), note] for name, note in _ORDINARY.items()]
    memory = sorted(_row(folder) for folder in (RESULTS / "presets").iterdir())
    return [markdown([*header, "to compare with"], ordinary), markdown(header, memory)]


if __name__ == "__main__":
    print("\n\n".join(tables()))
