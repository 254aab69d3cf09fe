"""Deals whole episodes out to a ring's environments, and collects them again."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext.replay_buffers._core import episodes as whole
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._sequence.ring import Ring
from tfa_ext.shapes import _padding


def add(ring: Ring, access: Access, episodes: Iterable[Any], end_running: bool) -> int:
    """Gives each episode to the environment that has got the fewest rows."""
    lanes, count = _Lanes(ring, access), 0
    try:
        for fields in whole.checked(ring.spec, episodes, ring.max_length, "max_length"):
            if not (count or end_running):
                _refuse_running(ring, access)
            lanes.deal(fields)
            count += 1
    finally:
        lanes.finish()
    return count


def _refuse_running(ring: Ring, access: Access) -> None:
    if running := int(access.run(ring.running, key="running", writes=False)):
        raise ValueError(
            f"{running} of the buffer's environments are in the middle of an episode, which the "
            "new ones would cut in two. Add them before you collect, or pass end_running=True "
            "and then reset your environments."
        )


class _Lanes:
    """The rows that wait until every environment has one for their column."""

    def __init__(self, ring: Ring, access: Access) -> None:
        self._ring, self._access = ring, access
        self._waiting: list[list[whole.Fields]] = [[] for _ in range(ring.batch_size)]
        self._lengths = np.zeros(ring.batch_size, np.int64)
        self._columns = min(
            max(whole.rows_at_once(ring.spec) // ring.batch_size, 1), ring.max_length
        )
        self._newest: whole.Fields = []

    def deal(self, fields: whole.Fields) -> None:
        if not self._newest:
            self._access.run(self._ring.end_episodes, key="end_episodes")
        self._newest = fields
        self._append(int(self._lengths.argmin()), fields)
        while self._lengths.min() >= self._columns:
            self._write(self._columns)

    def finish(self) -> None:
        """Fills the shorter lanes with boundary rows, on which no window starts."""
        for lane, missing in enumerate(self._lengths.max() - self._lengths):
            if missing:
                self._append(lane, self._padding(missing))
        while self._lengths[0]:
            self._write(min(self._lengths[0], self._columns))

    def _padding(self, count: int) -> whole.Fields:
        # A stack that is repeated would cost all its frames each time, and a blank one costs one.
        row = [
            np.zeros_like(field[-1]) if index in self._ring.stacked_fields else field[-1:]
            for index, field in enumerate(self._newest)
        ]
        shapes = self._ring.spec.shapes
        return [np.broadcast_to(value, (count, *shape)) for value, shape in zip(row, shapes)]

    def _append(self, lane: int, fields: whole.Fields) -> None:
        self._waiting[lane].append(fields)
        self._lengths[lane] += len(fields[0])

    def _write(self, count: int) -> None:
        lanes = [_take(waiting, count) for waiting in self._waiting]
        self._lengths -= count
        fields = [np.stack(parts, axis=1) for parts in zip(*lanes)]
        self._access.run(lambda *columns: self._ring.extend(columns), *fields, key="extend")


def _take(waiting: list[whole.Fields], count: int) -> whole.Fields:
    """Removes the first `count` rows."""
    ends = np.cumsum([len(fields[0]) for fields in waiting])
    last = int(np.searchsorted(ends, count))
    cut = len(waiting[last][0]) - (ends[last] - count)
    taken = [*waiting[:last], [field[:cut] for field in waiting[last]]]
    waiting[: last + 1] = [[field[cut:] for field in waiting[last]]]
    return whole.joined(taken)


def read(ring: Ring, access: Access) -> Iterator[Trajectory]:
    """The whole episodes that are held when the first is asked for, in order of their starts."""

    def survey() -> tuple[tf.Tensor, ...]:
        head = ring.checked_head()
        rows = ring.rows_at(tf.range(ring.oldest(head), head))
        types = [ring.field(name, rows) for name in ("step_type", "next_step_type")]
        true_ends = _padding.is_true_end(types[1][-1:], ring.field("discount", rows[-1:]))
        return ring.oldest(head), ring.generation.read_value(), *types, tf.reduce_any(true_ends, 0)

    def gather(origins: tf.Tensor, columns: tf.Tensor) -> Any:
        oldest = ring.oldest(ring.checked_head())
        return ring.read(origins, columns), oldest, ring.generation.read_value()

    first, generation, *marks = map(np.asarray, access.run(survey, key="survey", writes=False))
    spans = [whole.spans(*lane) for lane in zip(*(each.T for each in marks))]
    origins = np.repeat(ring.origins, [len(starts) for starts, _ in spans])
    starts, stops = (np.concatenate(parts) for parts in zip(*spans))
    order = np.argsort(starts, kind="stable")
    origins, lengths, starts = origins[order], (stops - starts)[order], first + starts[order]
    for group in whole.groups(lengths, whole.rows_at_once(ring.spec)):
        columns = np.concatenate(
            [starts[at] + np.arange(lengths[at], dtype=np.int64) for at in group]
        )
        lanes = np.repeat(origins[group], lengths[group])
        rows, oldest, present = access.run(gather, lanes, columns, key="gather", writes=False)
        if oldest > columns[0] or present != generation:
            raise RuntimeError(whole.OVERTAKEN)
        yield from whole.split(rows, lengths[group])
