"""Draws episodes and windows from the ledger."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _graph, _padding
from tfa_ext._graph import Nest
from tfa_ext.replay_buffers._episodic import finished
from tfa_ext.replay_buffers._episodic.ledger import Ledger
from tfa_ext.replay_buffers._episodic.log import COMPLETE, ID, LENGTH


class EpisodeReader:
    """The graph code of every read."""

    def __init__(
        self, ledger: Ledger, random: _graph.RandomStream, completed_only: bool, pad: bool
    ) -> None:
        self._ledger = ledger
        self._random = random
        self._completed_only = completed_only
        self._pad = pad

    def total(self, by: int) -> tf.Tensor:
        ledger = self._ledger
        ended = ledger.finished.weight_range(ledger.oldest(), by)[1]
        return ended + tf.reduce_sum(self._open_weights(ledger.table.read_value(), by))

    def can_sample(self, num_steps: int | None) -> tf.Tensor:
        if self._pad or (num_steps or 1) == 1:
            return self.total(self._weighed_by(num_steps)) > 0
        return tf.reduce_any(self.readable()[:, LENGTH] >= num_steps)

    def sample(self, batch_size: Any, num_steps: int | None, xla: bool) -> tuple[Nest, tf.Tensor]:
        """`[S, T, ...]` rows and `[S]` ids. Episodes are equally likely, windows go by length."""
        by = self._weighed_by(num_steps)

        def windows(records: tf.Tensor, length: int) -> Nest:
            choices = tf.maximum(records[:, LENGTH] - (length - 1), 1)
            return self.rows(records, self._random.below(choices, batch_size), length)

        def padded_windows() -> tuple[Nest, tf.Tensor, tf.Tensor]:
            records, total = self._draw(batch_size, by)
            return windows(records, num_steps or 1), records[:, ID], total

        if num_steps is not None and self._pad:
            rows, ids, total = _graph.compiled(padded_windows, xla)()
            with tf.control_dependencies([self._check_not_empty(total, by)]):
                return rows, tf.identity(ids)
        records, total = self._draw(batch_size, by)
        with tf.control_dependencies([self._check_not_empty(total, by)]):
            records = tf.identity(records)
        if num_steps is None:
            return self.rows(records, 0, tf.reduce_max(records[:, LENGTH])), records[:, ID]
        records = self._redraw_short(records, num_steps)
        return windows(records, num_steps), records[:, ID]

    def rows(self, records: tf.Tensor, starts: Any, num_steps: Any) -> Nest:
        """`num_steps` rows of each of `[S]` episodes from `starts` on, padded where they end."""
        log, columns = self._ledger.log, tf.unstack(records, axis=1)
        offsets = np.arange(num_steps) if isinstance(num_steps, int) else tf.range(num_steps)
        steps = tf.expand_dims(tf.cast(starts, tf.int64), -1) + offsets
        steps = tf.minimum(steps, tf.expand_dims(columns[LENGTH] - 1, 1))
        positions = log.positions(columns, steps)
        rows = log.read(tf.ensure_shape(positions, steps.shape))
        if not self._pad:
            return rows
        return _padding.mark_padding(rows, columns[LENGTH] - starts, closed=columns[COMPLETE] > 0)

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
        if self._completed_only:
            readable &= records[:, COMPLETE] > 0
        return tf.boolean_mask(records, readable)

    def positions(self, records: tf.Tensor) -> tf.RaggedTensor:
        """The position of every row of the given episodes."""
        log = self._ledger.log
        spec = tf.RaggedTensorSpec([None], tf.int64, ragged_rank=0)
        return tf.map_fn(
            lambda record: log.positions(
                tf.unstack(record[:, None]), tf.range(record[LENGTH])[None]
            )[0],
            records,
            fn_output_signature=spec,
        )

    def _weighed_by(self, num_steps: int | None) -> int:
        if num_steps is None:
            return finished.EPISODES
        return finished.TRANSITIONS if self._pad and num_steps > 1 else finished.ROWS

    def _open_weights(self, table: tf.Tensor, by: int) -> tf.Tensor:
        columns = tf.unstack(table, axis=1)
        eligible = self._ledger.complete(columns) if self._completed_only else True
        return finished.weigh(columns[LENGTH], eligible, by)

    def _draw(self, batch_size: Any, by: int) -> tuple[tf.Tensor, tf.Tensor]:
        """`[S]` records, which mean nothing if the total weight, given second, is 0."""
        ledger = self._ledger
        table, oldest = ledger.table.read_value(), ledger.oldest()
        start, finished_weight = ledger.finished.weight_range(oldest, by)
        open_sums = tf.cumsum(self._open_weights(table, by))
        total = finished_weight + open_sums[-1]
        points = self._random.below(total, batch_size)
        passed = open_sums[:-1] <= tf.expand_dims(points - finished_weight, 1)
        records = tf.where(
            tf.expand_dims(points < finished_weight, 1),
            ledger.finished.find(oldest, start + points, by),
            tf.gather(table, tf.reduce_sum(tf.cast(passed, tf.int32), axis=1)),
        )
        return records, total

    def _check_not_empty(self, total: tf.Tensor, by: int) -> tf.Operation:
        needs = "an episode of two rows" if by == finished.TRANSITIONS else "a row"
        if self._completed_only:
            needs = "an episode with its boundary row, as completed_only is set"
        return _graph.check(
            total > 0,
            "EpisodicReplayBuffer is empty. Make sure to add items before sampling the buffer. "
            f"This sample needs {needs}; can_sample() tells when it is there.",
        )

    def _redraw_short(self, records: tf.Tensor, num_steps: int) -> tf.Tensor:
        """Replaces episodes that are too short by an exact draw among the others."""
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

        drawn = tf.cond(tf.reduce_any(short), _graph.out_of_line(redraw), lambda: records)
        return tf.ensure_shape(drawn, records.shape)
