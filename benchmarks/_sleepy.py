"""CartPole that sleeps 10 ms a step."""

import time
from typing import Any

import gym


class Sleepy(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return self.env.step(action)
