"""Environments that tests load as `tests.toy_envs:name`."""

import os
import signal

import gym
import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.environments import suite_gym


class Walk(gymnasium.Env):
    """Ends at random. At its `fault_at`-th step it gives NaN, raises, or signals its process."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=None, fault_at=0, reward=1.0):
        self.fault, self.fault_at, self.reward, self.steps = fault, fault_at, reward, 0
        if "WALK_FAULT" in os.environ:
            self.fault, self.fault_at = os.environ["WALK_FAULT"], int(os.environ["WALK_FAULT_AT"])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(50, 10, 2)
        return self.position, {}

    def step(self, action):
        self.steps += 1
        reward = self.reward * float(action == (self.position[0] > 50)) + self.np_random.normal(
            0, 0.01
        )
        self.position = self.np_random.normal(50, 10, 2)
        if self.steps == self.fault_at:
            if self.fault == "raise":
                raise KeyError("the simulator broke")
            if self.fault == "nan":
                self.position[1] = np.nan
            else:
                os.kill(os.getpid(), getattr(signal, self.fault))
        return self.position, reward, self.np_random.random() < 0.1, False, {}


class GraphWalk(Walk):
    """Calls TensorFlow from inside its step."""

    def step(self, action):
        return super().step(int(_identity(tf.constant(action))))


@tf.function
def _identity(value):
    return tf.identity(value)


def every_space(spaces):
    return spaces.Dict(
        {
            "box": spaces.Box(-1, 1, (2,), np.float32),
            "discrete": spaces.Discrete(3, start=2),
            "pair": spaces.Tuple([spaces.MultiDiscrete([2, 5]), spaces.MultiBinary(3)]),
        }
    )


class GymnasiumEcho(gymnasium.Env):
    observation_space = action_space = every_space(gymnasium.spaces)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return action, 0.0, False, False, {}


class GymEcho(gym.Env):
    """Also stands for environments from before `reset` took a seed."""

    observation_space = action_space = every_space(gym.spaces)

    def reset(self):
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action)
        return action, 0.0, False, {}


def agents_cartpole():
    return suite_gym.load("CartPole-v1", max_episode_steps=7)


class Reach(gymnasium.Env):
    """A point must get close to a goal within 8 steps. Chance seldom finds the reward."""

    _POINT = gymnasium.spaces.Box(-3, 3, (3,), np.float32)
    observation_space = gymnasium.spaces.Dict({"achieved_goal": _POINT, "desired_goal": _POINT})
    action_space = gymnasium.spaces.Box(-0.3, 0.3, (3,), np.float32)

    def compute_reward(self, achieved, desired, info):
        return -(np.linalg.norm(achieved - desired, axis=-1) > 0.2).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.6, 0.6, (2, 3))
        self.steps = 0
        return {"achieved_goal": self.position, "desired_goal": self.goal}, {}

    def step(self, action):
        self.position, self.steps = self.position + action, self.steps + 1
        reward = self.compute_reward(self.position, self.goal, {})
        seen = {"achieved_goal": self.position, "desired_goal": self.goal}
        return seen, reward, False, self.steps == 8, {"is_success": reward == 0}


class Aim(gymnasium.Env):
    """One step, whose best action is `10 + 2 * observation`. Half the rows are boundary rows."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Box(7, 13, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 1)
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen, -float(np.abs(action - 10 - 2 * self.seen)[0]), True, False, {}


class _Blinking(gymnasium.Env):
    """Pictures of noise, in episodes of one to five steps."""

    observation_space = gymnasium.spaces.Box(0, 255, (6, 6), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._left = self.np_random.integers(5) + 2
        return self.step(0)[0], {}

    def step(self, action):
        self._left -= 1
        picture = self.np_random.integers(256, size=(6, 6), dtype=np.uint8)
        return picture, float(action), self._left == 0, False, {}


def stacked(padding="reset", flips=False):
    padding = np.ones((6, 6), np.uint8) if padding == "own" else padding
    env = gymnasium.wrappers.FrameStackObservation(_Blinking(), 4, padding_type=padding)
    if flips:
        env = gymnasium.wrappers.TransformObservation(env, np.flip, env.observation_space)
    return gymnasium.wrappers.TimeLimit(gymnasium.wrappers.ClipReward(env, 0, 1), 4)


class Backwards(gym.Env):
    """Shows eight bits, and then pays for repeating them in reverse."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown, self.step_count = [*self.np_random.integers(2, size=8), *[2] * 9], 0
        return self.shown[0]

    def step(self, action):
        now = self.step_count
        self.step_count += 1
        reward = (1 if action == self.shown[15 - now] else -1) / 8 * (now >= 8)
        return self.shown[now + 1], reward, now == 15, {}


class Majority(gym.Env):
    """Shows 31 bits, and pays after each odd one for naming the commoner so far."""

    action_space, observation_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = [self.np_random.integers(2)]
        return self.bits[0]

    def step(self, action):
        count = len(self.bits)
        reward = (1 if action == (2 * sum(self.bits) > count) else -1) / 16 * (count % 2)
        self.bits.append(self.np_random.integers(2))
        return self.bits[-1], reward, count == 31, {}
