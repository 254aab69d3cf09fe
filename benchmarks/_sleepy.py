"""CartPole with slow steps. It imports no TensorFlow, as most simulators do not."""

import time
from typing import Any

import gym


class Sleepy(gym.Wrapper):
    """Waits 10 ms a step."""

    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return self.env.step(action)


class Busy(Sleepy):
    """Computes for 2 ms a step."""

    def step(self, action: Any) -> Any:
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass
        return self.env.step(action)
