"""Draws episodes, windows and packed sequences from the ledger."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import inline
from tfa_ext.replay_buffers._episodic.finished import EPISODES, ROWS, TRANSITIONS
from tfa_ext.replay_buffers._episodic.ledger import Ledger
from tfa_ext.replay_buffers._episodic.log import COMPLETE, ID, LENGTH
from tfa_ext.shapes import _padding

# Finding the episodes that are long enough takes work in proportion to all.
_MOST_REDRAWS = 16


class EpisodeReader:
    """The graph code of every read. Draws give `[S, T, ...]` rows and their episodes' ids."""

    def __init__(self, ledger: Ledger, random: _graph.RandomStream, pad: bool) -> None:
        self._ledger = ledger
        self._random = random
        self._pad = pad

    def can_sample(self, num_steps: int | None) -> tf.Tensor:
        if self._pad or (num_steps or 1) == 1:
            return self._ledger.total(self._weighed_by(num_steps)) > 0
        return tf.reduce_any(self.readable()[:, LENGTH] >= num_steps)

    def sample(self, batch_size: Any, num_steps: int | None, xla: bool) -> tuple[Nest, tf.Tensor]:
        """Whole episodes, which are equally likely, or windows, which go by length."""
        by, indexed = self._weighed_by(num_steps), self._update_index()

        def draw() -> tuple[Nest, tf.Tensor, tf.Tensor]:
            records, starts, total = self._locate(
                lambda end: self._random.below(end, batch_size), by
            )
            if num_steps is None or not self._pad:
                # What follows cannot run on the records of an empty buffer.
                with tf.control_dependencies([self._check_not_empty(total, by)]):
                    records = tf.identity(records)
            if num_steps is None:
                longest = tf.reduce_max(records[:, LENGTH])
                return self._rows(records, 0, tf.range(longest), indexed), records[:, ID], total
            if not self._pad:
                records = self._redraw_short(records, num_steps, by)
            if not self._ledger.pad_ends:
                choices = tf.maximum(records[:, LENGTH] - (num_steps - 1), 1)
                starts = self._random.below(choices, batch_size)
            return (
                self._rows(records, starts, np.arange(num_steps, dtype=np.int64), indexed),
                records[:, ID],
                total,
            )

        return self._checked(draw, by, xla and self._pad and num_steps is not None)

    def sample_packed(self, batch_size: Any, num_steps: int, xla: bool) -> tuple[Nest, tf.Tensor]:
        """Stretches of a circular tape that holds every episode, each from a uniform row."""
        ledger, indexed = self._ledger, self._update_index()

        def stretches(total: tf.Tensor) -> tf.Tensor:
            starts = tf.expand_dims(self._random.below(total, batch_size), 1)
            return tf.reshape(
                (starts + np.arange(num_steps, dtype=np.int64)) % tf.maximum(total, 1), [-1]
            )

        def draw() -> tuple[Nest, tf.Tensor, tf.Tensor]:
            records, steps, _ = self._locate(stretches, ROWS)
            columns = tf.unstack(records, axis=1)
            positions = ledger.index.positions(
                columns, self._inside(columns, steps[:, None]), indexed
            )
            positions, steps, *columns = (
                tf.reshape(values, [batch_size, num_steps])
                for values in (positions, steps, *columns)
            )
            rows = ledger.log.read(positions)
            # Nothing may carry over to a neighbour, also where an episode lacks an end or a start.
            true_end = _padding.is_true_end(rows.next_step_type, rows.discount)
            blank = (steps >= columns[LENGTH] - 1) & ~(true_end & (columns[COMPLETE] > 0))
            opens = (
                (steps < 1)
                & (np.arange(num_steps, dtype=np.int64) > 0)
                & (rows.step_type < _padding.LAST)
            )
            rows = rows._replace(step_type=_graph.where(opens, _padding.FIRST, rows.step_type))
            return _padding.as_boundary_rows(rows, blank), columns[ID], ledger.total(TRANSITIONS)

        return self._checked(draw, TRANSITIONS, xla)

    def padded(self, positions: tf.Tensor, lengths: tf.Tensor, closed: tf.Tensor) -> Nest:
        """The rows at `[S, T]` positions, of which those from `lengths` on are repeats."""
        rows = self._ledger.log.read(positions)
        return (
            _padding.mark_padding(rows, lengths, closed) if isinstance(rows, Trajectory) else rows
        )

    def held(self) -> tf.Tensor:
        """The records of all episodes, in order of id."""
        ledger = self._ledger
        columns = tf.unstack(ledger.table.read_value(), axis=1)
        columns[COMPLETE] = tf.cast(ledger.complete(columns), tf.int64)
        running = tf.boolean_mask(tf.stack(columns, axis=1), columns[ID] >= 0)
        ended = ledger.finished.records(tf.range(ledger.oldest(), ledger.finished.count))
        records = tf.concat([ended, running], 0)
        return tf.gather(records, tf.argsort(records[:, ID]))

    def readable(self) -> tf.Tensor:
        """The records of the episodes that reads may return, in order of id."""
        records = self.held()
        readable = records[:, LENGTH] > 0
        if self._ledger.completed_only:
            readable &= records[:, COMPLETE] > 0
        return tf.boolean_mask(records, readable)

    def _update_index(self) -> bool:
        """Whether the index is up to date now. XLA cannot compile its changing shapes."""
        if _xla.is_compiling():
            return False
        self._ledger.update_index()
        return True

    def _weighed_by(self, num_steps: int | None) -> int:
        if num_steps is None:
            return EPISODES
        return TRANSITIONS if self._ledger.pad_ends or (self._pad and num_steps > 1) else ROWS

    def _locate(
        self, choose: Callable[[tf.Tensor], tf.Tensor], by: int
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Lays the episodes' weights end to end, and looks up the points `choose(total)`.

        Returns:
          Each point's record and how far into its weight it lies, and the total. The first two
          mean nothing if that is 0.
        """
        ledger = self._ledger
        table, oldest = ledger.table.read_value(), ledger.oldest()
        start, finished_weight = ledger.finished.weight_range(oldest, by)
        weights = ledger.weigh(tf.unstack(table, axis=1), by)
        before = finished_weight + tf.cumsum(weights, exclusive=True)
        total = finished_weight + tf.reduce_sum(weights)
        points = choose(total)
        passed = tf.raw_ops.UpperBound(sorted_inputs=before[None], values=points[None])[0]
        entries, is_open = tf.maximum(passed - 1, 0), points >= finished_weight
        records, offsets = ledger.finished.find(oldest, start + points, by)
        return (
            tf.where(tf.expand_dims(is_open, 1), tf.gather(table, entries), records),
            tf.where(is_open, points - tf.gather(before, entries), offsets),
            total,
        )

    def _rows(self, records: tf.Tensor, starts: Any, offsets: Any, indexed: bool) -> Nest:
        """The rows of `[S]` episodes at `[T]` offsets from `starts`, padded where they end."""
        columns = tf.unstack(records, axis=1)
        steps = self._inside(columns, tf.expand_dims(tf.cast(starts, tf.int64), -1) + offsets)
        positions = self._ledger.index.positions(columns, steps, indexed)
        return self.padded(positions, columns[LENGTH] - starts, columns[COMPLETE] > 0)

    @staticmethod
    def _inside(columns: list[tf.Tensor], steps: tf.Tensor) -> tf.Tensor:
        return tf.minimum(steps, tf.expand_dims(columns[LENGTH] - 1, 1))

    def _checked(self, draw: Callable[[], Any], by: int, xla: bool) -> tuple[Nest, tf.Tensor]:
        """Checks outside of `draw` that it had something to draw from, since XLA drops checks."""
        rows, ids, total = _graph.compiled(draw, xla)()
        with tf.control_dependencies([self._check_not_empty(total, by)]):
            return rows, tf.identity(ids)

    def _check_not_empty(self, total: tf.Tensor, by: int) -> tf.Operation:
        needs = "an episode of two rows" if by == TRANSITIONS else "a row"
        if self._ledger.completed_only:
            needs = "an episode with its boundary row, as completed_only is set"
        return _graph.check(
            total > 0,
            "EpisodicReplayBuffer is empty. Make sure to add items before sampling the buffer. "
            f"This sample needs {needs}; can_sample() tells when it is there.",
        )

    def _redraw_short(self, records: tf.Tensor, num_steps: int, by: int) -> tf.Tensor:
        """Replaces episodes that are too short: by a few more draws, and then among the others."""

        def draw_again(before: tf.Tensor) -> list[tf.Tensor]:
            drawn, *_ = self._locate(lambda end: self._random.below(end, tf.shape(before)[0]), by)
            drawn = tf.where(before[:, LENGTH, None] < num_steps, drawn, before)
            return [tf.ensure_shape(drawn, before.shape)]

        (records,) = tf.while_loop(
            lambda drawn: tf.reduce_any(drawn[:, LENGTH] < num_steps),
            draw_again,
            [records],
            maximum_iterations=_MOST_REDRAWS,
        )
        short = records[:, LENGTH] < num_steps

        def redraw() -> tf.Tensor:
            candidates = self.readable()
            lengths = candidates[:, LENGTH]
            sums = tf.cumsum(tf.where(lengths >= num_steps, lengths, 0))
            fits = _graph.check(
                sums[-1] > 0,
                f"No episode has num_steps={num_steps} rows. Lower num_steps, or store "
                "trajectories with pad_windows=True. The longest has",
                tf.reduce_max(lengths),
            )
            with tf.control_dependencies([fits]):
                points = self._random.below(sums[-1], tf.size(short))
            drawn = tf.gather(candidates, tf.searchsorted(sums, points, side="right"))
            return tf.where(short[:, None], drawn, records)

        drawn = inline.when(tf.reduce_any(short), inline.in_pool(redraw), records)
        return tf.ensure_shape(drawn, records.shape)
