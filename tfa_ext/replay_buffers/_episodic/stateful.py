"""An episodic buffer together with the ids of one writer."""

from typing import Any

import tensorflow as tf
from tf_agents.replay_buffers import replay_buffer as stock
from tf_agents.replay_buffers.episodic_replay_buffer import Episodes

from tfa_ext import _graph
from tfa_ext._graph import Nest
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._episodic.buffer import EpisodicReplayBuffer


class StatefulEpisodicReplayBuffer(stock.ReplayBuffer):
    """Holds one writer's episode ids, so that several writers can share a buffer.

    Args:
      replay_buffer: The buffer to write to. Every read goes to it.
      num_episodes: The writer's batch size. `None` holds one id, as a scalar.
    """

    def __init__(
        self, replay_buffer: EpisodicReplayBuffer, num_episodes: int | None = None
    ) -> None:
        if not isinstance(replay_buffer, EpisodicReplayBuffer):
            raise TypeError(
                "Expected an EpisodicReplayBuffer from tfa_ext.replay_buffers, but got "
                f"{type(replay_buffer).__module__}.{type(replay_buffer).__name__}."
            )
        super().__init__(replay_buffer.data_spec, replay_buffer.capacity)
        self._replay_buffer = replay_buffer
        with tf.device(replay_buffer.device):
            ids = replay_buffer.create_episode_ids(num_episodes)
            self._episode_ids = storage.counter("episode_ids", ids)

    @property
    def episode_ids(self) -> tf.Variable:
        return self._episode_ids

    @_graph.no_autograph
    def add_batch(self, items: Nest) -> tf.Tensor:
        """Adds one row to each of this writer's episodes, and returns their ids."""
        before = self._episode_ids.read_value()
        ids = self._replay_buffer.add_batch(items, before)
        if tf.executing_eagerly() and ids.numpy().tobytes() == before.numpy().tobytes():
            return before
        return self._remember(ids)

    def add_sequence(self, items: Nest) -> tf.Tensor:
        """Adds `[T, ...]` rows to this writer's one episode, and returns its id."""
        return self._remember(self._replay_buffer.add_sequence(items, self._episode_ids))

    def extend_episodes(self, episode_ids_indices: Any, episodes: Episodes) -> tf.Tensor:
        """Appends extracted episodes to some of this writer's, and returns all their ids."""
        buffer = self._replay_buffer
        return self._remember(
            buffer.extend_episodes(self._episode_ids, episode_ids_indices, episodes)
        )

    def sample(self, batch_size: Any = None, num_steps: int | None = None) -> tuple[Nest, Any]:
        return self._replay_buffer.sample(batch_size, num_steps)

    def can_sample(self, num_steps: int | None = None) -> tf.Tensor:
        return self._replay_buffer.can_sample(num_steps)

    def as_dataset(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        return self._replay_buffer.as_dataset(*args, **kwargs)

    def get_next(self, *args: Any, **kwargs: Any) -> tuple[Nest, Any]:
        return self._replay_buffer.get_next(*args, **kwargs)

    def gather_all(self) -> Nest:
        return self._replay_buffer.gather_all()

    def num_frames(self) -> tf.Tensor:
        return self._replay_buffer.num_frames()

    def clear(self) -> None:
        self._replay_buffer.clear()

    def _remember(self, ids: tf.Tensor) -> tf.Tensor:
        if ids.shape != self._episode_ids.shape:
            ids = tf.reshape(ids, self._episode_ids.shape)
        self._episode_ids.assign(ids, read_value=False)
        return ids
