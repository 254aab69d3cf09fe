"""Turns the ids that a caller passes into a write to the ledger, or into a clear error."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext import _graph
from tfa_ext.replay_buffers._episodic.finished import NEVER
from tfa_ext.replay_buffers._episodic.ledger import FREE, Ledger, Write
from tfa_ext.replay_buffers._episodic.log import COMPLETE, ID, LAST, LENGTH

_FIX = "Pass back the ids that the last add returned, or pass no ids."


def resolve(
    ledger: Ledger,
    ids: tf.Tensor,
    begins: tf.Tensor,
    ends: tf.Tensor,
    boundary: tf.Tensor,
    rows_each: Any = 1,
) -> tuple[tf.Tensor, Write, tf.Tensor]:
    """Returns the arguments of `Ledger.commit`. It changes nothing.

    A row starts an episode if it begins one, or if its id is -1 or higher than any so far. A
    higher id is kept, so callers may count ids themselves. Otherwise the buffer issues one.

    Args:
      ledger: The buffer's episodes.
      ids: `[B]`, as the caller gave them.
      begins: `[B]`, whether the row begins an episode.
      ends: `[B]`, whether the rows complete their episode.
      boundary: `[B]`, whether the row is a boundary row.
      rows_each: The rows that each episode gets.
    """
    table = ledger.table.read_value()
    matches = tf.equal(ids[:, None], table[:, ID]) & (ids[:, None] >= 0)
    held = tf.reduce_any(matches, axis=1)
    unseen = ids >= ledger.next_id
    new = begins | unseen | (ids < 0)
    repeated = tf.reduce_sum(tf.cast(tf.equal(ids[:, None], ids), tf.int64), axis=1) > 1
    repeated &= ids >= 0
    checks = [
        _refuse(
            repeated & (held | ~begins), ids, f"An episode id is repeated in the batch. {_FIX}"
        ),
        _refuse(
            unseen & boundary,
            ids,
            "A boundary row (step_type LAST) came with a new episode id. It holds the final "
            "observation of the episode before, so move to the next id after "
            "`traj.is_boundary()`, not after `traj.is_last()`.",
        ),
        _refuse(
            ~new & ~held,
            ids,
            "An episode id is stale: its episode has ended, or was evicted to keep within "
            f"capacity={ledger.capacity} or max_frames. {_FIX}",
        ),
    ]
    with tf.control_dependencies(checks):
        kept = tf.identity(unseen & ~repeated)
    start = tf.maximum(ledger.next_id, tf.reduce_max(tf.where(kept, ids, -1)) + 1)
    new_ids = ledger.fresh_ids(new & ~kept, ids, start)

    idle = ~tf.reduce_any(matches, axis=0) & (table[:, ID] >= 0)
    restarted = tf.reduce_any(unseen | (ids < 0))
    table, done = _settle_idle(ledger, table, idle, ~held, restarted)
    table, entries = _allocate(ledger, table, held, tf.argmax(tf.cast(matches, tf.int32), axis=1))
    done = tf.pad(done, [[0, tf.shape(table)[0] - tf.size(done)]])
    return table, Write(entries, new_ids, new, ends, rows_each), done


def _refuse(wrong: tf.Tensor, ids: tf.Tensor, message: str) -> tf.Operation:
    return _graph.check(~tf.reduce_any(wrong), message, "The ids were", ids)


def _settle_idle(
    ledger: Ledger,
    table: tf.Tensor,
    idle: tf.Tensor,
    needs_entry: tf.Tensor,
    restarted: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Decides about open episodes that this add leaves out. Returns the table and `done`."""
    columns = tf.unstack(table, axis=1)
    done = idle & ledger.complete(columns) & tf.reduce_any(needs_entry)
    # Loops that reset the environment by hand add no boundary row. Such an episode is complete
    # once its writer moves on, and stays open a little longer in case that was another writer.
    left = idle & ledger.ending(columns) & restarted
    columns[COMPLETE] = tf.maximum(columns[COMPLETE], tf.cast(left, tf.int64))

    # Without step types nothing says that an episode is running, so the stalest makes room.
    spare = idle & ~done
    if ledger.by_step_type:
        spare &= (columns[COMPLETE] > 0) | tf.equal(columns[LENGTH], 0)
    running = tf.reduce_sum(tf.cast((columns[ID] >= 0) & ~done, tf.int32))
    excess = running + tf.reduce_sum(tf.cast(needs_entry, tf.int32)) - ledger.capacity
    rank = tf.argsort(tf.argsort(tf.where(spare, columns[LAST], NEVER)))
    evicted = spare & (rank < excess)
    return tf.where(evicted[:, None], FREE, tf.stack(columns, axis=1)), done


def _allocate(
    ledger: Ledger, table: tf.Tensor, held: tf.Tensor, entries: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds free entries for the episodes that are not `held`, lengthening the table if needed."""
    size = tf.shape(table, tf.int64)[0]
    is_lane = tf.scatter_nd(ledger.lanes[:, None], tf.ones_like(ledger.lanes), [size]) > 0
    free = tf.where((table[:, ID] < 0) & ~is_lane)[:, 0]
    needed = tf.cast(~held, tf.int64)
    missing = tf.maximum(tf.reduce_sum(needed) - tf.size(free, tf.int64), np.int64(0))
    table = tf.concat([table, tf.tile(FREE[None], [missing, 1])], 0)
    free = tf.concat([free, tf.range(size, size + missing + 1)], 0)
    return table, tf.where(held, entries, tf.gather(free, tf.cumsum(needed, exclusive=True)))
