"""The rows of all episodes, in order of arrival, and how a step's row is found."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import inline, storage
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._core.tables import Table

ID, FIRST_POSITION, LAST_POSITION, LENGTH, STRIDE, COMPLETE = range(6)
"""The columns of an episode's record."""

RECORD_SIZE = 6
SMALLEST_SIZE = 16


class Log:
    """A ring of rows. A *position* counts rows from 0 and never wraps.

    Environments that step together put an episode's rows at a constant stride, so finding them
    is arithmetic. Any other episode is *irregular*, and has stride 0. Each row stores its *link*,
    the distance to its episode's row before, from which the `Index` finds those.
    """

    def __init__(self, spec: RowSpec, max_frames: int | None) -> None:
        self.spec = spec
        self.max_frames = max_frames
        row_bytes = storage.bytes_per_row(spec.specs) + 4
        if max_frames:
            storage.check_fits(max_frames, row_bytes, "max_frames", on_device=True)
        # Growing holds the old rows and the new at once.
        self.most_rows = max_frames or storage.rows_that_fit(2 * row_bytes)
        size = max_frames or min(SMALLEST_SIZE, self.most_rows)
        self.storage = storage.Storage(
            [*spec.specs, tf.TensorSpec([], tf.int32)], size, resizable=not max_frames
        )
        self._size = storage.variable("size", size)

    def tables(self, head: tf.Variable) -> dict[str, Any]:
        """What a checkpoint holds. Without `max_frames`, the storage follows the rows anyway."""
        names = [*(f"field_{index}" for index in range(len(self.spec.specs))), "links"]
        filled = head.read_value if self.max_frames else None
        fields = {
            name: Table(variable, filled, length=self.max_frames or 0, dtype=dtype)
            for name, variable, dtype in zip(names, self.storage.variables, self.storage.dtypes)
        }
        return {"size": self._size, **fields}

    def size(self) -> Any:
        return np.int64(self.max_frames) if self.max_frames else self._size.read_value()

    def resize(self, size: tf.Tensor, kept: tf.Tensor, start: tf.Tensor) -> None:
        """Keeps only the rows at the positions `kept`, and gives them those from `start` on."""
        targets = (start + tf.range(tf.size(kept, tf.int64))) % size
        self.storage.rebuild(size, kept % self._size, targets)
        self._size.assign(size, read_value=False)

    def write(self, positions: tf.Tensor, fields: Sequence[tf.Tensor], links: tf.Tensor) -> None:
        self.storage.write(positions % self.size(), [*fields, links])

    def write_links(self, positions: tf.Tensor, links: tf.Tensor) -> None:
        self.storage.write_field(-1, positions % self.size(), links)

    def read(self, positions: tf.Tensor) -> Nest:
        rows, fields = positions % self.size(), range(len(self.spec.specs))
        return self.spec.pack([self.storage.read_field(index, rows) for index in fields])

    def field(self, name: str, positions: tf.Tensor) -> tf.Tensor:
        return self.storage.read_field(self.spec.index(name), positions % self.size())

    def links(self, positions: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.storage.read_field(-1, positions % self.size()), tf.int64)


