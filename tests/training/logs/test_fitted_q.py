"""The estimate's maths, on a chain whose features are exact."""

import numpy as np
import pytest

from tfa_ext.training._logs import estimates, fitted_q

STATES, STEPS = 3, 6
# The chance to move up a state, and the mean reward, by state and action.
UP = np.array([[0.1, 0.8], [0.3, 0.6], [0.9, 0.2]])
PAYS = np.array([[1.0, 0.0], [2.0, 1.0], [4.0, 3.0]])


def true_return(policy):
    values, every = np.zeros(STATES), np.arange(STATES)
    for _ in range(STEPS):
        up = UP[every, policy]
        values = PAYS[every, policy] + up * values[np.minimum(every + 1, 2)] + (1 - up) * values[0]
    return values[0]


def logs(episodes, seed):
    random = np.random.default_rng(seed)
    actions = random.integers(2, size=(episodes, STEPS))
    states = np.zeros((episodes, STEPS + 1), int)
    for step in range(STEPS):
        moves = random.random(episodes) < UP[states[:, step], actions[:, step]]
        states[:, step + 1] = moves * np.minimum(states[:, step] + 1, 2)
    return states, actions, PAYS[states[:, :-1], actions] + random.normal(size=actions.shape)


def fitted(states, actions, rewards, policy):
    def features(states, actions):
        return np.eye(2 * STATES)[(2 * states + actions).ravel()]

    now, after = states[:, :-1], states[:, 1:]
    lengths = np.full(len(states), STEPS)
    found = fitted_q.FittedQ(features(now, actions), rewards.ravel(), np.ones(now.size), lengths)
    starts = features(now[:, 0], policy[now[:, 0]])
    return found.fit(starts, features(after, policy[after])), found.groups


def test_it_is_the_plain_iteration():
    (states, actions, rewards), policy = logs(200, 0), np.array([1, 1, 0])

    def iterated(kept):
        values, now, after = np.zeros(STATES), states[kept, :-1], states[kept, 1:]
        for _ in range(STEPS):
            targets = rewards[kept] + values[after]
            alike = [(now == state) & (actions[kept] == policy[state]) for state in range(STATES)]
            values = np.array([targets[where].mean() for where in alike])
        return values[0]

    found, groups = fitted(states, actions, rewards, policy)
    wanted = [iterated(np.delete(np.arange(200), group)) for group in [[], *groups]]
    np.testing.assert_allclose(found.returns, wanted, rtol=1e-3)
    assert found.visits.sum() == pytest.approx(STEPS)
    assert np.abs(found.visits[(actions != policy[states[:, :-1]]).ravel()]).max() < 1e-4


def test_the_fixed_point_is_that_of_the_plain_iteration():
    states, actions, rewards = logs(20_000, 0)
    pairs, after = (2 * states[:, :-1] + actions).ravel(), states[:, 1:].ravel()
    values = np.zeros(2 * STATES)
    for _ in range(100):
        targets = rewards.ravel() + 0.8 * values.reshape(STATES, 2).mean(1)[after]
        values = np.array([targets[pairs == pair].mean() for pair in range(2 * STATES)])
    following = np.repeat(np.eye(STATES), 2, axis=1)[after] / 2
    slopes, offset = fitted_q.fixed_point(
        np.eye(2 * STATES)[pairs], following, rewards.ravel(), np.full(len(pairs), 0.8)
    )
    np.testing.assert_allclose(slopes + offset, values, rtol=1e-3)


def test_a_true_end_is_no_time_limit():
    lengths, is_cut = np.array([1, 2, 2, 4]), np.array([False, True, False, True])
    np.testing.assert_allclose(fitted_q.running_chances(lengths, is_cut), [1, 1, 2 / 3, 2 / 3])
    assert list(fitted_q.running_chances(lengths, np.zeros(4, bool))) == [1] * 9


def test_true_ends_stop_the_return():
    lengths = np.random.default_rng(0).geometric(0.2, 500)
    discounts, blank = np.ones(lengths.sum()), np.zeros((lengths.sum(), 1))
    discounts[np.cumsum(lengths) - 1] = 0
    found = fitted_q.FittedQ(blank, np.ones(lengths.sum()), discounts, lengths)
    assert found.fit(blank[:500], blank).returns[0] == pytest.approx(lengths.mean(), rel=1e-3)


@pytest.mark.parametrize("policy", [[1, 1, 0], [0, 0, 0]])
def test_the_intervals_hold_the_truth_about_19_times_in_20(policy):
    policy, errors, margins = np.array(policy), [], []
    for seed in range(100):
        states, actions, rewards = logs(1000, seed)
        found, groups = fitted(states[:200], actions[:200], rewards[:200], policy)
        totals = rewards.sum(1)
        played = fitted_q.left_out(totals[:200], groups)
        mean, margin, _ = estimates.jackknife(found.returns, played, totals)
        errors.append(mean - true_return(policy))
        margins.append(margin)
    assert np.mean(np.abs(errors) < margins) >= 0.9
    assert np.mean(margins) < 1.25 * 1.96 * np.std(errors)
