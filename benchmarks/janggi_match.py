"""Scores a Janggi run, and its network before training: python -m benchmarks.janggi_match RUN"""

import json
from pathlib import Path
from typing import Any

from benchmarks._measure import print_table
from tfa_ext import environments, training

import numpy as np
import tensorflow as tf
from absl import app, flags

GAMES = flags.DEFINE_integer("games", 200, "Against each opponent, half of them on each side.")
SEED = flags.DEFINE_integer("seed", 2**31, "The first game's. Runs only use seeds below 2**31.")


def play(policy: Any, opponent: str) -> dict[str, float]:
    games = []
    for half, side in enumerate(("cho", "han")):
        count = GAMES.value // 2
        seed = SEED.value + half * count
        env = environments.load("Janggi-v0", count, seed, opponent=opponent, side=side)
        step, state = env.reset(), policy.get_initial_state(count)
        first_games: dict[int, dict[str, float]] = {}
        while len(first_games) < count:
            action, state, _ = policy.action(step, state)
            step = env.step(action.numpy())
            for index in np.flatnonzero(step.is_last()):
                first_games.setdefault(index, env.get_info()[index]["metrics"])
        games += first_games.values()
    return {name: np.mean([game[name] for game in games]) for name in games[0]}


def main(arguments: list[str]) -> None:
    folder = Path(arguments[1])
    config = json.loads((folder / "config.json").read_text())
    policies = {
        "trained": tf.saved_model.load(str(folder / "policy")),
        "untrained": training.Run(config["agent"], **config["settings"]).policy,
    }
    rows = {
        f"{name}, against {opponent}": play(policy, opponent)
        for opponent in ("random", "greedy")
        for name, policy in policies.items()
    }
    print_table(f"{GAMES.value} games", rows)


if __name__ == "__main__":
    app.run(main)
