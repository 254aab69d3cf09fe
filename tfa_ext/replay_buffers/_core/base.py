"""What all buffers share: the lock, staging, cheap eager calls and datasets."""

import abc
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import datasets, inline, storage
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._core.checkpointed import Checkpointed
from tfa_ext.replay_buffers._core.episodes import require_trajectories
from tfa_ext.replay_buffers._core.rows import RowSpec

# Drawing a row takes some indices beside the row itself.
_INDEX_BYTES = 64
# On the caller's thread, fewer rows are drawn sooner than XLA is launched.
_FEWEST_COMPILED_ROWS = 512


class Buffer(Checkpointed):
    """A `ReplayBuffer` whose subclasses supply graph code and leave safe access to this class.

    Each public method calls stock's `_` hook of the same name, which users may override or call.
    So the hooks take the lock themselves, and the abstract methods at the end run under it.
    """

    _sample_shape: tuple[int, int] | None = None

    def __init__(
        self,
        data_spec: Nest,
        capacity: int,
        *,
        device: str,
        seed: int | None,
        thread_safe: bool,
        jit_compile: bool,
        stateful_dataset: bool,
        stages: bool = True,
    ) -> None:
        self._rows = RowSpec(data_spec)
        super().__init__(self._rows.structure, capacity, stateful_dataset)
        self._device = device
        self._thread_safe = thread_safe
        self._jit_compile = jit_compile and all(dtype.kind in "biuf" for dtype in self._rows.dtypes)
        with tf.device(device):
            self._random = _graph.RandomStream(seed)
            write_staged = self._write_staged if stages else None
            self._access = Access(self._rows, device, thread_safe, write_staged)

    @property
    def device(self) -> str:
        """Where the rows live."""
        return self._device

    @property
    def thread_safe(self) -> bool:
        """Whether the buffer has its lock, and stages rows from Python."""
        return self._thread_safe

    @property
    def sample_shape(self) -> tuple[int, int] | None:
        """The `(batch_size, num_steps)` of a sample whose sizes are left out, if it has any."""
        return self._sample_shape

    @_graph.no_autograph
    def sample(
        self, batch_size: types.Int | None = None, num_steps: int | None = None
    ) -> tuple[Nest, Any]:
        """Draws with replacement, eagerly or inside a graph.

        A buffer with a `sample_shape` takes from that any size that is left out.

        Args:
          batch_size: B, the number of sequences. `None` gives one, with no batch dimension.
          num_steps: T, the rows in each. `None` gives single rows from a sequence buffer, and
            whole episodes from an episodic one.

        Returns:
          `(experience, info)`. The experience is `[B, T, ...]`; the class describes the info.

        Raises:
          ValueError: If a size is not a positive whole number, or can never be drawn or held.
          tf.errors.InvalidArgumentError: If the buffer does not yet hold such a sequence.
        """
        batch_size, num_steps = self._check_request(*self._or_own_shape(batch_size, num_steps))

        def draw() -> tuple[Nest, Any]:
            drawn = self._sample(1 if batch_size is None else batch_size, num_steps)
            return drawn if batch_size is not None else datasets.first_of_batch(drawn)

        if tf.is_tensor(batch_size):
            return self._access.run(draw, key=None, writes=False)
        return self._access.draw(draw, key=("sample", batch_size, num_steps))

    @_graph.no_autograph
    def can_sample(self, num_steps: int | None = None) -> tf.Tensor:
        """Tells whether `sample` would succeed now.

        Args:
          num_steps: The `num_steps` that `sample` will be given.

        Returns:
          A bool scalar.

        Raises:
          ValueError: If `num_steps` is not a positive whole number.
        """
        _, num_steps = self._check_sizes(*self._or_own_shape(None, num_steps))
        return self._access.run(
            lambda: self._can_sample(num_steps), key=("can", num_steps), writes=False
        )

    def add_episodes(self, episodes: Iterable[Trajectory], end_running: bool = False) -> int:
        """Adds whole episodes, in order, and never holds more than a few of them beside the buffer.

        A sequence buffer deals them out to its environments, and evens those out with boundary
        rows.

        Args:
          episodes: Any iterable of `[T, ...]` trajectories, each from its FIRST row to its
            boundary row. One that lacks that row loses its last action, unless it is a true end.
          end_running: Whether a sequence buffer may cut off the episodes that are running in it.
            Their newest rows become boundary rows. An episodic buffer never needs to.

        Returns:
          How many were added. Older ones are evicted as usual.

        Raises:
          ValueError: If an episode does not fit the spec or the buffer. Those before it stay.
            Also if running episodes are in the way.
          TypeError: If the spec is not a `Trajectory`.
        """
        return self._add_episodes(episodes, end_running)

    def episodes(self) -> Iterator[Trajectory]:
        """Goes through the whole episodes, oldest first, and reads only a few at a time.

        Those that are still running, or whose first rows have been overwritten, are left out.

        Returns:
          An iterator of `[T, ...]` trajectories of NumPy arrays, each with its boundary row.

        Raises:
          RuntimeError: If adds overwrite rows that it has yet to read.
          TypeError: If the spec is not a `Trajectory`.
        """
        require_trajectories(self._rows)
        return self._episodes()

    def get_next(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        time_stacked: bool = True,
    ) -> tuple[Nest, Any]:
        """Draws a sample, under the stock method's name.

        Args:
          sample_batch_size: B, the number of sequences. `None` gives one, with no batch dimension.
          num_steps: T, the rows in each. `None` gives single rows, or whole episodes.
          time_stacked: `False` gives a tuple of T rows, each `[B, ...]`.

        Returns:
          `(experience, info)`, where the experience is `[B, T, ...]`.

        Raises:
          ValueError: If a size is not a positive whole number, or can never be drawn or held.
          tf.errors.InvalidArgumentError: If the buffer does not yet hold such a sequence.
        """
        return self._get_next(sample_batch_size, num_steps, time_stacked)

    def gather_all(self) -> Nest:
        """Reads every stored row, oldest first and without padding.

        Returns:
          `[batch_size, rows, ...]` from a sequence buffer, `[1, rows, ...]` from an episodic one.
        """
        return self._gather_all()

    def num_frames(self) -> tf.Tensor:
        """Counts the stored rows, over all environments.

        Returns:
          An int64 scalar.
        """
        return self._num_frames()

    def clear(self) -> None:
        """Forgets every row."""
        self._clear()

    def as_dataset(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        num_parallel_calls: int | None = None,
        sequence_preprocess_fn: Callable[[Nest], Nest] | None = None,
        single_deterministic_pass: bool = False,
    ) -> tf.data.Dataset:
        """Makes an endless dataset of samples, or one ordered pass over the buffer.

        Each element is read when it is asked for. Lists in the spec come out as tuples.

        Args:
          sample_batch_size: B, the sequences in an element. `None` gives no batch dimension.
          num_steps: T, the rows in each. `None` gives single rows, or whole episodes.
          num_parallel_calls: Ignored, since drawing ahead would hold stale batches.
          sequence_preprocess_fn: Not supported. A bool here is `single_deterministic_pass`,
            which has this place in the stock uniform buffer.
          single_deterministic_pass: Whether to go through the buffer once, in order.

        Returns:
          A dataset whose elements hold `[B, T, ...]` experience, laid out as the stock buffer's.

        Raises:
          ValueError: If a size is not a positive whole number, or can never be drawn or held.
          NotImplementedError: If `sequence_preprocess_fn` is a function.
        """
        if isinstance(sequence_preprocess_fn, int | np.bool_):
            sequence_preprocess_fn, single_deterministic_pass = None, bool(sequence_preprocess_fn)
        in_order = single_deterministic_pass
        return (self._single_deterministic_pass_dataset if in_order else self._as_dataset)(
            sample_batch_size=sample_batch_size,
            num_steps=num_steps,
            sequence_preprocess_fn=sequence_preprocess_fn,
            num_parallel_calls=num_parallel_calls,
        )

    @_graph.no_autograph
    def _get_next(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        time_stacked: bool = True,
    ) -> tuple[Nest, Any]:
        experience, info = self.sample(sample_batch_size, num_steps)
        if time_stacked or time_stacked is None or num_steps is None:
            return experience, info
        axis = 0 if sample_batch_size is None else 1
        columns = [tf.unstack(field, axis=axis) for field in tf.nest.flatten(experience)]
        if info.ids.shape.rank > axis:
            info = info._replace(ids=tuple(tf.unstack(info.ids, axis=axis)))
        return tuple(self._rows.pack(row) for row in zip(*columns)), info

    @_graph.no_autograph
    def _gather_all(self) -> Nest:
        return self._access.run(self._all_rows, key="gather_all")

    @_graph.no_autograph
    def _num_frames(self) -> tf.Tensor:
        return self._access.run(self._count_rows, key="num_frames", writes=False)

    @_graph.no_autograph
    def _clear(self, clear_all_variables: bool = False) -> None:
        wipe = bool(clear_all_variables)
        self._access.run(lambda: self._forget(wipe), key=("clear", wipe))

    @_graph.no_autograph
    def _as_dataset(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        sequence_preprocess_fn: Callable[[Nest], Nest] | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        _refuse_preprocessing(sequence_preprocess_fn)
        sizes = self._check_request(*self._or_own_shape(sample_batch_size, num_steps))
        if self._sample_shape and num_steps is None:
            # The buffer chooses them for each sample.
            sizes = sizes[0], None
        element = functools.partial(self._dataset_element, *sizes)
        # Each new dataset leaves memory behind. But a user's method may have changed its mind.
        draws = self.get_next, self._get_next, self.sample
        if all(getattr(draw, "__module__", "").startswith("tfa_ext.") for draw in draws):
            return self._own_dataset(element, key=("dataset", *sizes))
        return datasets.endless_dataset(element)

    def _own_dataset(self, draw: Callable[[], Any], key: Hashable) -> tf.data.Dataset:
        """An endless dataset of a draw that runs none of the user's graph code."""
        # The single-threaded executor cannot reach another device.
        is_local = tf.executing_eagerly() and self._random.state.device.endswith("CPU:0")
        build = datasets.inline_dataset if is_local else datasets.endless_dataset
        return self._access.built_once(lambda: build(draw), key)

    @_graph.no_autograph
    def _single_deterministic_pass_dataset(
        self,
        sample_batch_size: types.Int | None = None,
        num_steps: types.Int | None = None,
        sequence_preprocess_fn: Callable[[Nest], Nest] | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        _refuse_preprocessing(sequence_preprocess_fn)
        sizes = self._check_sizes(sample_batch_size, num_steps)
        # Each iterator plans its own pass, so one dataset serves every call.
        return self._access.built_once(
            lambda: datasets.without_prefetch(self._one_pass(*sizes)), key=("pass", *sizes)
        )

    def _dataset_element(
        self, batch_size: types.Int | None, num_steps: int | None
    ) -> tuple[Nest, Any]:
        return self.get_next(batch_size, num_steps, time_stacked=True)

    def _or_own_shape(
        self, batch_size: types.Int | None, num_steps: types.Int | None
    ) -> tuple[Any, Any]:
        if self._sample_shape is None or not (batch_size is None or num_steps is None):
            return batch_size, num_steps
        size, steps = self._sample_shape
        return size if batch_size is None else batch_size, steps if num_steps is None else num_steps

    @staticmethod
    def _check_sizes(batch_size: types.Int | None, num_steps: types.Int | None) -> tuple[Any, Any]:
        symbolic = tf.is_tensor(batch_size) and not tf.executing_eagerly()
        if batch_size is not None and not symbolic:
            batch_size = storage.positive_int("The sample's batch size", batch_size)
        num_steps = storage.optional_positive_int("num_steps", num_steps)
        return batch_size, num_steps

    def _check_request(
        self, batch_size: types.Int | None, num_steps: types.Int | None
    ) -> tuple[Any, Any]:
        """Returns the sizes as ints, and refuses a sample that can never be drawn."""
        batch_size, num_steps = self._check_sizes(batch_size, num_steps)
        rows = (batch_size if isinstance(batch_size, int) else 1) * (num_steps or 1)
        storage.check_fits(
            rows, self._rows.row_bytes + _INDEX_BYTES, "the sample's batch size or num_steps"
        )
        return batch_size, num_steps

    def _compiles(self, batch_size: types.Int | None, num_steps: int | None) -> bool:
        if not (self._jit_compile and isinstance(batch_size, int) and _xla.is_allowed()):
            return False
        return not inline.is_tracing() or batch_size * (num_steps or 1) >= _FEWEST_COMPILED_ROWS

    @abc.abstractmethod
    def _sample(self, batch_size: types.Int | None, num_steps: int | None) -> tuple[Nest, Any]: ...

    @abc.abstractmethod
    def _can_sample(self, num_steps: int | None) -> tf.Tensor: ...

    @abc.abstractmethod
    def _add_episodes(self, episodes: Iterable[Trajectory], end_running: bool) -> int: ...

    @abc.abstractmethod
    def _episodes(self) -> Iterator[Trajectory]: ...

    @abc.abstractmethod
    def _write_staged(self, fields: Sequence[tf.Tensor]) -> None:
        """Writes `[steps, batch, ...]` rows."""

    @abc.abstractmethod
    def _all_rows(self) -> Nest: ...

    @abc.abstractmethod
    def _count_rows(self) -> tf.Tensor: ...

    @abc.abstractmethod
    def _forget(self, wipe: bool) -> None:
        """Drops every row. With `wipe`, the variables also return to their first values."""

    @abc.abstractmethod
    def _one_pass(self, batch_size: types.Int | None, num_steps: int | None) -> tf.data.Dataset:
        """Builds the deterministic pass. It is not under the lock, so its reads take that."""


def _refuse_preprocessing(sequence_preprocess_fn: Callable[[Nest], Nest] | None) -> None:
    if sequence_preprocess_fn is not None:
        raise NotImplementedError("sequence_preprocess_fn is not supported: use `dataset.map`.")
