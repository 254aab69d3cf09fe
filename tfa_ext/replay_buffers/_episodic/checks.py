"""Checks an add's episode ids, and turns them into a claim on the ledger or a clear error."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._episodic.finished import NEVER
from tfa_ext.replay_buffers._episodic.ledger import FREE, NO_ID, Claim, Ledger
from tfa_ext.replay_buffers._episodic.log import COMPLETE, ID, LAST_POSITION, LENGTH
from tfa_ext.shapes import _padding

_FIX = "Pass back the ids that the last add returned, or pass no ids."


def one_id_each(episode_ids: types.TensorOrArray, batch_size: int | None) -> Any:
    """`episode_ids` as int64 `[batch_size]`: an array from Python, and a tensor in a graph."""
    if tf.executing_eagerly():
        ids = np.asarray(episode_ids)
        whole = ids.dtype.kind in "iu"
    else:
        ids = tf.convert_to_tensor(episode_ids, dtype_hint=tf.int64)
        whole = ids.dtype.is_integer
    shape = tuple(ids.shape) or (1,)
    differs = None not in (shape[0], batch_size) and shape[0] != batch_size
    if not whole or len(shape) != 1 or differs:
        raise ValueError(
            f"episode_ids has shape {tuple(ids.shape)} and dtype {ids.dtype.name}, but must be "
            f"integers of shape ({batch_size},), one for each row."
        )
    if isinstance(ids, np.ndarray):
        return ids.astype(np.int64).reshape(-1)
    return tf.reshape(tf.cast(ids, tf.int64), [shape[0] or -1])


def matching(ids: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`ids`, once there is one for each row. Only a graph that knows no sizes need check."""
    if None not in (ids.shape[0], rows.shape[0]):
        return ids
    matches = tf.equal(tf.size(ids), tf.shape(rows)[0])
    message = "Give one episode id for each row. The ids were"
    with tf.control_dependencies([_graph.check(matches, message, ids)]):
        return tf.identity(ids)


def one_episode(fields: Sequence[tf.Tensor], by_step_type: bool) -> list[tf.Operation]:
    """The checks that `[T, ...]` rows can go to one episode."""
    checks = [_graph.check(tf.shape(fields[0])[0] > 0, "add_sequence needs at least one row.")]
    if by_step_type:
        breaks = _padding.episode_breaks(fields[0][:-1], fields[0][1:])
        message = "add_sequence takes rows of one episode. Split them after each boundary row."
        checks.append(_graph.check(~tf.reduce_any(breaks), message))
    return checks


def claim_by_ids(ledger: Ledger, ids: tf.Tensor, begins: tf.Tensor, boundary: Any) -> Claim:
    """Finds the open episodes that `ids` name, or refuses them. It changes nothing.

    A row starts an episode if it begins one, or if its id is -1 or higher than any so far. A
    higher id is kept, so callers may count ids themselves. Otherwise the ledger issues one.

    Args:
      ledger: The buffer's episodes.
      ids: `[B]`, as the caller gave them.
      begins: `[B]`, whether the row begins an episode.
      boundary: `[B]`, whether the row is a boundary row.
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
        kept_ids = tf.where(~new | (unseen & ~repeated), ids, NO_ID)

    idle = ~tf.reduce_any(matches, axis=0) & (table[:, ID] >= 0)
    restarted = tf.reduce_any(unseen | (ids < 0))
    table, done = _settle_idle(ledger, table, idle, ~held, restarted)
    table, entries = _allocate(ledger, table, held, tf.argmax(tf.cast(matches, tf.int32), axis=1))
    done = tf.pad(done, [[0, tf.shape(table)[0] - tf.size(done)]])
    return Claim(table, entries, kept_ids, new, done)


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
    rank = tf.argsort(tf.argsort(tf.where(spare, columns[LAST_POSITION], NEVER)))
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
