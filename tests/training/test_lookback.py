"""How far back a policy looks, on policies for which that is known."""

import csv

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep

from tfa_ext import environments
from tfa_ext.training import Run
from tfa_ext.training._lookback import profile
from tfa_ext.training._reading.policies import HistoryPolicy

LENGTH = 20


class Echo(gymnasium.Env):
    """Pays for the symbol of `delay` steps ago. A race costs 1 a step until five are right."""

    observation_space = action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, delay, is_race=False):
        self.delay, self.is_race = delay, is_race

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.symbols, self.now, self.right = self.np_random.integers(4, size=99), 0, 0
        return self.symbols[0], {}

    def step(self, action):
        is_right = self.now >= self.delay and action == self.symbols[self.now - self.delay]
        self.now, self.right = self.now + 1, self.right + is_right
        if self.is_race:
            return self.symbols[self.now], -1.0, self.right == 5, self.now == 60, {}
        return self.symbols[self.now], float(is_right), self.now == LENGTH, False, {}


class Delay(TFPolicy):
    """Gives `field` as it was `delay` steps ago."""

    def __init__(self, env, delay, field=lambda observation: observation):
        specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
        super().__init__(*specs, tf.TensorSpec([delay + 1], tf.int64), clip=False)
        self._field = field

    def _action(self, time_step, policy_state, seed=None):
        line = tf.concat([policy_state[:, 1:], self._field(time_step.observation)[:, None]], 1)
        return PolicyStep(line[:, 0], line)


@pytest.mark.parametrize("delay", [0, 1, pytest.param(11, marks=pytest.mark.quick)])
def test_a_delay_is_found_exactly_and_only_that_step_moves_a_decision(delay):
    env = environments.load(Echo, 8, delay=delay)
    found = profile.measure(Delay(env, delay), env, False, 16, 0, 1000)
    assert found.needed == delay and f"needs {delay} earlier step" in str(found)
    assert (found.steps[0], found.steps[-1]) == (0, LENGTH)
    for steps, mean, margin in zip(found.steps, found.returns, found.margins):
        assert (mean, margin) == (LENGTH - delay, 0) if steps >= delay else mean < LENGTH / 2
    for moved in found.influence:
        assert not (moved * (1 - np.eye(LENGTH, k=-delay))).any()
        assert np.diagonal(moved, -delay).mean() == pytest.approx(0.75, abs=0.15)


def test_episodes_that_grow_longer_without_memory_are_played_to_their_end():
    env = environments.load(Echo, 8, delay=3, is_race=True)
    found = profile.measure(Delay(env, 3), env, False, 8, 0, 1000)
    assert (found.needed, found.returns[-1]) == (3, -8) and found.returns[0] < -15


def test_endless_episodes_are_measured_in_part_and_progress_is_told():
    class Unending(Echo):
        def step(self, action):
            self.symbols = np.resize(self.symbols, 1001)
            return *super().step(action)[:2], False, False, {}

    env, lines = environments.load(lambda: Unending(2), 4), []
    found = profile.measure(Delay(env, 2), env, False, 4, 0, None, lines.append)
    assert (found.needed, found.cut_at, found.returns[-1]) == (2, 200, 198)
    assert "in the first 200 steps" in str(found) and "not what the task needs" in str(found)
    assert sum(line.startswith("Trial") for line in lines) == 9


def test_a_rebuilt_state_holds_the_actions_that_were_taken():
    class Chain(Echo):
        """Pays for repeating the first symbol."""

        def step(self, action):
            self.delay = self.now
            return super().step(action)

    def carried(seen):
        return tf.maximum(seen["previous_action"], seen["observation"])

    def only_first(env):
        return gymnasium.wrappers.TransformObservation(
            env, lambda symbol: symbol * (env.now == 0), env.observation_space
        )

    env = environments.load(lambda: only_first(Chain(0)), 8)
    policy = HistoryPolicy(Delay(environments.PreviousActionRewardWrapper(env), 0, carried))
    # The cue travels in the actions, so one step back is enough.
    assert profile.measure(policy, env, True, 16, 0, 1000).needed == 1


def test_a_run_without_memory_needs_no_step_and_writes_its_files(tmp_path):
    with Run("dqn", "CartPole-v1", verbose=False) as run:
        found = run.measure_memory(8)
        with pytest.raises(ValueError, match="at least 4 episodes"):
            run.measure_memory(1)
    assert found.needed == 0 and len(set(found.returns)) == 1
    assert not any(np.tril(moved, -1).any() for moved in found.influence)
    found.save(tmp_path)
    with (tmp_path / "memory.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["steps"]) for row in rows] == list(found.steps)
    assert float(rows[0]["return_high"]) == pytest.approx(found.returns[0] + found.margins[0], 1e-4)
    assert (tmp_path / "memory.png").stat().st_size > 10_000
