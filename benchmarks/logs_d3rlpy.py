"""d3rlpy's side of `logs.py`. It prints its estimate, and then acts for each line that it reads.

d3rlpy has no recurrent agents, so it is shown the last four observations and the actions before
them. The learning rates are raised, and FQE's target follows sooner, for so short a run.
"""

import contextlib
import json
import sys
import time

import d3rlpy
import numpy as np
import pandas as pd
import torch
from d3rlpy import algos, ope, preprocessing

FRAMES, UPDATES, BATCH, RATE = 4, 4000, 256, 1e-3
LEARNED_FROM = 0.8


def episode(rows, is_float):
    actions = rows.action.to_numpy(np.float32)[:, None]
    seen = np.hstack([rows.iloc[:, 4:].to_numpy(np.float32), np.vstack([[0], actions[:-1]])])
    places = (np.arange(len(seen))[:, None] - np.arange(FRAMES)).clip(0)
    stacked = np.float32(seen[places].reshape(len(seen), -1))
    actions, rewards = np.nan_to_num(actions), np.nan_to_num(rows.reward.to_numpy(np.float32))
    # It takes a true end without the final observation, and any other with it.
    kept = slice(-1 if (ended := bool(rows.ended.any())) else None)
    actions = actions if is_float else np.int32(actions)
    return d3rlpy.dataset.Episode(stacked[kept], actions[kept], rewards[kept, None], ended)


def fit(learner, episodes):
    dataset = d3rlpy.dataset.create_infinite_replay_buffer(episodes)
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(dataset, UPDATES, UPDATES, **quiet)


def learn(table, low, high):
    is_float = isinstance(low, float)
    episodes = [episode(rows, is_float) for _, rows in table.groupby("episode")]
    cut = int(LEARNED_FROM * len(episodes))
    shared = {"batch_size": BATCH, "observation_scaler": preprocessing.StandardObservationScaler()}
    if is_float:
        shared["action_scaler"] = preprocessing.MinMaxActionScaler(
            np.array([low]), np.array([high])
        )
        config = algos.IQLConfig(actor_learning_rate=RATE, critic_learning_rate=RATE, **shared)
    else:
        config = algos.DiscreteCQLConfig(learning_rate=RATE, target_update_interval=100, **shared)
    fit(learner := config.create(), episodes[:cut])
    config = ope.FQEConfig(learning_rate=RATE, target_update_interval=10, **shared)
    fit(judge := (ope.FQE if is_float else ope.DiscreteFQE)(learner, config), episodes[cut:])
    starts = np.stack([each.observations[0] for each in episodes[cut:]])
    return learner, float(judge.predict_value(starts, learner.predict(starts)).mean())


def main(path, seed, bounds):
    torch.set_num_threads(1)
    d3rlpy.seed(int(seed))
    started = time.process_time()
    with contextlib.redirect_stdout(sys.stderr):
        learner, estimate = learn(pd.read_csv(path), *json.loads(bounds))
    found = {"estimate": estimate, "seconds": time.process_time() - started}
    print(json.dumps({**found, "version": d3rlpy.__version__}), flush=True)
    frames, actions = [], 0
    for line in sys.stdin:
        seen = np.array(json.loads(line))
        seen = np.column_stack([seen, np.zeros(len(seen)) + np.ravel(actions)])
        frames = [seen, *frames[:-1]] if frames else [seen] * FRAMES
        actions = learner.predict(np.float32(np.hstack(frames)))
        print(json.dumps(actions.tolist()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
