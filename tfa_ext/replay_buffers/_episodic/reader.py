"""Draws episodes, windows and packed sequences from the ledger."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._episodic.finished import EPISODES, ROWS, TRANSITIONS
from tfa_ext.replay_buffers._episodic.ledger import Ledger
from tfa_ext.replay_buffers._episodic.log import COMPLETE, ID, LENGTH
from tfa_ext.shapes import _padding

# Finding the episodes that are long enough takes work in proportion to all.
_MOST_REDRAWS = 16
# That search goes by pages, since XLA needs fixed shapes.
_PAGE = 256


class EpisodeReader:
    """The graph code of every read. Draws give `[S, T, ...]` rows and their episodes' ids."""

    def __init__(self, ledger: Ledger, random: _graph.RandomStream, pad: bool) -> None:
        self._ledger = ledger
        self._random = random
        self._pad = pad

    def can_sample(self, num_steps: int | None) -> tf.Tensor:
        if self._pad or (num_steps or 1) == 1:
            return self._ledger.total(self._weighed_by(num_steps)) > 0

        def has_one(_: Any, lengths: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
            return tf.reduce_any(lengths >= num_steps)

        return self._through_records(has_one, tf.constant(False), is_done=lambda found: found)

    def sample(
        self, batch_size: types.Int | None, num_steps: int | None, xla: bool
    ) -> tuple[Nest, tf.Tensor]:
        """Whole episodes, which are equally likely, or windows, which go by length."""
        by, indexed = self._weighed_by(num_steps), self._update_index()

        def draw() -> tuple[Any, tf.Tensor, tf.Tensor]:
            records, starts, total = self._locate(
                lambda end: self._random.below(end, batch_size), by
            )
            if num_steps is None:
                # What follows cannot run on the records of an empty buffer.
                with tf.control_dependencies([self._check_not_empty(total, by)]):
                    records = tf.identity(records)
                longest = tf.reduce_max(records[:, LENGTH])
                rows = self._rows(records, 0, tf.range(longest), indexed)
                return (rows, longest), records[:, ID], total
            longest = tf.constant(num_steps, tf.int64)
            if not self._pad:
                records, longest = self._redraw_short(records, num_steps, by)
            if not self._ledger.pad_ends:
                rows = records[:, LENGTH]
                if num_steps > 1:
                    # A true end that lacks its boundary row is read as if it had one.
                    rows = self._ledger.transitions(tf.unstack(records, axis=1)) + 1
                choices = tf.maximum(rows - (num_steps - 1), 1)
                starts = self._random.below(choices, batch_size)
            rows = self._rows(records, starts, np.arange(num_steps, dtype=np.int64), indexed)
            return (rows, longest), records[:, ID], total

        (rows, longest), ids = self._checked(draw, by, xla and num_steps is not None)
        if self._pad or num_steps is None:
            return rows, ids
        # An empty buffer has a message of its own, which comes first.
        with tf.control_dependencies([ids]):
            fits = _graph.check(
                longest >= num_steps,
                f"No episode has num_steps={num_steps} rows. Lower num_steps, or store "
                "trajectories with pad_windows=True. The longest has",
                longest,
            )
        with tf.control_dependencies([fits]):
            return rows, tf.identity(ids)

    def sample_packed(
        self, batch_size: types.Int, num_steps: int, xla: bool
    ) -> tuple[Nest, tf.Tensor]:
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
            blank = (steps >= columns[LENGTH] - 1) & ~true_end
            opens = (
                (steps < 1)
                & (np.arange(num_steps, dtype=np.int64) > 0)
                & (rows.step_type < _padding.LAST)
            )
            rows = rows._replace(step_type=_graph.where(opens, _padding.FIRST, rows.step_type))
            return _padding.as_boundary_rows(rows, blank), columns[ID], ledger.total(TRANSITIONS)

        return self._checked(draw, TRANSITIONS, xla)

    def padded(self, positions: tf.Tensor, lengths: tf.Tensor) -> Nest:
        """The rows at `[S, T]` positions, of which those from `lengths` on are repeats."""
        rows = self._ledger.log.read(positions)
        return _padding.mark_padding(rows, lengths) if isinstance(rows, Trajectory) else rows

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
        return self.padded(positions, columns[LENGTH] - starts)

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

    def _redraw_short(
        self, records: tf.Tensor, num_steps: int, by: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Replaces episodes that are too short: by a few more draws, and then among the others.

        Returns:
          The records, and a length that is below `num_steps` only if it is the longest there is.
        """
        count, zero = _graph.dimension(records, 0), tf.constant(0, tf.int64)

        def draw_again(before: tf.Tensor) -> list[tf.Tensor]:
            drawn, *_ = self._locate(lambda end: self._random.below(end, count), by)
            drawn = tf.where(before[:, LENGTH, None] < num_steps, drawn, before)
            return [tf.ensure_shape(drawn, before.shape)]

        (records,) = tf.while_loop(
            lambda drawn: tf.reduce_any(drawn[:, LENGTH] < num_steps),
            draw_again,
            [records],
            maximum_iterations=_MOST_REDRAWS,
        )
        short = records[:, LENGTH] < num_steps

        def draw_from_page(page: tf.Tensor, lengths: tf.Tensor, so_far: Any) -> Any:
            """A page takes a draw over as often as its share of the weight seen so far."""
            drawn, weight, longest = so_far
            sums = tf.cumsum(tf.where(lengths >= num_steps, lengths, zero))
            points = self._random.below(weight + sums[-1], count)
            places = tf.reduce_sum(tf.cast(sums <= points[:, None], tf.int32), axis=1)
            of_page = tf.gather(page, tf.minimum(places, tf.size(sums) - 1))
            drawn = tf.where((short & (points < sums[-1]))[:, None], of_page, drawn)
            longest = tf.maximum(longest, tf.reduce_max(lengths))
            return tf.ensure_shape(drawn, records.shape), weight + sums[-1], longest

        drawn, _, longest = _xla.once(
            tf.reduce_any(short),
            lambda: self._through_records(draw_from_page, (records, zero, zero)),
            (records, zero, zero + num_steps),
        )
        return drawn, longest

    def _through_records(
        self, visit: Callable[..., Any], state: Any, is_done: Callable[[Any], Any] = lambda _: False
    ) -> Any:
        """Folds `visit(records, readable_lengths, state)` over all episodes, newest first."""
        ledger, oldest = self._ledger, self._ledger.oldest()
        table = ledger.table.read_value()

        def turn(end: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
            numbers = end - np.arange(1, _PAGE + 1, dtype=np.int64)
            page = ledger.finished.records(tf.maximum(numbers, oldest))
            columns = tf.unstack(page, axis=1)
            lengths = ledger.weigh(columns, ROWS, columns[COMPLETE] > 0)
            return end - _PAGE, visit(page, lengths * tf.cast(numbers >= oldest, tf.int64), state)

        state = visit(table, ledger.weigh(tf.unstack(table, axis=1), ROWS), state)
        return tf.while_loop(
            lambda end, state: (end > oldest) & tf.logical_not(is_done(state)),
            turn,
            (ledger.finished.count.read_value(), state),
        )[1]
