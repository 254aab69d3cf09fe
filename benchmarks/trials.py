"""The memory that a finished trial leaves in its process: python -m benchmarks.trials run|bare

`bare` has no code of ours. It compiles a function, and drops it. This needs Linux.
"""

import ctypes
import gc
import json
import sys
import weakref

from tfa_ext import training

import psutil
import tensorflow as tf

TRIALS = 3


def run(seed: int) -> object:
    with training.Run("recurrent_dqn", "CartPole-P", seed=seed, verbose=False) as trial:
        return trial.learn(1200).agent


def bare(seed: int) -> object:
    @tf.function(jit_compile=True, autograph=False)
    def slope(start: tf.Tensor) -> tf.Tensor:
        values = start
        for layer in range(200):
            values = tf.tanh(values @ values + seed + layer)
        return tf.gradients(values, start)

    slope(tf.ones([16, 16]))
    return slope


def megabytes() -> float:
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    return psutil.Process().memory_info().rss / 2**20


def left(name: str) -> dict[str, float]:
    trial, sizes, made = {"run": run, "bare": bare}[name], [], []
    for seed in range(TRIALS):
        made.append(weakref.ref(trial(seed)))
        sizes.append(megabytes())
    return {
        "MB a trial": (sizes[-1] - sizes[0]) / (TRIALS - 1),
        "Python objects kept": sum(reference() is not None for reference in made),
    }


if __name__ == "__main__":
    print(json.dumps(left(sys.argv[1])))
