"""Environments for worker processes. This module imports no TensorFlow, so they start at once."""

import ctypes
import os
import random
import sys
import threading
import time

import gin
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
            "threads": os.environ.get("OMP_NUM_THREADS"),
            "handle": threading.Lock(),
            "pointer": ctypes.pointer(ctypes.c_int(1)),
            "metrics": {"age": self.age},
        }


PRICES = None


@gin.configurable
class Configured(Counter):
    """Its `info` shows each way in which a script can set it up."""

    level = 1

    def __init__(self, bound=0, scale=None):
        super().__init__()
        self.shown = {"bound": bound, "scale": scale, "price": PRICES[0], "level": self.level}

    def about(self):
        return self.shown


class Noisy(Counter):
    def __init__(self):
        super().__init__(length=3)
        self.bias = np.random.random()

    def observe(self):
        return np.float32([self.bias + np.random.normal() ** 2, random.random()])


class Camera(Counter):
    """Its frames do not fit in a pipe. It dies soon after action 1, and is slow under action 0."""

    observation_space = gymnasium.spaces.Box(0, 255, (1000, 1000), np.uint8)

    def observe(self):
        return np.zeros((1000, 1000), np.uint8)

    def step(self, action):
        if action:
            threading.Timer(0.3, os._exit, [3]).start()
        time.sleep(0 if action else 1)
        return super().step(action)
