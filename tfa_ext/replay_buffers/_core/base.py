"""What all buffers share: the lock, staging, cheap eager calls, datasets and checkpoints."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.replay_buffers import replay_buffer

from tfa_ext import _graph
from tfa_ext._graph import Nest
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._core.header import Header
from tfa_ext.replay_buffers._core.rows import RowSpec

PASS_OVERTAKEN = (
    "Rows were overwritten during a deterministic pass. Finish the pass before adding or clearing."
)


class Buffer(replay_buffer.ReplayBuffer):
    """A `ReplayBuffer` whose subclasses supply graph code and leave safe access to this class."""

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
        return self._device

    @property
    def thread_safe(self) -> bool:
        return self._thread_safe

    @_graph.no_autograph
    def sample(self, batch_size: Any = None, num_steps: int | None = None) -> tuple[Nest, Any]:
        """Draws `(experience, info)`, eagerly or inside a graph.

        Args:
          batch_size: The number of sequences. `None` gives one, with no batch dimension.
          num_steps: The rows in each. `None` gives single rows from a sequence buffer, and
            whole episodes from an episodic one.
        """
        batch_size, num_steps = self._check_request(batch_size, num_steps)

        def draw() -> tuple[Nest, Any]:
            drawn = self._sample(1 if batch_size is None else batch_size, num_steps)
            return drawn if batch_size is not None else first_of_batch(drawn)

        return self._access.run(draw, key=("sample", batch_size, num_steps))

    @_graph.no_autograph
    def can_sample(self, num_steps: int | None = None) -> tf.Tensor:
        """A bool scalar: whether `sample` with this `num_steps` would succeed now."""
        num_steps = storage.optional_positive_int("num_steps", num_steps)
        return self._access.run(lambda: self._can_sample(num_steps), key=("can", num_steps))

    def get_next(
        self, sample_batch_size: Any = None, num_steps: Any = None, time_stacked: bool = True
    ) -> tuple[Nest, Any]:
        """`sample`, under its stock name. Without `time_stacked`, a tuple of `num_steps` rows."""
        return self._get_next(sample_batch_size, num_steps, time_stacked)

    @_graph.no_autograph
    def gather_all(self) -> Nest:
        """Every stored row, oldest first, without padding."""
        return self._access.run(self._gather_all, key="gather_all")

    @_graph.no_autograph
    def num_frames(self) -> tf.Tensor:
        """The number of stored rows, over all environments."""
        return self._access.run(self._num_frames, key="num_frames")

    @_graph.no_autograph
    def clear(self) -> None:
        """Forgets every row."""
        self._access.run(self._clear, key="clear")

    def as_dataset(
        self,
        sample_batch_size: Any = None,
        num_steps: Any = None,
        num_parallel_calls: Any = None,
        sequence_preprocess_fn: Any = None,
        single_deterministic_pass: bool = False,
    ) -> tf.data.Dataset:
        """An endless dataset of samples, or one ordered pass over the buffer.

        Each element is read when it is asked for: `num_parallel_calls` is accepted and ignored,
        since it would hold stale batches. Lists in the spec come out as tuples.
        """
        if sequence_preprocess_fn is not None:
            raise NotImplementedError("sequence_preprocess_fn is not supported: use `dataset.map`.")
        if single_deterministic_pass:
            sizes = self._check_sizes(sample_batch_size, num_steps)
            return without_prefetch(self._single_deterministic_pass_dataset(*sizes))
        return self._as_dataset(*self._check_request(sample_batch_size, num_steps))

    def _as_dataset(self, sample_batch_size: Any, num_steps: Any) -> tf.data.Dataset:
        return endless_dataset(
            lambda: self._dataset_element(*self.sample(sample_batch_size, num_steps))
        )

    def _dataset_element(self, experience: Nest, info: Any) -> tuple[Nest, Any]:
        return experience, info

    def _get_next(self, sample_batch_size: Any, num_steps: Any, time_stacked: bool) -> Any:
        experience, info = self.sample(sample_batch_size, num_steps)
        if time_stacked or time_stacked is None or num_steps is None:
            return experience, info
        axis = 0 if sample_batch_size is None else 1
        columns = [tf.unstack(field, axis=axis) for field in tf.nest.flatten(experience)]
        if info.ids.shape.rank > axis:
            info = info._replace(ids=tuple(tf.unstack(info.ids, axis=axis)))
        return tuple(self._rows.pack(row) for row in zip(*columns)), info

    @staticmethod
    def _check_sizes(batch_size: Any, num_steps: Any) -> tuple[Any, Any]:
        symbolic = tf.is_tensor(batch_size) and not tf.executing_eagerly()
        if batch_size is not None and not symbolic:
            batch_size = storage.positive_int("The sample's batch size", batch_size)
        num_steps = storage.optional_positive_int("num_steps", num_steps)
        return batch_size, num_steps

    def _check_request(self, batch_size: Any, num_steps: Any) -> tuple[Any, Any]:
        """Returns the sizes as ints, and refuses a sample that can never be drawn."""
        return self._check_sizes(batch_size, num_steps)

    def _compiles(self, batch_size: Any) -> bool:
        return self._jit_compile and isinstance(batch_size, int)

    def _checkpoint(self, variables: dict[str, tf.Variable], **layout: Any) -> None:
        """Names what a checkpoint holds. These names, not our attributes, are the format."""
        layout["fields"] = {
            name: [spec.dtype.name, spec.shape.as_list()]
            for name, spec in zip(self._rows.names, self._rows.specs)
        }
        self._header = Header(layout, self._before_restore)
        self._saved = {**variables, "random_state": self._random.state}

    def _before_restore(self) -> None:
        self._access.discard_staged()

    def _trackable_children(self, *args: Any, **kwargs: Any) -> Any:
        # TensorFlow has no public hook that runs before a checkpoint reads the variables.
        with tf.init_scope():
            self._access.flush()
        return super()._trackable_children(*args, **kwargs)

    @abc.abstractmethod
    def _sample(self, batch_size: Any, num_steps: int | None) -> tuple[Nest, Any]: ...

    @abc.abstractmethod
    def _can_sample(self, num_steps: int | None) -> tf.Tensor: ...

    @abc.abstractmethod
    def _write_staged(self, fields: Sequence[tf.Tensor]) -> None:
        """Writes `[steps, batch, ...]` rows."""


def first_of_batch(nest: Nest) -> Nest:
    return tf.nest.map_structure(lambda field: tf.squeeze(field, 0), nest)


def map_dataset(dataset: tf.data.Dataset, read: Callable[..., Nest]) -> tf.data.Dataset:
    """`dataset.map(read)`, with lists turned into tuples: tf.data would stack a list."""
    return dataset.map(_graph.no_autograph(lambda *args: _graph.plain(read(*args), tuple)))


def without_prefetch(dataset: tf.data.Dataset) -> tf.data.Dataset:
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


def endless_dataset(draw: Callable[[], Nest]) -> tf.data.Dataset:
    return without_prefetch(map_dataset(tf.data.Dataset.from_tensors(0).repeat(), lambda _: draw()))


def planned_dataset(plan: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    """A dataset that calls `plan` anew for each iterator, at its first element."""
    return tf.data.Dataset.from_tensors(0).flat_map(_graph.no_autograph(lambda _: plan()))


def sliding_windows(
    dataset: tf.data.Dataset, num_steps: int, shift: int | None, drop_remainder: bool
) -> tf.data.Dataset:
    """Windows over a dataset of single tensors."""
    return dataset.window(num_steps, shift).flat_map(
        _graph.no_autograph(lambda window: window.batch(num_steps, drop_remainder))
    )
