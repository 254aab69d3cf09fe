"""Stacks of frames, stored one frame at a time."""

import math

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph, _xla
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._core.tables import Table

_BLANK = np.int64(-1)
_WORDS = (tf.int64, tf.int32, tf.int16, tf.int8)


class Frames:
    """The frames of one field, in a ring for each environment. A row keeps its frames' numbers.

    A stack that continues the one before it adds one frame. Any other, as at an episode's start,
    adds those that are neither zero nor a repeat, so every stack comes back bit for bit.
    """

    def __init__(
        self, name: str, spec: tf.TensorSpec, depth: int, batch_size: int, max_length: int
    ) -> None:
        self._name, self._spec, self._depth = name, spec, depth
        self._batch_size = batch_size
        self._length = self.frames_kept(depth, max_length)
        self._origins = np.arange(batch_size, dtype=np.int64)[:, None] * self._length
        # Two more: a frame of zeros, and one that takes the writes that are to have no effect.
        self._zeros = np.int64(batch_size * self._length)
        self._frame = self.frame_spec(name, spec, depth)
        self._storage = storage.Storage([self._frame], int(self._zeros) + 2)
        self._count = storage.variable("frame_count", np.zeros(batch_size, np.int64))
        self._last = storage.variable("last_frames", np.full((batch_size, depth), _BLANK))
        # XLA drops the check before an add, so the next read outside it has to tell.
        self._overrun = storage.variable("overrun", False, tf.bool)
        frames = Table(
            self._storage.variables[0],
            lambda: tf.reduce_max(self._count),
            batch_size,
            self._length,
            dtype=spec.dtype,
        )
        self.tables = {"frames": frames, "frame_count": self._count, "last_frames": self._last}
        self.tables["overrun"] = self._overrun

    @staticmethod
    def frames_kept(depth: int, max_length: int) -> int:
        """One for each row, and some to spare for the stacks that add more."""
        return max_length + max_length // 16 + 16 * depth

    @staticmethod
    def frame_spec(name: str, spec: tf.TensorSpec, depth: int) -> tf.TensorSpec:
        """One frame, flattened."""
        is_number = spec.dtype.is_integer or spec.dtype.is_floating
        if depth < 2 or not is_number or not spec.shape.rank or spec.shape[0] % depth:
            raise ValueError(
                f"frame_stacks says that `{name}` is {depth} frames, but it is {spec.dtype.name}"
                f"{spec.shape.as_list()}. A stack is two or more frames of numbers, joined along "
                "the first axis."
            )
        return tf.TensorSpec([math.prod(spec.shape) // depth], spec.dtype)

    def check_room(self, oldest: tf.Tensor, has_rows: tf.Tensor) -> tf.Operation:
        """That one more stack leaves the frames of the oldest rows, whose numbers are `oldest`."""
        spanned = self._count - oldest[:, -1] + 2 * self._depth
        fits = ~has_rows | (tf.reduce_max(spanned) <= self._length)
        with tf.control_dependencies([self._check(fits)]):
            return self._overrun.assign(self._overrun | ~fits, read_value=False)

    def check_intact(self) -> tf.Operation:
        return self._check(~self._overrun.read_value())

    def _check(self, condition: tf.Tensor) -> tf.Operation:
        return _graph.check(
            condition,
            f"Too many rows of `{self._name}` are not the row before them with one new frame, so "
            "the frames no longer fit. Store whole stacks: turn frame_stacks off.",
        )

    def push(self, stacks: tf.Tensor) -> tf.Tensor:
        """Stores `[batch_size, ...]` stacks, and returns their numbers, `[batch_size, depth]`."""
        frames = tf.reshape(stacks, [self._batch_size, self._depth, *self._frame.shape])
        words, kept = _as_words(frames), self._last[:, 1:]
        before = _as_words(self._storage.read_field(0, self._rows(self._origins, kept)))
        continues = tf.reduce_all(tf.equal(words[:, :-1], before), axis=[1, 2])[:, None]

        count = self._count[:, None]

        def store_older() -> tuple[tf.Tensor, ...]:
            blank = tf.reduce_all(tf.equal(words[:, :-1], 0), axis=2)
            repeats = tf.reduce_all(tf.equal(words[:, :-1], words[:, 1:]), axis=2)
            new = ~(continues | blank | repeats)
            added = tf.cast(new, tf.int64)
            # A repeat gets the number of the next frame that is written.
            numbers = count + tf.cumsum(added, axis=1, exclusive=True)
            rows = tf.where(new, self._rows(self._origins, numbers), self._zeros + 1)
            self._storage.write(rows, [frames[:, :-1]])
            numbers = tf.where(continues, kept, tf.where(blank, _BLANK, numbers))
            return count + tf.reduce_sum(added, 1, keepdims=True), numbers

        newest, older = _xla.once(~tf.reduce_all(continues), store_older, (count, kept))
        self._storage.write(self._rows(self._origins, newest), [frames[:, -1:]])
        numbers = tf.concat([older, newest], axis=1)
        self._last.assign(numbers, read_value=False)
        self._count.assign(newest[:, 0] + 1, read_value=False)
        return numbers

    def read(self, environments: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        """The stacks of `[..., depth]` numbers, which belong to `[...]` environments."""
        origins = tf.expand_dims(environments * self._length, -1)
        frames = self._storage.read_field(0, self._rows(origins, numbers))
        stacks = tf.reshape(frames, tf.concat([tf.shape(numbers)[:-1], self._spec.shape], 0))
        stacks.set_shape(numbers.shape[:-1] + self._spec.shape)
        return stacks

    def clear(self, wipe: bool) -> None:
        self._count.assign(tf.zeros_like(self._count))
        self._overrun.assign(False)
        self._last.assign(tf.fill(self._last.shape, _BLANK))
        if wipe:
            self._storage.wipe()

    def _rows(self, origins: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        return tf.where(numbers < 0, self._zeros, origins + numbers % self._length)


def _as_words(frames: tf.Tensor) -> tf.Tensor:
    """The same bytes as the widest integers that fit. They compare faster, and exactly."""
    size = frames.shape[-1] * frames.dtype.size
    word = next(word for word in _WORDS if size % word.size == 0)
    if word.size > frames.dtype.size:
        frames = tf.reshape(frames, [*frames.shape[:-1], size // word.size, -1])
    return tf.bitcast(frames, word)