class Index:
    """Finds the position of an episode's step, at a cost that no pattern of writing changes.

    It keeps a list of positions for each irregular episode. Adds never touch the lists. They take
    in the new rows at the next read, and are derived from the links, so no checkpoint holds them.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        # The lists lie end to end, and hold distances from each episode's first position.
        self._lists = storage.variable("lists", [0], tf.uint32, shape=[None])
        # A list's offset, length and room, at the place in the ring of its episode's first row.
        self._extents = storage.variable("extents", [[0, 0, 0]], shape=[None, 3])
        self._used = storage.variable("used")
        self._listed_head = storage.variable("listed_head", -1)
        self._listed_finished = storage.variable("listed_finished")
        self._behind = storage.variable("behind", True, tf.bool)

    def reset(self) -> None:
        self._lists.assign([0], read_value=False)
        self._extents.assign([[0, 0, 0]], read_value=False)
        self._listed_head.assign(-1, read_value=False)
        self._behind.assign(True, read_value=False)

    def note(self, strides: tf.Tensor) -> None:
        """Takes note of the strides of episodes that are getting rows."""
        self._behind.assign(self._behind | (storage.lowest(strides) < 1), read_value=False)

    def is_behind(self, head: tf.Tensor) -> tf.Tensor:
        return self._behind & tf.not_equal(self._listed_head, head)

    def catch_up(
        self,
        head: tf.Tensor,
        running: tf.Tensor,
        finished_since: Callable[[tf.Tensor], tf.Tensor],
        finished_count: tf.Tensor,
    ) -> None:
        """Lists the new rows, given the open records and a reader of the finished ones."""
        size = self._log.size()
        # Evicted and outgrown lists pile up. One catch-up adds at most 1.5 times the log's size.
        anew = (self._listed_head < 0) | (2 * self._used > 5 * size)
        since = tf.where(anew, np.int64(0), self._listed_finished)
        records = tf.concat([finished_since(since), running], 0)
        irregular = tf.where(_is_irregular(tf.unstack(records, axis=1)))
        records = tf.gather_nd(records, irregular)
        needed = tf.minimum(tf.size(records, tf.int64), 1)

        def allocate() -> tf.Tensor:
            rows = tf.maximum(needed * size, 1)
            self._lists.assign(
                tf.bitcast(tf.zeros([4 * rows], tf.int32), tf.uint32), read_value=False
            )
            self._extents.assign(tf.zeros([rows, 3], tf.int64), read_value=False)
            self._used.assign(0, read_value=False)
            return head

        listed = tf.cond(anew, allocate, self._listed_head.read_value)
        overwritten = tf.range(tf.maximum(listed, head - size), head)
        storage.scatter(self._extents, overwritten % size, np.int64(0))
        first = records[:, FIRST_POSITION]
        extents = storage.gather(self._extents, first % size)
        earliest = storage.lowest(tf.where(extents[:, 1] > 0, listed, first))
        links = self._log.links(tf.range(tf.minimum(earliest, head), head))
        used, extents, sources, copies, places, distances = tf.numpy_function(
            _extend_lists, [records, extents, self._used, links, head], [tf.int64] * 5 + [tf.uint32]
        )
        storage.scatter(self._lists, copies, storage.gather(self._lists, sources))
        storage.scatter(self._lists, places, distances)
        storage.scatter(self._extents, first % size, extents)
        self._used.assign(tf.reshape(used, []), read_value=False)
        self._listed_head.assign(tf.where(anew & (needed < 1), np.int64(-1), head))
        self._listed_finished.assign(finished_count, read_value=False)
        growing = tf.reduce_any(_is_irregular(tf.unstack(running, axis=1)))
        self._behind.assign(growing, read_value=False)

    def positions(
        self, columns: Sequence[tf.Tensor], steps: tf.Tensor, caught_up: bool = True
    ) -> tf.Tensor:
        """The positions of `[S, T]` steps, given the record columns of S episodes."""
        first, stride = (tf.expand_dims(columns[name], 1) for name in (FIRST_POSITION, STRIDE))
        regular = first + steps * stride

        def look_up() -> tf.Tensor:
            listed = tf.cast(_is_irregular(columns), tf.int64)[:, None]
            offsets = storage.gather(self._extents, first % self._log.size() * listed)[..., 0]
            distances = storage.gather(self._lists, (offsets + steps) * listed)
            return regular + listed * tf.cast(distances, tf.int64)

        irregular = look_up if caught_up else lambda: self._follow_links(columns, steps)
        found = inline.when(tf.reduce_any(stride < 1), inline.in_pool(irregular), regular)
        return tf.ensure_shape(found, steps.shape)

    def _follow_links(self, columns: Sequence[tf.Tensor], steps: tf.Tensor) -> tf.Tensor:
        def walk_back(step: tf.Tensor, position: tf.Tensor, found: tf.Tensor) -> Any:
            found = tf.where(tf.equal(steps, step[:, None]), position[:, None], found)
            return step - 1, position - self._log.links(position), found

        earliest = storage.lowest(steps, axis=1)
        return tf.while_loop(
            lambda step, *_: tf.reduce_any(step >= earliest),
            walk_back,
            (columns[LENGTH] - 1, columns[LAST_POSITION], tf.zeros_like(steps)),
        )[2]


# What follows is seldom needed. In TensorFlow, every buffer would spend seconds on tracing it.


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the members of groups of these sizes: each one's group, and its rank in it."""
    groups = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
    return groups, np.arange(len(groups), dtype=np.int64) - (np.cumsum(counts) - counts)[groups]


def go_back(positions: np.ndarray, steps: np.ndarray, links: np.ndarray, head: Any) -> np.ndarray:
    """The rows `steps` before `positions`, given the links of the rows up to `head`."""
    earliest = head - len(links)
    at, jumps = positions - earliest, np.maximum(np.arange(len(links), dtype=np.int64) - links, 0)
    while steps.any():
        # Each pass follows twice the links of the last.
        at, steps, jumps = np.where(steps % 2, jumps[at], at), steps // 2, jumps[jumps]
    return earliest + at


def _extend_lists(
    records: np.ndarray, extents: np.ndarray, used: Any, links: np.ndarray, head: Any
) -> tuple[Any, ...]:
    """Plans a catch-up. A list that has outgrown its room moves to the end, and gains half."""
    lengths, (before, known, room) = records[:, LENGTH], extents.T
    moved = lengths > room
    new_room = moved * (lengths * 3 // 2)
    offsets = np.where(moved, used + np.cumsum(new_room) - new_room, before)
    owners, steps = spread(moved * known)
    episodes, back = spread(lengths - known)
    found = go_back(records[episodes, LAST_POSITION], back, links, head)
    return (
        used + new_room.sum(),
        np.stack([offsets, lengths, np.maximum(room, new_room)], axis=1),
        before[owners] + steps,
        offsets[owners] + steps,
        (offsets + lengths - 1)[episodes] - back,
        (found - records[episodes, FIRST_POSITION]).astype(np.uint32),
    )


def _is_irregular(columns: Sequence[tf.Tensor]) -> tf.Tensor:
    return (columns[STRIDE] < 1) & (columns[LENGTH] > 0)
