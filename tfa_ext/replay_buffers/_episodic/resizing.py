"""Keeps the log of a buffer without `max_frames` in proportion to the rows that it holds."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._episodic.finished import STORED_ROWS
from tfa_ext.replay_buffers._episodic.ledger import Ledger
from tfa_ext.replay_buffers._episodic.log import (
    FIRST_POSITION,
    LAST_POSITION,
    LENGTH,
    RECORD_SIZE,
    SMALLEST_SIZE,
    STRIDE,
    go_back,
    spread,
)


def is_due(ledger: Ledger, count: tf.Tensor) -> tf.Tensor:
    """Whether the log has no room for `count` more rows, or far too much."""
    needed, size = ledger.head + count - ledger.tail(), ledger.log.size()
    # A buffer that is filling again after a clear will need its room.
    episodes = ledger.finished.count - ledger.finished.oldest
    is_full = episodes + tf.shape(ledger.table, tf.int64)[0] >= ledger.capacity
    return (needed > size) | (is_full & (4 * needed + SMALLEST_SIZE < size))


def resize(ledger: Ledger, count: tf.Tensor) -> tf.Tensor:
    """Gives the log room for `count` more rows, and a third to spare. It may move the head."""
    log, head, tail = ledger.log, ledger.head.read_value(), ledger.tail()
    spanned, held = head + count - tail, ledger.total(STORED_ROWS) + count
    # Evicted rows lie between those of a long episode. Closing the gaps makes that episode
    # irregular, so it waits until they are the greater part.
    has_gaps = 2 * held < spanned
    needed = tf.where(has_gaps, held, spanned)
    fits = _graph.check(
        needed <= log.most_rows,
        f"The episodes held would exceed the {log.most_rows:,} rows that fit in memory. "
        "Lower capacity, or set max_frames.",
    )
    with tf.control_dependencies([fits]):
        size = tf.minimum(tf.maximum(needed * 3 // 2, SMALLEST_SIZE), log.most_rows)
        tf.cond(
            has_gaps,
            lambda: _close_gaps(ledger, size, tail, head),
            lambda: log.resize(size, tf.range(tail, head), tail),
        )
    ledger.index.reset()
    # The add that follows may yet be refused, and then sets no limit.
    ledger.limit.assign(0, read_value=False)
    return tf.constant(True)


def _close_gaps(ledger: Ledger, size: tf.Tensor, tail: tf.Tensor, head: tf.Tensor) -> None:
    """Moves the held rows past the head, in order, so that a pass notices its old positions."""
    log, finished, held = ledger.log, ledger.finished, ledger.finished.held()
    before = [finished.records(held), ledger.table, finished.floor(held)]
    kept, positions, links, ended, running, floors = tf.numpy_function(
        _renumber,
        [*before, log.links(tf.range(tail, head)), head],
        [tf.int64, tf.int64, tf.int32, tf.int64, tf.int64, tf.int64],
    )
    log.resize(size, tf.reshape(kept, [-1]), head)
    log.write_links(positions, links)
    finished.rewrite(held, ended, floors)
    ledger.table.assign(tf.reshape(running, [-1, RECORD_SIZE]), read_value=False)
    ledger.head.assign_add(tf.size(positions, tf.int64), read_value=False)


def _renumber(
    ended: np.ndarray, running: np.ndarray, floors: np.ndarray, links: np.ndarray, head: Any
) -> tuple[np.ndarray, ...]:
    """The old positions to keep, their new positions and links, and the moved arguments."""
    records = np.concatenate([ended, running])
    episodes, steps = spread(records[:, LENGTH])
    back = records[episodes, LENGTH] - 1 - steps
    before = go_back(records[episodes, LAST_POSITION], back, links, head)
    kept = np.sort(before)

    def moved(positions: np.ndarray) -> np.ndarray:
        return head + np.searchsorted(kept, positions)

    first, last = moved(records[:, FIRST_POSITION]), moved(records[:, LAST_POSITION])
    strides = np.maximum((last - first) // np.maximum(records[:, LENGTH] - 1, 1), 1)
    after = moved(before)
    links = np.where(steps > 0, after - np.roll(after, 1), strides[episodes])
    strides[episodes[links != strides[episodes]]] = 0
    records[:, [FIRST_POSITION, LAST_POSITION, STRIDE]] = np.stack([first, last, strides], axis=1)
    return kept, after, links.astype(np.int32), *np.split(records, [len(ended)]), moved(floors)
