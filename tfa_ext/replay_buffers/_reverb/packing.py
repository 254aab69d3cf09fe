"""Packed windows that need not wait for the episodes that follow.

A window that runs on through its own environment's next episodes is complete only
`length * num_envs` steps after it began, and a learner would be that far behind its actors.
"""

import collections
from typing import Any

import numpy as np

from tfa_ext._padding import FIRST
from tfa_ext.replay_buffers._reverb.cutting import Fields
from tfa_ext.replay_buffers._reverb.observer import ReverbObserver


class Filler:
    """Fills up a `Cutter`'s pieces with the episodes that came before, from any environment."""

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


class PackingObserver(ReverbObserver):
    """Writes the windows of `episode_ends='pad'`, with earlier episodes in place of padding."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        assert self._length
        self._filler = Filler(self._padder.step_type, self._length)

    def _take(self, sequence: Fields) -> None:
        super()._take(self._filler.filled(sequence))
