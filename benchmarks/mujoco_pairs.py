"""Checks that each agent and task of mujoco.flags starts and trains, all in one process."""

import json
from pathlib import Path

from tfa_ext import training

import numpy as np

OFF_POLICY = {"warmup_steps": 100, "buffer_size": 1000}


def check(agent: str, env: str, env_options: dict[str, int]) -> None:
    """The protocol's settings, but for a short warm-up and evaluation."""
    short = OFF_POLICY if agent in ("ddpg", "td3", "sac") else {}
    run = training.Run(
        agent, env, verbose=False, env_options=env_options, eval_max_steps=5, **short
    )
    weights = [v for v in run.policy.variables() if v.trainable]
    before = [variable.numpy() for variable in weights]
    run.learn(110 if short else run.settings.num_envs * run.settings.rollout_length)
    assert all(np.isfinite(variable).all() for variable in weights)
    assert any((old != new.numpy()).any() for old, new in zip(before, weights))
    print(f"{agent} on {env}: {run.agent.train_step_counter.numpy()} updates", flush=True)


if __name__ == "__main__":
    lines = Path(__file__).with_name("mujoco.flags").read_text(encoding="utf-8").splitlines()
    protocol = dict(line[2:].split("=", 1) for line in lines if line.startswith("--"))
    for env in protocol["envs"].split(","):
        for agent in protocol["agents"].split(","):
            check(agent, env, json.loads(protocol["env_options"]))
