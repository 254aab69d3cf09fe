"""The inventory and heating tasks, against their rules."""

import numpy as np
import pytest

from tfa_ext import environments


def play(name, rule, episodes=100, **options):
    env = environments.load(name, episodes, seed=10_000, **options)
    rules, steps = [rule() for _ in range(episodes)], [env.reset()]
    while not steps[-1].is_last().any():
        actions = [choose(seen) for choose, seen in zip(rules, steps[-1].observation)]
        steps.append(env.step(np.array(actions)))
    return env, steps


@pytest.mark.parametrize(
    ("name", "rule", "limit", "score", "metrics"),
    [
        ("Inventory-v0", environments.BaseStock, 100, 773.6, {"fill_rate"}),
        ("Heating-v0", environments.HeatingCurve, 96, -37.6, {"kwh", "uncomfortable_steps"}),
    ],
)
def test_a_rule_scores_what_the_manual_says(name, rule, limit, score, metrics):
    env, steps = play(name, rule)
    assert sum(step.reward for step in steps).mean() == pytest.approx(score, abs=0.05)
    assert env.time_limit == len(steps) - 1 == limit
    assert steps[-1].is_last().all() and steps[-1].discount.all()
    assert env.take_metrics().keys() == metrics


def test_an_order_arrives_after_its_lead_time():
    def stock(packs):
        _, steps = play("Inventory-v0", lambda: lambda _: packs, 1, lead=2, high=2)
        return np.array([step.observation[0, 0] for step in steps[:5]])

    assert (stock(3) - stock(0)).tolist() == [0, 0, 0, 6, 12]


def test_the_lander_loses_only_its_velocities():
    pytest.importorskip("envpool")
    whole, part = (environments.load(f"envpool/LunarLander-{x}", 2, seed=3) for x in ("v3", "P"))
    for _ in range(5):
        seen, kept = (env.step(np.array([1, 2])).observation for env in (whole, part))
    np.testing.assert_array_equal(kept, np.delete(seen, [2, 3, 5], axis=1))
    assert part.observation_spec().shape == (5,)
