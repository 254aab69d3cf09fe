"""Trains TRPO to allocate a portfolio, and compares it with two baselines on held-out dates."""

from collections.abc import Callable
from pathlib import Path

from tfa_ext.environments.portfolio import PortfolioEnv
from tfa_ext.training import Run

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure

PRICES = flags.DEFINE_string("prices", None, "A price file. Without one, a synthetic market.")
STEPS = flags.DEFINE_integer("steps", 500_000, "Steps to train. Ctrl-C saves, and goes on to test.")
ROOT_DIR = flags.DEFINE_string("root_dir", "runs/portfolio", "The run's folder.")
PERIODS = flags.DEFINE_integer("periods_per_year", 252, "Dates in a year, for the Sharpe ratio.")


def wealth(env: PortfolioEnv, choose: Callable[[dict], np.ndarray]) -> np.ndarray:
    observation, done, log_returns = env.reset(seed=0), False, [0.0]
    while not done:
        observation, reward, done, _ = env.step(choose(observation))
        log_returns.append(reward)
    return np.exp(np.cumsum(log_returns))


def summary(curve: np.ndarray) -> str:
    returns = curve[1:] / curve[:-1] - 1
    sharpe = np.sqrt(PERIODS.value) * returns.mean() / (returns.std() or np.inf)
    drawdown = np.max(1 - curve / np.maximum.accumulate(curve))
    return f"wealth {curve[-1]:.2f}, Sharpe {sharpe:.2f}, drawdown {drawdown:.0%}"


def main(_: list[str]) -> None:
    options = {"prices": str(Path(PRICES.value).absolute())} if PRICES.value else {}
    try:
        held_out = PortfolioEnv(period="test", episode_length=0, **options)
    except (ValueError, OSError) as error:
        raise SystemExit(error) from None
    try:
        Run("trpo", "Portfolio-v0", ROOT_DIR.value, env_options=options).learn(STEPS.value)
    except KeyboardInterrupt:
        print("Saved. The same command trains on.")

    run = Run.load(ROOT_DIR.value)
    result = run.evaluate(episodes=10)
    print(f"Log return of 10 held-out episodes: {result}")
    action, _ = run.predict(held_out.reset(seed=0))
    shares = zip(["cash", *held_out.assets], action / (action.sum() or 1))
    print("First weights:", ", ".join(f"{name} {share:.0%}" for name, share in shares))

    equal = np.array([0] + [1] * len(held_out.assets))
    strategies = {
        "TRPO": lambda seen: run.predict(seen)[0],
        "equal weights": lambda _: equal,
        "buy and hold": lambda seen: equal if seen["weights"][0] == 1 else seen["weights"],
    }
    figure = Figure((8, 4), layout="constrained")
    axes = figure.subplots()
    for (name, choose), style in zip(strategies.items(), ["-", "--", ":"]):
        curve = wealth(held_out, choose)
        dates = np.arange(len(curve)) if held_out.dates is None else held_out.dates
        axes.plot(dates, curve, style, label=f"{name}: {summary(curve)}")
        print(f"{name}: {summary(curve)}")
    axes.set(title="The held-out period, after costs", ylabel="wealth")
    axes.legend()
    picture = Path(ROOT_DIR.value, "wealth.png")
    figure.savefig(picture)
    print(f"Saved {picture}")


if __name__ == "__main__":
    app.run(main)
