"""Cuts a stream of rows into the windows or episodes that the local buffers would draw."""

import collections
from collections.abc import Sequence

import numpy as np

from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.shapes._padding import FIRST, LAST, MID, episode_breaks

Fields = list[np.ndarray]


class Padder:
    """The rule of `_padding.mark_padding`, on the host, for one flat `[T, ...]` sequence."""

    def __init__(self, rows: RowSpec) -> None:
        self.step_type, self._next_step_type = map(rows.index, ("step_type", "next_step_type"))
        self._rewards, self._discounts = (
            [index for index, name in enumerate(rows.names) if name.partition(".")[0] == field]
            for field in ("reward", "discount")
        )

    def is_true_end(self, row: Sequence[np.ndarray]) -> bool:
        stopped = not any(row[index].any() for index in self._discounts)
        return bool(row[self._next_step_type] == LAST) and stopped

    def padded(self, fields: Fields, length: int) -> Fields:
        """Pads rows whose episode is over."""
        stored = len(fields[0])
        if stored >= length:
            return fields
        blank = stored if self.is_true_end([field[-1] for field in fields]) else stored - 1
        fields = [
            field[np.minimum(np.arange(length, dtype=np.int64), stored - 1)] for field in fields
        ]
        fields[self.step_type][blank:] = LAST
        fields[self._next_step_type][blank:] = FIRST
        for index in self._rewards:
            fields[index][blank:] = 0
        return fields


class Cutter:
    """Holds one environment's rows until they complete a window or, with `None`, an episode."""

    def __init__(self, padder: Padder, length: int | None, stride: int) -> None:
        self._padder = padder
        self._length = length
        self._stride = stride
        self._rows: list[Sequence[np.ndarray]] = []
        # Counted from the first held row. It lies past them where the stride skips rows.
        self._next_start = 0

    def add(self, row: Sequence[np.ndarray]) -> list[Fields]:
        """Returns the sequences that this row completes, without padding."""
        step_type = row[self._padder.step_type]
        # Each side of the row is judged alone, so that an item is not sent a row late.
        done = self._end_episode() if episode_breaks(MID, step_type) else []
        self._rows.append(row)
        if episode_breaks(step_type, MID):
            return done + self._end_episode()
        if self._length and len(self._rows) >= self._next_start + self._length:
            done.append(_stacked(self._rows[self._next_start :]))
            self._next_start += self._stride
            dropped = min(self._next_start, len(self._rows))
            del self._rows[:dropped]
            self._next_start -= dropped
        return done

    def _end_episode(self) -> list[Fields]:
        rows, first = self._rows, self._next_start
        self._rows, self._next_start = [], 0
        if not rows:
            return []
        # The last row is a transition only if it needs no successor.
        transitions = len(rows) - 1 + self._padder.is_true_end(rows[-1])
        if self._length is None:
            return [_stacked(rows)] if transitions else []
        return [
            _stacked(rows[start : start + self._length])
            for start in range(first, transitions, self._stride)
        ]


class Filler:
    """Fills up a `Cutter`'s pieces with the episodes that came before, from any environment.

    Its own environment's next episodes would keep a learner `length * num_envs` steps behind.
    """

    def __init__(self, step_type_field: int, length: int) -> None:
        self._step_type_field = step_type_field
        self._length = length
        # Newest first. Each starts an episode, so it may follow any piece that ends one.
        self._recent: collections.deque[Fields] = collections.deque()
        self._recent_rows = 0

    def filled(self, piece: Fields) -> Fields:
        """Has fewer than `length` rows only until enough episodes have ended."""
        window = [np.concatenate(parts)[: self._length] for parts in zip(piece, *self._recent)]
        if piece[self._step_type_field][0] == FIRST:
            self._recent.appendleft(piece)
            self._recent_rows += len(piece[0])
            while self._recent_rows - len(self._recent[-1][0]) >= self._length:
                self._recent_rows -= len(self._recent.pop()[0])
        return window


def _stacked(rows: Sequence[Sequence[np.ndarray]]) -> Fields:
    return [np.stack(column) for column in zip(*rows)]
