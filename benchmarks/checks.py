"""What the checks on each step of an environment cost. Prints Markdown: python -m benchmarks.checks

They are timed alone, on recorded steps, since they are lost in the noise between two runs.
"""

import time
from typing import Any

from benchmarks._measure import on_one_core, print_table
from tfa_ext import environments, training
from tfa_ext.environments._backends import checks, validator

import numpy as np
import tensorflow as tf

TASKS = {"CartPole-v1": "dqn", "gymnasium/Taxi-v4": "ppo", "popgym-CountRecallEasy-v0": "ppo"}
REPEATS = 20_000


def microseconds(action: Any, repeats: int = REPEATS) -> float:
    start = time.process_time()
    for _ in range(repeats):
        action()
    return (time.process_time() - start) / repeats * 1e6


def cost(name: str, agent: str) -> dict[str, float]:
    with training.Run(agent, name, verbose=False, eval_episodes=1, eval_max_steps=1) as run:
        size, start = run.settings.num_envs, run.learn(4096).steps
        steps = 2000 * size**0.5
        whole = microseconds(lambda: run.learn(start + int(steps)), 1) / (run.steps - start) * size
    env = environments.load(name, size, seed=0)
    step = env.reset()
    rewards, given = step.reward.tolist(), [member.reset()[3] for member in env.members]
    (dtype,) = (spec.dtype for spec in tf.nest.flatten(env.observation_spec()))

    def checked() -> None:
        checks.one_reward_each(rewards), checks.as_declared(given, dtype, "observation")
        env.validator.see(step, env.member_infos)

    def unchecked() -> None:
        np.array(rewards, np.float32).reshape(-1), np.array(given, dtype)

    microseconds(checked, validator.CAREFUL_STEPS)
    spent = microseconds(checked) - microseconds(unchecked)
    return {"environments": size, "training": whole, "checks": spent, "%": 100 * spent / whole}


if __name__ == "__main__":
    on_one_core()
    rows = {f"{name}, `{agent}`": cost(name, agent) for name, agent in TASKS.items()}
    print_table("µs of processor time for a step of the batch", rows)
