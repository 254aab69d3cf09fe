"""A buffer of whole episodes, of any length."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import tensorflow as tf
from tf_agents.replay_buffers import episodic_replay_buffer as stock
from tf_agents.replay_buffers.episodic_replay_buffer import BufferInfo, Episodes
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import base, datasets, stock_gin, storage
from tfa_ext.replay_buffers._core import episodes as whole
from tfa_ext.replay_buffers._episodic import checks, finished, transfer, whole_episodes
from tfa_ext.replay_buffers._episodic.ledger import Ledger
from tfa_ext.replay_buffers._episodic.log import ID, Log
from tfa_ext.replay_buffers._episodic.one_pass import EpisodePass
from tfa_ext.replay_buffers._episodic.reader import EpisodeReader
from tfa_ext.replay_buffers._episodic.writer import EpisodeWriter
from tfa_ext.shapes import _padding


@stock_gin.stands_in_for(stock.EpisodicReplayBuffer)
class EpisodicReplayBuffer(base.Buffer):
    """Keeps the newest `capacity` episodes, and samples them whole, as windows or packed.

    The positional arguments are those of the stock class. `sample` and `get_next` give
    `(experience, BufferInfo(ids))` and datasets `(experience, ids)`, with the episodes' ids.

    Args:
      data_spec: The specs of one row.
      capacity: The number of episodes, running ones included.
      completed_only: Whether reads skip episodes that have not reached their end.
      buffer_size: Ignored: nothing is sampled ahead.
      name_prefix: A name scope for the variables.
      device: Where the rows live.
      seed: Makes samples repeat.
      begin_episode_fn: Maps rows to whether they begin an episode. By default, step type FIRST.
      end_episode_fn: Maps rows to whether they complete one. By default, step type LAST.
      dataset_drop_remainder: Whether the deterministic pass drops a short last element.
      dataset_window_shift: The distance between windows in the deterministic pass. With padding
        the default is `num_steps - 1`, which covers each transition exactly once.
      episode_ends: Where a window may start. `None` keeps it inside its episode, as stock does.
        `'pad'` makes every real transition equally likely to come first, and pads the windows
        that reach past the end. Use that with `returns.n_step_transitions`.
      max_frames: Allocates this many rows once, and evicts episodes to stay within them.
        Without it the storage follows the rows held.
      pad_windows: Whether episodes shorter than `num_steps` are padded, as they also are with
        `episode_ends='pad'`. Otherwise sampling skips them and the pass crosses episodes, as in
        stock. A batch of whole episodes, which stock refuses, is always padded.
      thread_safe: `False` drops the lock and the staging of rows from Python. Graphs get
        faster, but only one thread may use the buffer. With `max_frames` too, adds without ids,
        padded windows and packed samples compile under XLA.
      jit_compile: Whether to draw windows and packed samples with XLA. That is faster, after a
        pause of about a second for each new sample shape, and each time the storage changes its
        size. So the default is to do so only with `max_frames`.

    Raises:
      ValueError: If a size is not a positive whole number or exceeds free memory, or if
        `episode_ends` is unknown, or is `'pad'` where nothing can be padded.
      TypeError: If `begin_episode_fn` or `end_episode_fn` is not callable.
    """

    def __init__(
        self,
        data_spec: Nest,
        capacity: int = 1000,
        completed_only: bool = False,
        buffer_size: int = 8,
        name_prefix: str = "EpisodicReplayBuffer",
        device: str = "cpu:*",
        seed: int | None = None,
        begin_episode_fn: Callable[[Any], Any] | None = None,
        end_episode_fn: Callable[[Any], Any] | None = None,
        dataset_drop_remainder: bool = False,
        dataset_window_shift: int | None = None,
        *,
        episode_ends: Literal["pad"] | None = None,
        max_frames: int | None = None,
        pad_windows: bool = False,
        thread_safe: bool = True,
        jit_compile: bool | None = None,
    ) -> None:
        capacity = storage.positive_int("capacity", capacity)
        max_frames = storage.optional_positive_int("max_frames", max_frames)
        shift = storage.optional_positive_int("dataset_window_shift", dataset_window_shift)
        for name, function in (("begin", begin_episode_fn), ("end", end_episode_fn)):
            if function is not None and not callable(function):
                raise TypeError(f"{name}_episode_fn is not callable: {function!r}")
        if episode_ends not in (None, "pad"):
            raise ValueError(
                f"episode_ends must be 'pad' or None, not {episode_ends!r}. To cross episodes' "
                "ends, call sample_packed."
            )
        if episode_ends and not isinstance(data_spec, Trajectory):
            raise ValueError("episode_ends='pad' needs a Trajectory spec.")
        super().__init__(
            data_spec,
            capacity,
            device=device,
            seed=seed,
            thread_safe=thread_safe,
            jit_compile=max_frames is not None if jit_compile is None else jit_compile,
            stateful_dataset=True,
            # The host follows episodes by their step types, and cannot run these functions.
            stages=isinstance(data_spec, Trajectory) and not (begin_episode_fn or end_episode_fn),
        )
        self._name_prefix = name_prefix
        self._begin_episode_fn = begin_episode_fn
        self._end_episode_fn = end_episode_fn
        self._pad = bool(pad_windows or episode_ends) and self._rows.is_trajectory
        with tf.device(device), tf.name_scope(name_prefix):
            self._ledger = Ledger(
                Log(self._rows, max_frames),
                capacity,
                completed_only=completed_only,
                by_step_type=self._rows.is_trajectory and end_episode_fn is None,
                pad_ends=episode_ends == "pad",
            )
            self._writer = EpisodeWriter(
                self._ledger, self._access, for_xla=bool(max_frames) and not thread_safe
            )
        self._reader = EpisodeReader(self._ledger, self._random, self._pad)
        self._pass = EpisodePass(
            self._ledger, self._reader, self._access, shift, dataset_drop_remainder
        )
        self._checkpoint(
            {**self._ledger.variables, **self._writer.variables},
            capacity=capacity,
            max_frames=max_frames,
            completed_only=bool(completed_only),
        )

    @property
    def name_prefix(self) -> str:
        """The name scope of the variables."""
        return self._name_prefix

    @property
    def num_writes(self) -> tf.Tensor:
        """The number of calls to `add_batch` since the last `clear`."""
        return self._access.run(self._writer.num_writes.read_value, key="num_writes")

    def create_episode_ids(self, num_episodes: Any = None) -> tf.Tensor:
        """Makes ids of -1, each of which starts an episode when it is passed to an add.

        Args:
          num_episodes: How many, as a number or a scalar tensor. `None` gives a scalar.

        Returns:
          An int64 tensor, `[num_episodes]` or a scalar.

        Raises:
          ValueError: If `num_episodes` is not a scalar, or exceeds `capacity`.
        """
        if tf.is_tensor(num_episodes):
            if num_episodes.shape.rank != 0:
                raise ValueError(f"num_episodes must be a scalar, not {num_episodes.shape}.")
            return tf.fill([num_episodes], tf.constant(-1, tf.int64))
        if num_episodes and num_episodes > self.capacity:
            raise ValueError(
                f"Buffer cannot create episode_ids when num_episodes {num_episodes} > capacity "
                f"{self.capacity}. Raise capacity."
            )
        return tf.constant(-1, tf.int64, [num_episodes] if num_episodes else [])

    @_graph.no_autograph
    def add_batch(self, items: Nest, episode_ids: types.TensorOrArray | None = None) -> tf.Tensor:
        """Adds one row to each of B episodes.

        Args:
          items: `[B, ...]` rows, or one unbatched row.
          episode_ids: The ids that the last call returned. Without them, each batch position
            has one open episode, so this method alone is an observer.

        Returns:
          The int64 `[B]` ids of the episodes that got the rows.

        Raises:
          ValueError: If the rows do not fit the spec, the ids do not fit the rows, B exceeds
            `capacity`, or B differs from that of earlier adds without ids.
          TypeError: If the spec is not a `Trajectory`, and no functions mark its episodes.
          tf.errors.InvalidArgumentError: If an id is stale or repeated, or the running episodes
            exceed `capacity` or `max_frames`. The buffer is then unchanged.
        """
        eager = tf.executing_eagerly()
        fields = self._rows.arrays(items) if eager else self._rows.tensors(items)
        batch_size = fields[0].shape[0]
        if batch_size is not None and not 0 < batch_size <= self.capacity:
            raise ValueError(
                f"A batch of {batch_size} running episodes does not fit capacity={self.capacity}. "
                "Add at least one row, and make capacity at least the number of environments."
            )
        ids = None if episode_ids is None else checks.one_id_each(episode_ids, batch_size)
        if eager and self._access.stages:
            staged_ids = self._writer.stage(fields, ids, episode_ids)
            if staged_ids is not None:
                return staged_ids
        if ids is not None:
            flags = self._flags(fields, tf.shape(ids))
            return self._writer.run(
                self._add_with_ids, episode_ids, ids, *flags, *fields, key="with_ids"
            )
        batch_size = self._writer.reserve_lanes(batch_size)
        add = functools.partial(self._add_to_lanes, batch_size)
        return self._access.run(add, *self._flags(fields, [batch_size]), *fields, key=batch_size)

    @_graph.no_autograph
    def add_sequence(self, items: Nest, episode_id: types.TensorOrArray = -1) -> tf.Tensor:
        """Adds several rows to one episode.

        Args:
          items: `[T, ...]` rows of one episode, with its boundary row if they end it.
          episode_id: The id that the last call returned. The default starts an episode.

        Returns:
          The episode's id, an int64 scalar.

        Raises:
          ValueError: If the rows do not fit the spec, `episode_id` is not one integer, or they are
            a whole episode that pays on a last step with no known outcome.
          TypeError: If the spec is not a `Trajectory`, and no functions mark its episodes.
          tf.errors.InvalidArgumentError: If there is no row, the rows span two episodes, the id
            is stale, or the running episodes exceed `capacity` or `max_frames`.
        """
        # Stock converts any NumPy dtype here, so whole floats pass as integers.
        convert = self._rows.arrays if tf.executing_eagerly() else self._rows.tensors
        fields = convert(items, lossless_casts=True)
        checked = tf.reshape(checks.one_id_each(episode_id, 1), [])
        begins, ends = self._flags(fields, tf.shape(fields[0])[:1])
        if self._ledger.by_step_type:
            ends = tf.equal(fields[self._rows.index("next_step_type")], _padding.LAST)
            if tf.executing_eagerly() and tf.reduce_any(begins[:1] & ends[-1:]):
                whole.check_last_reward(self._rows.pack(fields), any_reward=False)
        flags = tf.reduce_any(begins[:1]), tf.reduce_any(ends)
        return self._writer.run(
            self._writer.add_sequence, episode_id, checked, *flags, *fields, key="seq"
        )

    @_graph.no_autograph
    def sample_packed(self, batch_size: types.Int, num_steps: int) -> tuple[Nest, BufferInfo]:
        """Draws sequences of episodes that lie end to end, with no padding.

        Each sequence starts at a uniformly drawn row, so every transition is equally likely in
        every column. Only its first and last episode can be partial. The first goes on from the
        state stored in row 0's `policy_info`. `can_sample(2)` tells when there is enough data.

        Args:
          batch_size: B, the number of sequences.
          num_steps: T, the rows in each. Make it several times an episode's length.

        Returns:
          `[B, T, ...]` experience, and `BufferInfo(ids)` with each row's episode, `[B, T]`.

        Raises:
          ValueError: If the spec is not a `Trajectory`, a size is missing or exceeds free memory,
            or `num_steps` is below 2.
          tf.errors.InvalidArgumentError: If the buffer holds no transition yet.
        """
        batch_size, num_steps = self._check_packed(batch_size, num_steps)

        def draw() -> tuple[Nest, BufferInfo]:
            rows, ids = self._reader.sample_packed(
                batch_size, num_steps, self._compiles(batch_size, num_steps)
            )
            return rows, BufferInfo(ids)

        if tf.is_tensor(batch_size):
            return self._access.run(draw, key=None, writes=False)
        return self._access.draw(draw, key=("packed", batch_size, num_steps))

    def as_packed_dataset(self, sample_batch_size: types.Int, num_steps: int) -> tf.data.Dataset:
        """Makes an endless dataset of what `sample_packed` draws. It reads nothing ahead.

        Args:
          sample_batch_size: B, the sequences in an element.
          num_steps: T, the rows in each.

        Returns:
          A dataset of `[B, T, ...]` experience and each row's episode id, `[B, T]`.

        Raises:
          ValueError: If the spec is not a `Trajectory`, a size is missing or exceeds free memory,
            or `num_steps` is below 2.
        """
        sizes = self._check_packed(sample_batch_size, num_steps)

        def draw() -> tuple[Nest, tf.Tensor]:
            experience, info = self.sample_packed(*sizes)
            return experience, info.ids

        if self.sample_packed.__module__.startswith("tfa_ext."):
            return self._own_dataset(draw, key=("packed_dataset", *sizes))
        return datasets.endless_dataset(draw)

    def get_valid_ids_mask(self, episode_ids: types.TensorOrArray) -> tf.Tensor:
        """Tells which ids name an episode that is held.

        Args:
          episode_ids: Integers of any shape.

        Returns:
          A bool tensor of that shape.
        """
        ids = tf.convert_to_tensor(episode_ids, tf.int64)
        held = self._access.run(lambda: self._reader.held()[:, ID], key="ids")
        return tf.reduce_any(tf.equal(tf.expand_dims(ids, -1), held), axis=-1)

    @_graph.no_autograph
    def extract(self, locations: types.TensorOrArray, clear_data: bool = False) -> Episodes:
        """Copies episodes out, for another buffer's `extend_episodes`.

        Args:
          locations: `[n]` ids, modulo `capacity`. One that holds nothing gives an empty episode.
          clear_data: Whether to drop those episodes' rows here. Running ones keep their ids.

        Returns:
          `Episodes(length, completed, tensor_lists)`, each part `[n]`.

        Raises:
          ValueError: If `locations` is not a vector.
        """
        locations = tf.cast(locations, tf.int64)
        locations.shape.assert_has_rank(1)
        return self._access.run(
            lambda at: transfer.extract(self._ledger, self._reader, at, clear_data),
            locations,
            key=("extract", clear_data),
        )

    @_graph.no_autograph
    def extend_episodes(
        self,
        episode_ids: types.TensorOrArray,
        episode_ids_indices: types.TensorOrArray,
        episodes: Episodes,
    ) -> tf.Tensor:
        """Appends extracted episodes to those of this buffer, one after the other.

        Args:
          episode_ids: `[B]` ids. One of -1 starts an episode.
          episode_ids_indices: `[n]` indices into `episode_ids`, one for each extracted episode.
          episodes: The n episodes that `extract` returned.

        Returns:
          `episode_ids`, with the ids of the episodes that were started.

        Raises:
          tf.errors.InvalidArgumentError: If an index is out of range, or an id is stale. The
            episodes before a stale id stay appended.
        """
        indices = tf.cast(episode_ids_indices, tf.int32)
        begins = self._begin_episode_fn(episodes) if self._begin_episode_fn else False
        return self._writer.run(
            functools.partial(transfer.extend, self._ledger, self._writer),
            episode_ids,
            tf.convert_to_tensor(episode_ids, tf.int64),
            indices,
            tf.broadcast_to(begins, tf.shape(indices)),
            tf.cast(episodes.completed, tf.bool),
            *tf.nest.flatten(episodes.tensor_lists),
            key="extend",
        )

    def _add_batch(self, items: Nest) -> tf.Tensor:
        return self.add_batch(items)

    def _add_to_lanes(
        self, size: int, begins: tf.Tensor, ends: tf.Tensor, *fields: tf.Tensor
    ) -> tf.Tensor:
        sized = self._rows.with_batch_size(fields, size)
        with tf.control_dependencies(sized):
            begins = tf.ensure_shape(begins, [size])
        return self._writer.add_batch(None, begins, tf.ensure_shape(ends, [size]), *sized)

    def _add_with_ids(self, ids: tf.Tensor, *columns: tf.Tensor) -> tf.Tensor:
        return self._writer.add_batch(checks.matching(ids, columns[-1]), *columns)

    def _flags(self, fields: Sequence[Any], shape: Any) -> list[tf.Tensor]:
        """Which rows begin an episode, and which complete one by `end_episode_fn`."""
        begin, end = self._begin_episode_fn, self._end_episode_fn
        if not self._rows.is_trajectory and not (begin and end):
            raise TypeError(
                "data_spec is not a Trajectory, so nothing marks its episodes. Pass "
                "begin_episode_fn and end_episode_fn to EpisodicReplayBuffer."
            )
        items = self._rows.pack([tf.convert_to_tensor(f) for f in fields]) if begin or end else None
        return [
            tf.broadcast_to(begin(items), shape) if begin else tf.equal(fields[0], _padding.FIRST),
            tf.broadcast_to(end(items) if end else False, shape),
        ]

    def _write_staged(self, fields: Sequence[tf.Tensor]) -> None:
        self._writer.add_staged(fields)

    def _add_episodes(self, episodes: Iterable[Trajectory], end_running: bool) -> int:
        return whole_episodes.add(self._ledger, self._writer, self._access, episodes)

    def _episodes(self) -> Iterator[Trajectory]:
        return whole_episodes.read(self._ledger, self._access)

    def _check_request(
        self, batch_size: types.Int | None, num_steps: types.Int | None
    ) -> tuple[Any, Any]:
        batch_size, num_steps = super()._check_request(batch_size, num_steps)
        if batch_size is not None and num_steps is None and not self._rows.is_trajectory:
            raise ValueError(
                "A batch of whole episodes needs padding, so a Trajectory spec. Otherwise set "
                "num_steps."
            )
        return batch_size, num_steps

    def _check_packed(self, batch_size: types.Int, num_steps: types.Int) -> tuple[Any, Any]:
        batch_size, num_steps = super()._check_request(batch_size, num_steps)
        if not self._rows.is_trajectory:
            raise ValueError("Packing needs a Trajectory spec, whose step types mark episodes.")
        if batch_size is None or (num_steps or 0) < 2:
            raise ValueError(
                "A packed sample needs a batch size, and num_steps of at least 2, but got "
                f"{batch_size} and {num_steps}."
            )
        return batch_size, num_steps

    def _can_sample(self, num_steps: int | None) -> tf.Tensor:
        return self._reader.can_sample(num_steps)

    def _sample(self, batch_size: types.Int | None, num_steps: int | None) -> tuple[Nest, Any]:
        xla = self._compiles(batch_size, num_steps)
        experience, ids = self._reader.sample(batch_size, num_steps, xla)
        return experience, BufferInfo(ids)

    def _dataset_element(
        self, batch_size: types.Int | None, num_steps: int | None
    ) -> tuple[Nest, Any]:
        experience, info = self.sample(batch_size, num_steps)
        return experience, info.ids

    def _one_pass(self, batch_size: types.Int | None, num_steps: types.Int | None) -> Any:
        self._check_request(batch_size, num_steps)
        if self._pad or num_steps is None:
            return self._pass.within_episodes(batch_size, num_steps)
        return self._pass.across_episodes(batch_size, num_steps)

    def _count_rows(self) -> tf.Tensor:
        return self._ledger.total(finished.STORED_ROWS)

    def _all_rows(self) -> Nest:
        positions = self._ledger.positions(self._reader.readable())
        # Stock gives [1, total], but [0] when it is empty.
        shape = tf.cond(
            tf.size(positions) > 0, lambda: tf.constant([1, -1]), lambda: tf.constant([0])
        )
        return self._ledger.log.read(tf.reshape(positions, shape))

    def _forget(self, wipe: bool) -> None:
        self._writer.forget(wipe)

    def _before_restore(self) -> None:
        super()._before_restore()
        self._ledger.index.reset()
