"""The tasks, the rules and the logs of `logs.py`.

A rule maps an observation and the action that was really applied before it to its own action. So
it can be played for its true return, and be asked what it would have done in a logged episode.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

TRUTH_SEED = 77


class Stock:
    """Orders up to a level that follows the recent demand."""

    def __init__(self, cover, safety):
        self.cover, self.safety, self.forecast = cover, safety, 5.0
        self.coming = collections.deque([4] * 3, maxlen=3)

    def __call__(self, seen, applied):
        if applied is not None:
            self.coming.append(2 * int(applied))
        self.forecast += 0.3 * (seen[1] - self.forecast)
        lacking = self.cover * self.forecast + self.safety - seen[0] - sum(self.coming)
        return min(max(round(lacking / 2), 0), 6)


class Curve:
    """Replaces the heat that the walls lose, and corrects the air's error."""

    def __init__(self, target, gain):
        self.target, self.gain = target, gain

    def __call__(self, seen, applied):
        power = 0.2 * (self.target - seen[1]) + self.gain * (self.target - seen[0])
        return np.array([min(max(power, 0), 10)], np.float32)


class Balance:
    """Pushes under the pole. It sees speeds as changes, and a `lean` drives it off the track."""

    def __init__(self, damping, centring, lean=0.0):
        self.gains, self.before = (damping, centring, lean), None

    def __call__(self, seen, applied):
        speed, spin = (seen - (seen if self.before is None else self.before)) / 0.02
        self.before, (damping, centring, lean) = seen, self.gains
        return int(seen[1] + damping * spin + centring * (seen[0] + 2 * speed) + lean > 0)


class Walk:
    """Walks the corridor, stumbles at times, and at the junction heeds the cue at times."""

    def __init__(self, heeds, stumbles=0.0):
        self.heeds, self.stumbles, self.cue = heeds, stumbles, None

    def __call__(self, seen, applied):
        self.cue = self.cue or seen[1]
        if not seen[0]:
            return 1 if np.random.random() < self.stumbles else 0
        return 1 if self.cue * (1 if np.random.random() < self.heeds else -1) > 0 else 3


class Task(NamedTuple):
    """`noise` is the share of random actions, or for floats their deviation. `played` episodes
    give a true return, which is shown with `digits` decimals."""

    env: str
    logged: Callable[[], Any]
    noise: float
    others: list[Callable[[], Any]]
    bounds: tuple[Any, Any]
    played: int = 400
    digits: int = 0


def _each(rule, *settings):
    return [functools.partial(rule, *values) for values in settings]


TASKS = {
    "inventory": Task(
        "Inventory-v0",
        functools.partial(Stock, 4, 2),
        0.2,
        _each(Stock, (2, 0), (3, 0), (3, 4), (4, 10), (6, 20), (8, 35)),
        (0, 6),
    ),
    "heating": Task(
        "Heating-v0",
        functools.partial(Curve, 20.0, 1.0),
        1.5,
        _each(Curve, (18.5, 1), (19, 1), (19.5, 1), (20.5, 1), (21.5, 1), (22.5, 1)),
        (0.0, 10.0),
        digits=1,
    ),
    "cartpole-p": Task(
        "CartPole-P",
        functools.partial(Balance, 0.1, 0.0, 0.01),
        0.3,
        _each(Balance, (-0.1, 0), (0, 0), (0.1, 0, 0.1), (0.1, 0, 0.04), (0.1, -0.01), (0.3, 0.02)),
        (0, 1),
        played=100,
    ),
    "cue": Task(
        "TMaze-20",
        functools.partial(Walk, 0.5),
        0.05,
        _each(Walk, (1, 0.3), (0, 0), (0.5, 0.1), (0.25, 0), (0.6, 0), (0.8, 0)),
        (0, 3),
        digits=2,
    ),
}


def _env(task):
    from tfa_ext.environments import _registry

    return _registry.builder(task.env)()


def play(task, rule, episodes, seed, noise=0.0):
    """A table with a row for each step, and one for each final observation."""
    env, (low, high) = _env(task), task.bounds
    random, rows = np.random.default_rng(seed), []
    np.random.seed(seed)
    for episode in range(episodes):
        seen, act, action, done = env.reset(seed=seed * 10**5 + episode), rule(), None, False
        while not done:
            action = act(seen, action)
            if isinstance(low, float):
                action = np.float32(np.clip(action + noise * random.normal(), low, high))
            elif random.random() < noise:
                action = int(random.integers(high + 1))
            after, reward, done, info = env.step(action)
            ended = done and not info.get("TimeLimit.truncated")
            rows.append((episode, np.ravel(action)[0], reward, int(ended), *seen))
            seen = after
        rows.append((episode, np.nan, np.nan, 0, *seen))
    names = [f"x{number}" for number in range(len(seen))]
    return pd.DataFrame(rows, columns=["episode", "action", "reward", "ended", *names])


def true_return(task, act):
    """On the episodes that `play` has with `TRUTH_SEED`, side by side.

    `act` maps their observations, the state that it gave last and their rewards to actions and a
    state.
    """
    envs, state = [_env(task) for _ in range(task.played)], None
    seen = np.stack([env.reset(seed=TRUTH_SEED * 10**5 + at) for at, env in enumerate(envs)])
    rewards, is_over, total = np.zeros(len(envs)), np.zeros(len(envs), bool), 0.0
    while not is_over.all():
        actions, state = act(seen, state, rewards)
        for at in np.flatnonzero(~is_over):
            seen[at], rewards[at], is_over[at], _ = envs[at].step(actions[at])
            total += rewards[at]
    return total / len(envs)


def mean_return(table):
    return float(table.groupby("episode").reward.sum().mean())


def columns(task, table):
    names = {"episode": "episode", "action": "action", "reward": "reward", "terminated": "ended"}
    return {**names, "observation": list(table.columns[4:]), "action_bounds": task.bounds}


def would_do(rule, rows):
    """The rule's action at each row of logged episodes, as a run holds them."""
    actions = np.empty_like(rows.action)
    for at, seen in enumerate(rows.observation["observation"]):
        if is_first := rows.step_type[at] == 0:
            act = rule()
        actions[at] = act(seen, None if is_first else rows.action[at - 1])
    return actions
