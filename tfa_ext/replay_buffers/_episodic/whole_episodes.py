"""Adds and reads whole episodes, many in each call into TensorFlow."""

from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from tfa_ext.replay_buffers._core import episodes as whole
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._episodic.ledger import Ledger
from tfa_ext.replay_buffers._episodic.log import FIRST_POSITION, ID, LENGTH
from tfa_ext.replay_buffers._episodic.writer import EpisodeWriter
from tfa_ext.shapes._padding import FIRST


def add(ledger: Ledger, writer: EpisodeWriter, access: Access, episodes: Iterable[Any]) -> int:
    log, count, waiting_rows = ledger.log, 0, 0
    waiting: list[whole.Fields] = []
    most_rows = min(whole.rows_at_once(log.spec), log.most_rows)

    def write() -> None:
        lengths = np.array([len(fields[0]) for fields in waiting], np.int64)
        fields = whole.joined(waiting)
        waiting.clear()
        access.run(writer.add_finished, lengths, *fields, key="add_finished")

    # Growing by steps would hold the old rows and the new at once.
    rows = getattr(episodes, "num_rows", 0)
    if rows and isinstance(episodes, Sized) and len(episodes) <= ledger.capacity:
        access.run(writer.make_room, np.int64(rows), key="make_room")
    try:
        for fields in whole.checked(log.spec, episodes, log.most_rows, "max_frames"):
            waiting_rows += len(fields[0])
            if waiting and (waiting_rows > most_rows or len(waiting) == ledger.capacity):
                write()
                waiting_rows = len(fields[0])
            waiting.append(fields)
            count += 1
    finally:
        if waiting:
            write()
    return count


def read(ledger: Ledger, access: Access) -> Iterator[Trajectory]:
    """The whole episodes that are held when the first is asked for, in order of id."""

    def survey() -> tuple[tf.Tensor, tf.Tensor]:
        """The records, and their numbers in the queue. Open ones will get the next, or later."""
        finished, table = ledger.finished, ledger.table.read_value()
        numbers = tf.range(ledger.oldest(), finished.count)
        columns = tf.unstack(table, axis=1)
        complete = tf.boolean_mask(table, ledger.complete(columns) | ledger.has_true_end(columns))
        later = tf.fill(tf.shape(complete)[:1], finished.count.read_value())
        return tf.concat([finished.records(numbers), complete], 0), tf.concat([numbers, later], 0)

    def gather(records: tf.Tensor, oldest: tf.Tensor) -> tuple[Trajectory, tf.Tensor]:
        # Records go stale when they are evicted, or their rows move to close the log's gaps.
        is_stored = tf.reduce_min(records[:, FIRST_POSITION]) >= ledger.first_readable()
        is_stored &= oldest >= ledger.oldest()
        positions = ledger.positions(records[: tf.where(is_stored, tf.shape(records)[0], 0)])
        return ledger.log.read(positions), is_stored

    records, numbers = map(np.asarray, access.run(survey, key="survey_episodes", writes=False))
    order = np.argsort(records[:, ID])
    order = order[records[order, LENGTH] > 0]
    for group in whole.groups(records[order, LENGTH], whole.rows_at_once(ledger.log.spec)):
        own, oldest = records[order[group]], numbers[order[group]].min()
        rows, is_stored = access.run(gather, own, oldest, key="gather", writes=False)
        if not is_stored:
            raise RuntimeError(whole.OVERTAKEN)
        for episode in whole.split(rows, own[:, LENGTH]):
            if episode.step_type[0] == FIRST:
                yield episode
