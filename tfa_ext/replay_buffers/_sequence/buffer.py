"""Buffers of fixed-length windows."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import gin
import numpy as np
import tensorflow as tf
from tf_agents.replay_buffers import table
from tf_agents.replay_buffers.tf_uniform_replay_buffer import BufferInfo
from tf_agents.typing import types

from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import base, datasets, stock_gin, storage
from tfa_ext.replay_buffers._core.rows import STATE_FIELD
from tfa_ext.replay_buffers._sequence import one_pass, whole_episodes
from tfa_ext.replay_buffers._sequence.fitting import Fit
from tfa_ext.replay_buffers._sequence.packing import Packing
from tfa_ext.replay_buffers._sequence.recency import Recency
from tfa_ext.replay_buffers._sequence.ring import PADDED, Ring
from tfa_ext.replay_buffers._sequence.starts import StartList


class _StartLists:
    """One `StartList` for each window span in use, out of sight of checkpoints."""

    def __init__(self) -> None:
        self.by_span: dict[int, StartList] = {}


@gin.configurable(module=stock_gin.MODULE)
class SequenceReplayBuffer(base.Buffer):
    """Keeps the last `max_length` rows of each environment, and samples windows of them.

    The positional arguments are those of the stock `TFUniformReplayBuffer`. A sample is
    `(experience, BufferInfo(ids, probabilities))`, where `ids` `[B, T]` number each
    environment's rows from 0, and `probabilities` `[B]` are the windows' chances of being drawn.

    Args:
      data_spec: The specs of one row. Only a `Trajectory` has episodes.
      batch_size: The number of environments. Each add takes one row from each.
      max_length: The rows kept for each environment.
      scope: A name scope for the variables.
      device: Where the rows live.
      table_fn: Must be the stock default: this buffer has its own storage.
      dataset_drop_remainder: Whether the deterministic pass drops a short last element.
      dataset_window_shift: The distance between windows in the deterministic pass. Within
        episodes the default is `num_steps - 1`, which covers each transition exactly once.
      stateful_dataset: Has no effect but on the property of that name.
      episode_ends: `'pad'` (the default) stops a window at its episode's end and pads it,
        `'skip'` draws only windows that fit inside an episode, and `'cross'` ignores episodes.
        `'pack'` starts on a row where `'pad'` may, and goes on through the episodes that follow.
        It picks its starts so that no transition weighs more than twice another, and its
        `probabilities` are only the mean over all starts.
      stride: Windows start only at multiples of this, counted from an episode's first row.
      sparse_state: Keeps the state that `StateRecordingPolicy` records only where a window can
        start. It is then valid at a sample's row 0.
      frame_stacks: The fields that are stacks of frames, oldest first along their first axis, and
        the frames in each, such as `{"observation": 4}`. Each frame is then stored once.
      seed: Makes samples repeat.
      thread_safe: `False` drops the lock and the staging of rows from Python. Graphs get
        faster and compile under XLA, but only one thread may use the buffer.
      jit_compile: Whether to draw samples with XLA. That is faster, after a pause of about a
        second for each new sample shape.
      sample_shape: `(batch_size, num_steps)`, for `sample`, `can_sample` and `as_dataset` to take
        where they are given none.
      longest_sample: With `sample_shape` and `'pack'`, its `num_steps` doubles, up to this number,
        until it holds the longest recent episode. Inside a graph, T is then unknown. Under XLA it
        stays as it was when the graph was traced.
      recent_share: With `'pack'`, about two thirds of the samples come from this share of the
        stored rows, the newest, and older rows are drawn ever more seldom. That holds
        only while rows keep arriving: after 64 draws without an add, all rows count alike.

    Raises:
      ValueError: If a size is not a positive whole number, free memory cannot hold the rows, a spec
        has no fixed shape, or an option has a value that is not listed here.
    """

    def __init__(
        self,
        data_spec: Nest,
        batch_size: int,
        max_length: int = 1000,
        scope: str = "TFUniformReplayBuffer",
        device: str = "cpu:*",
        table_fn: Any = table.Table,
        dataset_drop_remainder: bool = False,
        dataset_window_shift: int | None = None,
        stateful_dataset: bool = False,
        *,
        episode_ends: Literal["pad", "pack", "skip", "cross"] | None = None,
        stride: int = 1,
        sparse_state: bool = False,
        frame_stacks: Mapping[str, int] | None = None,
        seed: int | None = None,
        thread_safe: bool = True,
        jit_compile: bool = True,
        sample_shape: tuple[int, int] | None = None,
        longest_sample: int | None = None,
        recent_share: float = 1.0,
    ) -> None:
        batch_size = storage.positive_int("batch_size", batch_size)
        max_length = storage.positive_int("max_length", max_length)
        stride = storage.positive_int("stride", stride)
        if episode_ends not in (None, "pad", "pack", "skip", "cross"):
            raise ValueError(
                f"episode_ends must be 'pad', 'pack', 'skip' or 'cross', not {episode_ends!r}."
            )
        if table_fn is not table.Table:
            raise ValueError("table_fn is not supported, as this buffer has its own storage.")
        super().__init__(
            data_spec,
            batch_size * max_length,
            device=device,
            seed=seed,
            thread_safe=thread_safe,
            jit_compile=jit_compile,
            stateful_dataset=stateful_dataset,
            # A stack may be refused, which a staged row must never be.
            stages=not frame_stacks,
        )
        # Subclasses of the stock buffer read these two.
        self._batch_size, self._max_length = batch_size, max_length
        self._scope = scope
        self._drop_remainder = dataset_drop_remainder
        self._window_shift = storage.optional_positive_int(
            "dataset_window_shift", dataset_window_shift
        )
        self._episode_ends = (episode_ends or "pad") if self._rows.is_trajectory else "cross"
        self._start_lists = _StartLists()
        sparse_fields = self._state_fields(stride) if sparse_state else []
        depths = self._stack_depths(frame_stacks or {})
        with tf.device(device), tf.name_scope(scope):
            self._ring = Ring(self._rows, batch_size, max_length, stride, sparse_fields, depths)
        if sample_shape is not None:
            self._sample_shape = self._check_request(*sample_shape)
        self._fit = None if longest_sample is None else self._fit_up_to(longest_sample)
        self._recency = None if recent_share == 1 else self._favouring(recent_share)
        self._checkpoint(
            self._ring.tables(),
            batch_size=batch_size,
            max_length=max_length,
            stride=stride,
            sparse_state=sparse_state,
            frame_stacks={self._rows.names[at]: depth for at, depth in depths.items()} or None,
        )

    @property
    def scope(self) -> str:
        """The variables' name scope."""
        return self._scope

    @property
    def episode_ends(self) -> str:
        """What a window does at an episode's end."""
        return self._episode_ends

    @property
    def table_fn(self) -> Any:
        """The stock default, which this buffer does not call."""
        return table.Table

    @property
    def sample_shape(self) -> tuple[int, int] | None:
        """The `(batch_size, num_steps)` of a sample whose sizes are left out, if it has any."""
        if not (self._fit and self._sample_shape):
            return self._sample_shape
        with tf.init_scope():
            return self._sample_shape[0], self._fit.lengths[int(self._fitted())]

    @_graph.no_autograph
    def sample(
        self, batch_size: types.Int | None = None, num_steps: int | None = None
    ) -> tuple[Nest, Any]:
        """Draws windows with replacement, eagerly or inside a graph.

        A buffer with a `sample_shape` takes from that any size that is left out.

        Args:
          batch_size: B, the number of windows. `None` gives one, with no batch dimension.
          num_steps: T, the rows in each. `None` gives single rows.

        Returns:
          `(experience, info)`. The experience is `[B, T, ...]`; the class describes the info.

        Raises:
          ValueError: If a size is not a positive whole number, or can never be drawn or held.
          tf.errors.InvalidArgumentError: If the buffer does not yet hold such a window.
        """
        draw = functools.partial(super().sample, batch_size)
        if num_steps is not None or not self._fit:
            return draw(num_steps)
        if tf.executing_eagerly() or _xla.is_compiling():
            return draw(self.sample_shape[1])  # type: ignore[index]
        return tf.switch_case(
            self._fitted(), [functools.partial(draw, length) for length in self._fit.lengths]
        )

    def _own_dataset(self, draw: Callable[[], Any], key: Hashable) -> tf.data.Dataset:
        if self._fit:
            # The quicker kind cannot branch.
            return self._access.built_once(lambda: datasets.endless_dataset(draw), key)
        return super()._own_dataset(draw, key)

    def _fitted(self) -> tf.Tensor:
        assert self._fit
        return self._access.run(self._fit.index, key="fit", writes=False)

    def _fit_up_to(self, longest: int) -> Fit | None:
        if self._sample_shape is None or self._episode_ends != "pack":
            raise ValueError("longest_sample needs a sample_shape and episode_ends='pack'.")
        size, fewest = self._sample_shape
        most = self._check_request(size, longest)[1]
        with tf.device(self._device):
            return Fit(self._ring, fewest, most) if most > fewest else None

    def _favouring(self, share: float) -> Recency:
        if self._episode_ends != "pack":
            raise ValueError("recent_share needs episode_ends='pack'. Give that, or leave it out.")
        if not 0 < share < 1:
            raise ValueError(f"recent_share must be above 0 and at most 1, not {share}.")
        with tf.device(self._device):
            return Recency(share)

    def variables(self) -> list[tf.Variable]:
        """Writes any staged rows, and lists the variables.

        Returns:
          The variables that a checkpoint holds.
        """
        self._access.flush()
        return list(self._saved.values())

    def add_batch(self, items: Nest) -> tf.Tensor | None:
        """Adds one row for each environment. It serves as an observer for any driver.

        Args:
          items: `[batch_size, ...]` tensors or arrays, which may be unbatched if that is 1. Rows
            that lack the state of a `StateRecordingPolicy`'s spec get zeros for it.

        Returns:
          `None`, or inside a graph a tensor for the driver to group.

        Raises:
          ValueError: If a field does not fit its spec. The buffer is then unchanged. What shows
            only when a graph runs is a `tf.errors.InvalidArgumentError`.
        """
        return self._add_batch(items)

    @_graph.no_autograph
    def _add_batch(self, items: Nest) -> tf.Tensor | None:
        eager = tf.executing_eagerly()
        fields = self._rows.arrays(items) if eager else self._rows.tensors(items)
        size, wanted = fields[0].shape[0], self._ring.batch_size
        if size not in (None, wanted):
            raise ValueError(
                f"This batch has the size {size}, but the buffer was built with batch_size="
                f"{wanted}. Make that the number of environments, and add one row from each."
            )
        if eager and self._access.stages:
            self._stage(fields)
        else:
            fields = self._rows.with_batch_size(fields, wanted)
            self._access.run(lambda *column: self._ring.append(column), *fields, key="add")
        return None if eager else tf.constant(True)

    def _stage(self, arrays: Sequence[np.ndarray]) -> None:
        stage = self._access.stage
        while True:
            with stage.lock:
                if not (stage.room or stage.steps):
                    self._access.openings.assign_add(1, read_value=False)
                    stage.open(self._ring.batch_size, self._ring.max_length)
                if stage.room:
                    stage.append(arrays)
                    return
            self._access.flush()

    def _write_staged(self, fields: Sequence[tf.Tensor]) -> None:
        self._ring.extend(fields)

    def _add_episodes(self, episodes: Iterable[Any], end_running: bool) -> int:
        return whole_episodes.add(self._ring, self._access, episodes, end_running)

    def _episodes(self) -> Iterator[Any]:
        return whole_episodes.read(self._ring, self._access)

    def _state_fields(self, stride: int) -> list[int]:
        fields = [i for i, name in enumerate(self._rows.names) if name.startswith(STATE_FIELD)]
        if stride == 1 or not fields:
            raise ValueError(
                "sparse_state needs a stride above 1, and the trajectory spec of a "
                "StateRecordingPolicy around a recurrent policy."
            )
        return fields

    def _stack_depths(self, frame_stacks: Mapping[str, int]) -> dict[int, int]:
        names = self._rows.names
        if not isinstance(frame_stacks, Mapping) or not set(frame_stacks) <= set(names):
            raise ValueError(
                f"frame_stacks must map fields to their number of frames, not be {frame_stacks}. "
                f"The fields are: {', '.join(names)}."
            )
        return {
            names.index(name): storage.positive_int("A stack's number of frames", depth)
            for name, depth in frame_stacks.items()
        }

    def _span(self, num_steps: int | None) -> int:
        """How many stored rows a window needs."""
        if self._episode_ends == "cross":
            return num_steps or 1
        return 2 if self._episode_ends in PADDED else max(num_steps or 1, 2)

    def _check_request(
        self, batch_size: types.Int | None, num_steps: types.Int | None
    ) -> tuple[Any, Any]:
        batch_size, num_steps = self._check_sizes(batch_size, num_steps)
        if max(num_steps or 1, self._span(num_steps)) > self._ring.max_length:
            raise ValueError(
                f"Windows of num_steps={num_steps} can never fit in max_length="
                f"{self._ring.max_length}. Lower num_steps, or raise max_length."
            )
        return super()._check_request(batch_size, num_steps)

    def _start_list(self, span: int) -> StartList | None:
        """`None` where every row is a start."""
        if self._episode_ends == "cross" and self._ring.stride == 1:
            return None
        lists = self._start_lists.by_span
        if span not in lists:
            with tf.init_scope(), tf.device(self._device):
                lists[span] = StartList(self._ring, span, self._episode_ends)
        return lists[span]

    def _starts(self, num_steps: int | None, head: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The place of the first permitted start, and their number."""
        ring, span = self._ring, self._span(num_steps)
        start_list = self._start_list(span)
        if start_list is None:
            oldest = ring.oldest(head)
            return oldest * ring.batch_size, (head - oldest - (span - 1)) * ring.batch_size
        return start_list.span_of_starts(head)

    def _can_sample(self, num_steps: int | None) -> tf.Tensor:
        if (num_steps or 1) > self._ring.max_length:
            return tf.constant(False)
        return self._starts(num_steps, self._ring.head.read_value())[1] > 0

    def _sample(self, batch_size: types.Int | None, num_steps: int | None) -> tuple[Nest, Any]:
        ring = self._ring
        start_list = self._start_list(self._span(num_steps))

        def draw(head: tf.Tensor, begin: tf.Tensor, count: tf.Tensor) -> tuple[Nest, Any]:
            places = begin + self._random.below(count, batch_size)
            if start_list is None:
                origins = places % ring.batch_size * ring.max_length
                starts = places // ring.batch_size
            else:
                rows = start_list.rows_at(places)
                origins, starts = rows - rows % ring.max_length, ring.column_of(rows, head)
            if self._episode_ends == "pack" and ring.stride < (num_steps or 1):
                packing = Packing(ring, self._random, num_steps or 1, head, self._recency)
                origins, starts, head = packing.draw(origins, starts)
            experience, columns = self._windows(origins, starts, num_steps, head)
            probabilities = tf.fill([batch_size], 1 / tf.cast(count, tf.float32))
            return experience, BufferInfo(ids=columns, probabilities=probabilities)

        head = ring.checked_head()
        begin, count = self._starts(num_steps, head)
        with tf.control_dependencies(self._check_starts(count > 0, head, num_steps)):
            return _graph.compiled(draw, self._compiles(batch_size, num_steps))(head, begin, count)

    def _windows(
        self, origins: tf.Tensor, starts: tf.Tensor, num_steps: int | None, head: tf.Tensor
    ) -> tuple[Nest, tf.Tensor]:
        if num_steps is None:
            return self._ring.read(origins, starts), starts
        if self._episode_ends != "cross" and num_steps > 1:
            pack = self._episode_ends == "pack"
            return self._ring.padded_windows(origins, starts, num_steps, head, pack)
        columns = tf.expand_dims(starts, 1) + np.arange(num_steps, dtype=np.int64)
        return self._ring.read(tf.expand_dims(origins, 1), columns), columns

    def _check_starts(
        self, has_start: tf.Tensor, head: tf.Tensor, num_steps: int | None
    ) -> list[tf.Operation]:
        name, span = type(self).__name__, self._span(num_steps)
        needs = f"This sample needs {span} consecutive rows"
        needs += "" if self._episode_ends == "cross" else " of one episode"
        needs += "; can_sample() tells when they are there."
        other_ends = "'pad' or 'cross'" if self._episode_ends == "skip" else "'cross'"
        empty = f"{name} is empty. Make sure to add items before sampling the buffer. {needs}"
        if self._episode_ends == "cross" and self._ring.stride == 1:
            return [_graph.check(has_start, empty)]
        unusable = (
            f"{name} holds rows, but no window can start on any. {needs} If the episodes are too "
            f"short, or the rows form none, use episode_ends={other_ends} with stride=1."
        )
        early = f"{name} has too few rows yet. Collect more first. {needs}"
        return [
            _graph.check(head > 0, empty),
            _graph.check((head >= span) | (head <= 0), early),
            _graph.check(has_start | (head < span), unusable),
        ]

    def _one_pass(self, batch_size: types.Int | None, num_steps: types.Int | None) -> Any:
        ring_pass = one_pass.RingPass(
            self._ring, self._access, self._window_shift, self._drop_remainder
        )
        if self._episode_ends == "cross" or num_steps is None or num_steps == 1:
            return ring_pass.across_episodes(batch_size, num_steps)
        # A batch ends with the buffer's windows, but padding has no end.
        super()._check_request(None, num_steps)
        return ring_pass.within_episodes(batch_size, num_steps, pad=self._episode_ends in PADDED)

    def _count_rows(self) -> tf.Tensor:
        return tf.minimum(self._ring.checked_head(), self._ring.max_length) * self._ring.batch_size

    def _all_rows(self) -> Nest:
        head = self._ring.checked_head()
        origins = tf.constant(self._ring.origins[:, None])
        return self._ring.read(origins, tf.range(self._ring.oldest(head), head))

    def _full_ring(self) -> Nest:
        """`gather_all` of a full buffer, in the fixed shape that XLA needs. It takes no lock."""
        ring = self._ring
        columns = ring.oldest(ring.checked_head()) + tf.range(ring.max_length, dtype=tf.int64)
        return ring.read(tf.constant(ring.origins[:, None]), columns)

    def _forget(self, wipe: bool) -> None:
        self._ring.clear(wipe)

    def _before_restore(self) -> None:
        super()._before_restore()
        self._ring.generation.assign_add(1)
