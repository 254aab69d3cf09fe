"""The environments of stored runs. Their spaces must never change."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfa_ext import networks


class _Noise(gymnasium.Env):
    """Random observations and rewards, in episodes of six steps."""

    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.observe(), self.np_random.normal(), self.steps == 6, False, {}

    def observe(self):
        seen = self.observation_space.sample()
        return {**seen, "mask": np.int8([1, 0, 1])} if "mask" in seen else seen


class Symbols(_Noise):
    observation_space = spaces.Dict(
        card=spaces.Discrete(5), lamps=spaces.Box(0, 1, (2,), bool), level=spaces.Box(5, 9, (2,))
    )


class Codes(_Noise):
    observation_space = spaces.Dict(
        code=spaces.Discrete(70),
        lamps=spaces.Box(0, 1, (2,), bool),
        picture=spaces.Box(0, 255, (2, 5, 5), np.uint8),
    )


class Masked(_Noise):
    observation_space = spaces.Dict(
        mask=spaces.MultiBinary(3),
        level=spaces.Box(5, 9, (2,)),
        picture=spaces.Box(0, 255, (5, 5, 1), np.uint8),
    )


class Shifted(_Noise):
    observation_space = spaces.Dict(level=spaces.Box(5, 9, (2,)))
    action_space = spaces.Discrete(3, start=2)


class ManyActions(_Noise):
    observation_space = spaces.Dict(level=spaces.Box(5, 9, (2,)))
    action_space = spaces.Discrete(12)


class Wide(_Noise):
    observation_space = spaces.Dict(level=spaces.Box(5, 9, (130,)))


class WithHead(networks.Encoder):
    def call(self, observation):
        return observation["level"]

    def action_head(self, num_actions, sizes):
        return _Head(num_actions)


class _Head(tf.keras.layers.Dense):
    def call(self, encoding, context):
        return super().call(encoding) * tf.tanh(context[:, : self.units])
