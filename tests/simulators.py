"""Environments for worker processes. This module imports no TensorFlow, so they start at once."""

import os
import sys
import threading
import time

import gymnasium
import numpy as np

SHARED = np.zeros(2, np.float32)


class Counter(gymnasium.Env):
    """Shows its episode's number and its age, in an array that all of its kind share."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=None, length=7, seconds=0.0):
        self.fault, self.length, self.seconds = fault, length, seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.age = self.np_random.integers(10**6), 0
        return self.observe(), self.about()

    def step(self, action):
        time.sleep(self.seconds)
        self.age += 1
        if self.fault == "raise":
            raise KeyError("the simulator broke")
        if self.fault == "exit":
            os._exit(3)
        ends = bool(self.length) and self.age >= self.length - action
        return self.observe(), float(action), ends, False, self.about()

    def observe(self):
        SHARED[:] = self.name, min(self.age, 9)
        return SHARED

    def about(self):
        return {
            "pid": os.getpid(),
            "has_tensorflow": "tensorflow" in sys.modules,
            "handle": threading.Lock(),
            "metrics": {"age": self.age},
        }
