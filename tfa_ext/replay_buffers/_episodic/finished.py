"""The records of episodes that get no more rows, in the order in which they ended."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _xla
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._core.tables import Table
from tfa_ext.replay_buffers._episodic.log import FIRST_POSITION, LENGTH, RECORD_SIZE

NEVER = np.int64(2**62)
"""A position after all others."""

EPISODES, ROWS, TRANSITIONS, STORED_ROWS = range(4)
"""What an episode can be weighed by. The first three count only episodes that may be sampled."""


class FinishedEpisodes:
    """A queue of records, numbered from 0, with running sums for weighted draws."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        storage.check_fits(capacity, 8 * (RECORD_SIZE + 5), "capacity")
        # The extra place takes the writes that are masked out.
        blank = np.zeros(capacity + 1, np.int64)
        self.count = storage.variable("count")
        self.oldest = storage.variable("oldest")
        self._records = storage.variable("records", np.zeros((capacity + 1, RECORD_SIZE), np.int64))
        self._sums = storage.variable("sums", np.zeros(4, np.int64))
        self._sums_before = [storage.variable("sums_before", blank) for _ in range(4)]
        # No row of this record, or of a later one, lies before its floor. Floors never fall
        # along the queue, so the oldest one tells which part of the log is free.
        self._floors = storage.variable("floors", blank)

        def table(variable: tf.Variable) -> Table:
            return Table(variable, self.count.read_value, length=capacity, blank=True)

        self.variables = {
            "finished_count": self.count,
            "finished_oldest": self.oldest,
            "finished_records": table(self._records),
            "finished_sums": self._sums,
            "finished_floors": table(self._floors),
            **{f"finished_sums_before_{by}": table(v) for by, v in enumerate(self._sums_before)},
        }

    def push(
        self, records: tf.Tensor, weights: tf.Tensor, mask: tf.Tensor, running_floor: tf.Tensor
    ) -> None:
        """Appends `records[mask]`. `running_floor` is where the episodes still at work begin."""
        count = self.count.read_value()
        firsts = tf.where(mask, records[:, FIRST_POSITION], NEVER)
        floor = tf.minimum(running_floor, storage.lowest(firsts))
        # Only an episode whose writer paused can begin before the floors written meanwhile.
        _xla.once(floor < self.floor(count - 1), lambda: self._lower_floors(floor), False)
        self._append(records, weights, mask, floor)

    def push_in_order(self, records: tf.Tensor, weights: tf.Tensor) -> None:
        """Appends records whose rows lie after all others, one episode after the other."""
        firsts = records[:, FIRST_POSITION]
        self._append(records, weights, tf.ones_like(firsts, tf.bool), firsts)

    def _append(
        self, records: tf.Tensor, weights: tf.Tensor, mask: tf.Tensor, floor: tf.Tensor
    ) -> None:
        count, added = self.count.read_value(), tf.cast(mask, tf.int64)
        places = (count + tf.cumsum(added, exclusive=True)) % self._capacity
        places = tf.where(mask, places, self._capacity)
        storage.scatter(self._records, places, records)
        storage.scatter(self._floors, places, floor)
        self._add_to_sums(places, weights * added)
        self.count.assign(count + tf.reduce_sum(added), read_value=False)

    def keep_newest(self, room: tf.Tensor) -> None:
        self.oldest.assign(tf.maximum(self.oldest, self.count - room), read_value=False)

    def held(self) -> tf.Tensor:
        """The numbers of the records that capacity has not evicted."""
        return tf.range(self.oldest, self.count)

    def empty(self, numbers: tf.Tensor, weigh: Callable[[tf.Tensor], tf.Tensor]) -> None:
        """Sets the length of the given records to 0. This sums the whole queue anew."""
        keep = (np.arange(RECORD_SIZE, dtype=np.int64) != LENGTH).astype(np.int64)
        storage.scatter(self._records, numbers % self._capacity, self.records(numbers) * keep)
        held = self.held()
        self._add_to_sums(held % self._capacity, weigh(self.records(held)))

    def rewrite(self, numbers: tf.Tensor, records: tf.Tensor, floors: tf.Tensor) -> None:
        """Replaces records whose rows have moved in the log."""
        storage.scatter(self._records, numbers % self._capacity, records)
        storage.scatter(self._floors, numbers % self._capacity, floors)

    def floor(self, number: tf.Tensor) -> tf.Tensor:
        return storage.gather(self._floors, number % self._capacity)

    def tail(self) -> tf.Tensor:
        """The first position that a held record needs."""
        oldest = self.oldest.read_value()
        return tf.where(oldest < self.count, self.floor(oldest), NEVER)

    def first_intact(self, tail: tf.Tensor) -> tf.Tensor:
        """The number of the oldest held record that needs no position before `tail`."""
        return self._search(self._floors, self.oldest - 1, tf.reshape(tail - 1, [1]))[0] + 1

    def records(self, numbers: tf.Tensor) -> tf.Tensor:
        return storage.gather(self._records, numbers % self._capacity)

    def weight_range(self, oldest: tf.Tensor, by: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The running sum before record `oldest`, and the weight of the records from there on."""
        end = storage.gather(self._sums, by)
        before = storage.gather(self._sums_before[by], oldest % self._capacity)
        start = tf.where(oldest < self.count, before, end)
        return start, end - start

    def find(self, oldest: tf.Tensor, sums: tf.Tensor, by: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The records that cover the given points of the running sum, and how far in each lies."""
        places = self._search(self._sums_before[by], oldest, sums) % self._capacity
        before = storage.gather(self._sums_before[by], places)
        return storage.gather(self._records, places), sums - before

    def _lower_floors(self, floor: tf.Tensor) -> tf.Tensor:
        self._floors.assign(tf.minimum(self._floors, floor), read_value=False)
        return tf.constant(False)

    def _add_to_sums(self, places: tf.Tensor, weights: tf.Tensor) -> None:
        before = tf.expand_dims(self._sums, 1) + tf.cumsum(weights, axis=1, exclusive=True)
        for variable, values in zip(self._sums_before, tf.unstack(before)):
            storage.scatter(variable, places, values)
        self._sums.assign_add(tf.reduce_sum(weights, axis=1), read_value=False)

    def _search(self, rising: tf.Variable, start: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """For each target, the last record after `start` whose value is no higher, or `start`.

        `tf.searchsorted` would copy the variable. A wide search takes few ops, and a narrow one
        reads few values, which counts where there are many targets.
        """
        width = 4 if (targets.shape[0] or 0) > 256 else 32
        levels = max(math.ceil(math.log(self._capacity + 1, width)), 1)
        fanout = math.ceil((self._capacity + 1) ** (1 / levels) + 1e-9)
        count, targets = self.count.read_value(), tf.expand_dims(targets, 1)
        found = tf.reshape(start, [1, 1])
        for level in reversed(range(levels)):
            step = fanout**level
            numbers = found + step * np.arange(1, fanout, dtype=np.int64)
            values = storage.gather(rising, numbers % self._capacity)
            passed = tf.cast((numbers < count) & (values <= targets), tf.int64)
            found += step * tf.reduce_sum(passed, axis=1, keepdims=True)
        return tf.squeeze(found, 1)
