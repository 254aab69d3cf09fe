"""Scores runs on the synthetic market: python -m benchmarks.portfolio_score RUN..."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

from benchmarks._measure import print_table
from tfa_ext import environments

import numpy as np
import tensorflow as tf

# Runs only use seeds below this one.
FIRST_SEED, YEARS = 2**31, 100


def growth(act: Callable[[Any], Any]) -> float:
    """The mean log return of a year."""
    env = environments.load("Portfolio-v0", YEARS, FIRST_SEED)
    step, total = env.reset(), 0.0
    while not step.is_last().all():
        step = env.step(np.broadcast_to(act(step), (YEARS, 4)))
        total += step.reward.mean()
    return total


def follow_signal(step: Any) -> np.ndarray:
    return np.eye(4)[np.where(step.observation["returns"][:, -1, 2] > 0, 1, 2)]


def main() -> None:
    # Every allocation in quarters, and the best of them in hindsight.
    quarters = [w for w in itertools.product(range(5), repeat=4) if sum(w) == 4]
    fixed = max(growth(lambda _, weights=weights: weights) for weights in quarters)
    rows = {"the best fixed weights": fixed, "following the signal": growth(follow_signal)}
    for folder in sys.argv[1:]:
        policy = tf.saved_model.load(f"{folder}/policy")
        rows[folder] = growth(lambda step, policy=policy: policy.action(step, ()).action)
    gain = rows["following the signal"] - fixed
    shares = {
        name: {"log return": value, "share of the gain": (value - fixed) / gain}
        for name, value in rows.items()
    }
    print_table(f"{YEARS} years", shares)


if __name__ == "__main__":
    main()
