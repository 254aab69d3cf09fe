"""Writes the present formats into a new folder: python -m tests.stored.make tests/stored/NAME

Run it once for each new format version. The folders of earlier versions never change.
Names of agents after the folder limit it to their runs.
"""

import json
import shutil
import sys
from pathlib import Path

import tfa_ext  # noqa: F401

# isort: split
import numpy as np
import tensorflow as tf

from tests import rows as R
from tests.stored import probes
from tfa_ext import replay_buffers
from tfa_ext.training import Run

PLANS = [[3, (2, "limit")], [4]]
WIDE_SPEC = R.SPEC._replace(policy_info=tf.TensorSpec([70], tf.bool))
BUFFERS = {
    "sequence": lambda: replay_buffers.SequenceReplayBuffer(WIDE_SPEC, 2, 8, stride=2),
    "prioritized": lambda: replay_buffers.PrioritizedSequenceReplayBuffer(WIDE_SPEC, 2, 8),
    "episodic": lambda: replay_buffers.EpisodicReplayBuffer(WIDE_SPEC, capacity=5),
}
_TINY = {"hidden_sizes": (3,), "eval_episodes": 1, "eval_max_steps": 5, "num_envs": 2}
_REPLAY = {**_TINY, "buffer_size": 120, "warmup_steps": 40, "batch_size": 4}
_MEMORY = {**_REPLAY, "input_sizes": (3,), "rnn_sizes": (8,), "updates_per_step": 0.2}
_ROLLOUTS = {**_TINY, "rollout_length": 8, "xla": False}
RUNS = {
    "dqn": ("CartPole-v1", {**_REPLAY, "xla": False}),
    "dqn_rnn": ("CartPole-P", {**_MEMORY, "max_episode_steps": 10}),
    "recurrent_dqn": ("CartPole-P", {**_MEMORY, "priority_exponent": 0.6}),
    "recurrent_sac": ("Pendulum-P", _MEMORY),
    "lambda_dqn": (
        "CartPole-v1",
        {**_REPLAY, "cache_size": 20, "block_size": 5, "refresh_period": 20},
    ),
    "ppo": ("Pendulum-v1", _ROLLOUTS),
    "trpo": ("Pendulum-v1", {**_ROLLOUTS, "value_memory": 2}),
    "ddpg": ("tests.toy_envs:Reach", {**_REPLAY, "her": True}),
    "td3": ("Pendulum-v1", _REPLAY),
    "sac": ("Pendulum-v1", _REPLAY),
}


def wide_rows(column):
    rows = R.to_trajectory(column)
    return rows._replace(policy_info=np.arange(70) % (rows.observation[:, 2:] + 2) == 0)


def fingerprint(run):
    """The counters, and a sum over the policy's weights and over the buffer's rows."""
    episodic = isinstance(run.buffer, replay_buffers.EpisodicReplayBuffer)
    rows = run.buffer.num_frames() if episodic else run.buffer.gather_all()
    holders = run.policy.variables(), tf.nest.flatten(rows)
    sums = [
        sum(float(np.abs(np.asarray(part, float)).sum()) for part in parts) for parts in holders
    ]
    return [run.steps, int(run.agent.train_step_counter), *sums]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, build in BUFFERS.items():
        buffer = build()
        for column in R.columns(PLANS, 11):
            buffer.add_batch(wide_rows(column))
        if name == "prioritized":
            rows, info = buffer.sample(200, 2)
            buffer.update_priorities(info.keys, 1 + rows.observation[:, 0, 2])
        tf.train.Checkpoint(buffer=buffer).write(str(folder / "buffers" / name))
    behaviour = {}
    for agent in sys.argv[2:] or RUNS:
        env, settings = RUNS[agent]
        run = Run(agent, env, folder / agent, verbose=False, **settings).learn(70)
        (folder / agent / "fingerprint.json").write_text(json.dumps(fingerprint(run)) + "\n")
        behaviour[agent] = probes.of_run(run)
        # The exports under pretrained/ stand for that format.
        for bulky in ("policy", "best_policy", "tensorboard"):
            shutil.rmtree(folder / agent / bulky)
        (folder / agent / ".lock").unlink(missing_ok=True)
    (folder / "behaviour.json").write_text(json.dumps(behaviour) + "\n")
