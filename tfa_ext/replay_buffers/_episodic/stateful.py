"""An episodic buffer together with the ids of one writer."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gin
import tensorflow as tf
from tf_agents.replay_buffers import replay_buffer as stock
from tf_agents.replay_buffers.episodic_replay_buffer import BufferInfo, Episodes
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import base, stock_gin, storage
from tfa_ext.replay_buffers._episodic.buffer import EpisodicReplayBuffer


@gin.configurable(module=stock_gin.MODULE)
class StatefulEpisodicReplayBuffer(stock.ReplayBuffer):
    """Holds one writer's episode ids, so that several writers can share a buffer.

    Args:
      replay_buffer: The buffer to write to. Every read goes to it.
      num_episodes: The writer's batch size. `None` holds one id, as a scalar.

    Raises:
      TypeError: If `replay_buffer` is not our `EpisodicReplayBuffer`.
      ValueError: If `num_episodes` exceeds its capacity.
    """

    # These call nothing but the hooks at the end, which hand each read to the shared buffer.
    get_next: Any = base.Buffer.get_next
    as_dataset: Any = base.Buffer.as_dataset
    gather_all: Any = base.Buffer.gather_all
    num_frames: Any = base.Buffer.num_frames
    clear: Any = base.Buffer.clear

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
            self._episode_ids = storage.variable("episode_ids", ids)
        replay_buffer._writer.holders[id(self._episode_ids)] = self._episode_ids
        self._last_ids: tf.Tensor | None = None

    @property
    def episode_ids(self) -> tf.Variable:
        """The ids of this writer's episodes, which are -1 before its first add."""
        return self._episode_ids

    @_graph.no_autograph
    def add_batch(self, items: Nest) -> tf.Tensor:
        """Adds one row to each of this writer's episodes.

        Args:
          items: `[num_episodes, ...]` rows, or one unbatched row.

        Returns:
          The episodes' int64 ids, shaped like `episode_ids`.

        Raises:
          ValueError: If the rows do not fit the spec or `num_episodes`.
          tf.errors.InvalidArgumentError: If an episode has been evicted, or the running episodes
            exceed `capacity` or `max_frames`.
        """
        ids = self._replay_buffer.add_batch(items, self._episode_ids)
        if not tf.executing_eagerly():
            return self._remember(ids)
        # Staged adds return the same tensor for as long as no episode begins.
        if ids is not self._last_ids:
            self._last_ids, self._last_result = ids, self._remember(ids)
        return self._last_result

    def add_sequence(self, items: Nest) -> tf.Tensor:
        """Adds several rows to this writer's one episode.

        Args:
          items: `[T, ...]` rows of one episode, with its boundary row if they end it.

        Returns:
          The episode's int64 id, shaped like `episode_ids`.

        Raises:
          ValueError: If the rows do not fit the spec, or the writer has several episodes.
          tf.errors.InvalidArgumentError: If there is no row, the rows span two episodes, the
            episode has been evicted, or the running episodes exceed `capacity` or `max_frames`.
        """
        return self._remember(self._replay_buffer.add_sequence(items, self._episode_ids))

    def extend_episodes(
        self, episode_ids_indices: types.TensorOrArray, episodes: Episodes
    ) -> tf.Tensor:
        """Appends extracted episodes to some of this writer's, one after the other.

        Args:
          episode_ids_indices: `[n]` indices into `episode_ids`, one for each extracted episode.
          episodes: The n episodes that a buffer's `extract` returned.

        Returns:
          The `[num_episodes]` ids of all this writer's episodes.

        Raises:
          tf.errors.InvalidArgumentError: If an index is out of range, or an episode was evicted.
        """
        buffer = self._replay_buffer
        return self._remember(
            buffer.extend_episodes(self._episode_ids, episode_ids_indices, episodes)
        )

    def sample(
        self, batch_size: types.Int | None = None, num_steps: int | None = None
    ) -> tuple[Nest, Any]:
        return self._replay_buffer.sample(batch_size, num_steps)

    def can_sample(self, num_steps: int | None = None) -> tf.Tensor:
        return self._replay_buffer.can_sample(num_steps)

    def sample_packed(self, batch_size: types.Int, num_steps: int) -> tuple[Nest, BufferInfo]:
        return self._replay_buffer.sample_packed(batch_size, num_steps)

    def as_packed_dataset(self, sample_batch_size: types.Int, num_steps: int) -> tf.data.Dataset:
        return self._replay_buffer.as_packed_dataset(sample_batch_size, num_steps)

    def add_episodes(self, episodes: Iterable[Nest], end_running: bool = False) -> int:
        return self._replay_buffer.add_episodes(episodes, end_running)

    def episodes(self) -> Iterator[Nest]:
        return self._replay_buffer.episodes()

    add_episodes.__doc__ = EpisodicReplayBuffer.add_episodes.__doc__
    episodes.__doc__ = EpisodicReplayBuffer.episodes.__doc__
    sample.__doc__ = EpisodicReplayBuffer.sample.__doc__
    can_sample.__doc__ = EpisodicReplayBuffer.can_sample.__doc__
    sample_packed.__doc__ = EpisodicReplayBuffer.sample_packed.__doc__
    as_packed_dataset.__doc__ = EpisodicReplayBuffer.as_packed_dataset.__doc__

    def _add_batch(self, items: Nest) -> tf.Tensor:
        return self.add_batch(items)

    def _get_next(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        time_stacked: Any = None,
    ) -> tuple[Nest, Any]:
        return self._replay_buffer.get_next(sample_batch_size, num_steps, time_stacked)

    def _as_dataset(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        sequence_preprocess_fn: Callable[[Nest], Nest] | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        return self._replay_buffer.as_dataset(
            sample_batch_size, num_steps, num_parallel_calls, sequence_preprocess_fn
        )

    def _single_deterministic_pass_dataset(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        sequence_preprocess_fn: Callable[[Nest], Nest] | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        return self._replay_buffer.as_dataset(
            sample_batch_size, num_steps, num_parallel_calls, sequence_preprocess_fn, True
        )

    def _gather_all(self) -> Nest:
        return self._replay_buffer.gather_all()

    def _num_frames(self) -> tf.Tensor:
        return self._replay_buffer.num_frames()

    def _clear(self, clear_all_variables: bool = False) -> None:
        if clear_all_variables:
            self._replay_buffer._clear(clear_all_variables=True)
            self._episode_ids.assign(-tf.ones_like(self._episode_ids))
        else:
            self._replay_buffer.clear()

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> Any:
        children = super()._trackable_children(save_type, **kwargs)
        if save_type != "checkpoint":
            return children
        # A checkpoint must read the ids at the same moment as the rows.
        stand_in = self._replay_buffer._snapshots().include(self._episode_ids)
        return {**children, "_episode_ids": stand_in}

    def _remember(self, ids: tf.Tensor) -> tf.Tensor:
        """Our buffer has stored the ids already, unless a subclass passed it a copy."""
        if ids.shape != self._episode_ids.shape:
            ids = tf.reshape(ids, self._episode_ids.shape)
        self._episode_ids.assign(ids, read_value=False)
        return ids
