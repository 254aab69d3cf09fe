"""Episodes from TF-Agents' own buffers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.replay_buffers import episodic_replay_buffer, tf_uniform_replay_buffer
from tf_agents.trajectories import Trajectory

from tfa_ext.replay_buffers._core import episodes as whole
from tfa_ext.shapes import _padding
from tfa_ext.shapes._padding import FIRST, LAST


def from_buffer(buffer: Any) -> Iterator[Trajectory]:
    """Reads the whole episodes of one of TF-Agents' own buffers, oldest first.

    Those that are still running, or whose first rows have been overwritten, are left out.

    Args:
      buffer: A stock `TFUniformReplayBuffer`, which is copied once, or a stock episodic buffer.
        Ours are taken too.

    Returns:
      An iterator of episodes, with their `policy_info`.

    Raises:
      TypeError: If it is another kind of buffer, or does not hold trajectories.
      ValueError: If a stock buffer's episode pays on a last step with no known outcome.
    """
    if not isinstance(getattr(buffer, "data_spec", None), Trajectory):
        raise TypeError(f"This {type(buffer).__name__} is not a buffer with a Trajectory spec.")
    if hasattr(buffer, "episodes"):
        return buffer.episodes()
    if isinstance(buffer, tf_uniform_replay_buffer.TFUniformReplayBuffer):
        return _from_lanes(tf.nest.map_structure(np.asarray, buffer.gather_all()))
    stock = episodic_replay_buffer
    if isinstance(buffer, stock.EpisodicReplayBuffer | stock.StatefulEpisodicReplayBuffer):
        return _from_stock_episodes(buffer.as_dataset(single_deterministic_pass=True))
    raise TypeError(f"A {type(buffer).__name__} is neither a uniform nor an episodic buffer.")


def _from_lanes(rows: Trajectory) -> Iterator[Trajectory]:
    true_ends = np.any(_padding.is_true_end(rows.next_step_type, rows.discount)[:, -1:], axis=1)
    found = [
        (start, lane, stop)
        for lane, marks in enumerate(zip(rows.step_type, rows.next_step_type, true_ends))
        for start, stop in zip(*whole.spans(*marks))
    ]
    for start, lane, stop in sorted(found):
        own = [field[lane, start:stop] for field in tf.nest.flatten(rows)]
        yield from _closed(tf.nest.pack_sequence_as(rows, own))


def _from_stock_episodes(dataset: tf.data.Dataset) -> Iterator[Trajectory]:
    for rows in dataset.as_numpy_iterator():
        # Stock completes an episode a row early, so its boundary row may still be missing.
        if len(rows.step_type) and rows.step_type[0] == FIRST and LAST in rows.next_step_type:
            yield from _closed(rows)


def _closed(episode: Trajectory) -> Iterator[Trajectory]:
    whole.check_last_reward(episode, any_reward=False)
    return whole.split(episode, [len(episode.step_type)])
