import numpy as np
import pandas as pd
import pytest

from tfa_ext import environments
from tfa_ext.environments.portfolio import PortfolioEnv
from tfa_ext.training import Run

PRICES = np.exp(np.random.default_rng(0).normal(0, 0.05, (51, 2)).cumsum(0))


def write(path, prices=PRICES):
    pd.DataFrame(prices, pd.date_range("2024-01-01", periods=51), ["A", "B"]).to_csv(path)
    return path


def play(env, actions):
    steps = [(env.reset(seed=0), 0.0, False, {})]
    for action in actions:
        if not steps[-1][2]:
            steps.append(env.step(action))
    return steps


def test_rewards_match_a_ledger_of_shares(tmp_path):
    env = PortfolioEnv(
        write(tmp_path / "p.csv"), window=3, cost=0.01, episode_length=0, validation_share=0
    )
    actions = np.random.default_rng(1).random((60, 3))
    actions[4] = 0
    steps = play(env, actions)[1:]
    assert len(steps) == 40 - 3
    cash, shares, wealth = 1.0, np.zeros(2), 1.0
    for day, action, (observation, reward, _, _) in zip(range(3, 40), actions, steps):
        weights = action / action.sum() if action.any() else np.eye(3)[0]
        left = wealth - 0.01 * np.abs(weights[1:] * wealth - shares * PRICES[day]).sum()
        cash, shares = left * weights[0], left * weights[1:] / PRICES[day]
        before, wealth = wealth, cash + shares @ PRICES[day + 1]
        assert reward == pytest.approx(np.log(wealth / before))
        np.testing.assert_allclose(observation["weights"][0], cash / wealth, atol=1e-6)


@pytest.mark.parametrize(("period", "first_day"), [("train", 5), ("test", 40)])
def test_no_observation_sees_the_future(tmp_path, period, first_day):
    altered = PRICES.copy()
    altered[first_day + 4 :] *= 3
    real, other = (
        play(
            PortfolioEnv(write(tmp_path / name, prices), period, episode_length=0), [[1, 2, 3]] * 4
        )
        for name, prices in (("real.csv", PRICES), ("other.csv", altered))
    )
    np.testing.assert_equal(real[:4], other[:4])
    assert (real[4][0]["returns"][-1] != other[4][0]["returns"][-1]).all()


def test_a_run_trains_and_evaluates_on_separate_periods(tmp_path):
    # Prices are flat until the test period.
    path = write(tmp_path / "p.csv", np.where(np.arange(51)[:, None] > 40, PRICES, 1))
    options = {"prices": str(path), "cost": 0.0, "episode_length": 7}
    run = Run("reinforce", "Portfolio-v0", env_options=options, num_envs=4, verbose=False)
    run.learn(100)
    assert np.abs(run.buffer.gather_all().reward).max() < 1e-9
    assert np.abs(run.evaluate(4).returns).min() > 1e-4


def test_the_three_periods_share_no_return(tmp_path):
    path = write(tmp_path / "p.csv", np.exp(np.arange(51).cumsum()[:, None] / [1000, 1000]))
    days = []
    for period in ("train", "validation", "test"):
        steps = play(PortfolioEnv(path, period, cost=0, episode_length=0), [[0, 1, 0]] * 60)
        days += [round(reward * 1000) for _, reward, _, _ in steps[1:]]
    assert days == list(range(6, 51))


def test_an_end_is_a_time_limit_and_the_synthetic_signal_tells_the_best_asset():
    env = environments.load("Portfolio-v0", 40, seed=0)
    step, growth = env.reset(), 0
    for _ in range(252):
        step = env.step(np.eye(4)[np.where(step.observation["returns"][:, -1, 2] > 0, 1, 2)])
        growth += step.reward.mean()
    assert step.is_last().all() and step.discount.all()
    assert growth == pytest.approx(252 * (0.003 - 0.05 * 0.002), abs=0.07)


@pytest.mark.parametrize("action", [[1, 1], [1, -1, 1, 1], [np.nan, 0, 0, 0]])
def test_a_bad_action_is_refused(action):
    env = PortfolioEnv()
    env.reset()
    with pytest.raises(ValueError, match="4 weights"):
        env.step(action)


def test_too_few_dates_and_a_missing_file_are_refused(tmp_path):
    with pytest.raises(ValueError, match="window=45"):
        PortfolioEnv(write(tmp_path / "p.csv"), window=45)
    with pytest.raises(FileNotFoundError, match="none.csv"):
        PortfolioEnv(tmp_path / "none.csv")


def test_prices_are_read_and_printed_once_until_they_change(tmp_path, capsys):
    path = write(tmp_path / "p.csv")
    frame = pd.read_csv(path, index_col=0, parse_dates=True)
    for prices, name in ((path, path), (frame, "the DataFrame")):
        for period in ("train", "test"):
            environments.load("Portfolio-v0", 3, prices=prices, period=period)
        assert capsys.readouterr().err == (
            f"Read {name}: 51 rows from 2024-01-01 to 2024-02-20, for the assets A, B.\n"
        )
    np.testing.assert_allclose(*(PortfolioEnv(p).reset(seed=0)["returns"] for p in (path, frame)))
    frame["A"] = 1.0
    frame.to_csv(path)
    for prices in (path, frame):
        assert not PortfolioEnv(prices).reset()["returns"][:, 0].any()
    assert PortfolioEnv(path, columns="B").assets == ("B",)
