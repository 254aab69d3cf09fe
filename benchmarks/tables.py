"""Prints the recurrent agents' tables of the docs from stored runs: python -m benchmarks.tables"""

import json
from collections import Counter
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parent / "results"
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


def _each(values):
    scores = [_score(value) for value in values]
    if len(scores) <= 3:
        return "; ".join(scores)
    return "; ".join(f"{score} on {count}" for score, count in Counter(scores).most_common())


def _row(folder):
    """The task, the agent, the steps, and each seed's last and best evaluation."""
    config = json.loads((folder / "seed-0/config.json").read_text())
    settings, paths = config["settings"], sorted(folder.glob("seed-*/eval.csv"))
    curves = [pd.read_csv(path, index_col="step").return_mean for path in paths]
    is_starred = not settings["previous_action_reward"]
    return [
        settings["env"].removeprefix("popgym-") + " *" * is_starred,
        config["agent"].removeprefix("recurrent_").upper(),
        f"{max(curve.index[-1] for curve in curves) // 1000}k",
        _each([curve.iloc[-1] for curve in curves]),
        _each([curve.max() for curve in curves]),
    ]


def _without_memory(name):
    folder = RESULTS / "no-memory" / name
    return _row(folder)[3] if folder.exists() else ""


def tables():
    header = ["task", "agent", "steps", "last", "best"]
    ordinary = [
        [*_row(RESULTS / "ordinary" / name), _without_memory(name), note]
        for name, note in _ORDINARY.items()
    ]
    memory = sorted(_row(folder) for folder in (RESULTS / "presets").iterdir())
    others = ["last, without memory", "to compare with"]
    return [markdown([*header, *others], ordinary), markdown(header, memory)]


if __name__ == "__main__":
    print("\n\n".join(tables()))
