"""Writes a batch of environments' rows to a Reverb table."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import gin
import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import stock_gin, storage
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._reverb.connection import Connection
from tfa_ext.replay_buffers._reverb.cutting import Cutter, Fields, Filler, Padder

_MOST_UNCONFIRMED = 32


@gin.configurable(module=stock_gin.MODULE)
class ReverbObserver:
    """An observer for any driver, batched or not, that writes windows or episodes to Reverb.

    An item is a `[T, ...]` trajectory, which the stock `ReverbReplayBuffer` can read too. A call
    waits while the table's rate limiter holds inserts back, and raises `ConnectionError` if the
    server is down. Use each observer from one thread.

    Args:
      data_spec: A `Trajectory` of specs. With a `StateRecordingPolicy`'s, states are stored.
      table_name: The table, as from `ReverbReplayBuffer.make_table`.
      sequence_length: The rows in a window. `None` writes whole episodes.
      server_address: `host:port`.
      stride: Windows start at multiples of this, counted from an episode's first row.
      episode_ends: `'pad'` stops a window at its episode's end. `'pack'` fills it up with the
        newest whole episodes of any environment, so that it need not wait for later ones.
      priority: That of new items, or a function that gives it.

    Raises:
      ValueError: If a size is out of its range, or the server has no such table for this spec.
      ConnectionError: If the server does not answer.
    """

    def __init__(
        self,
        data_spec: Nest,
        table_name: str,
        sequence_length: int | None,
        server_address: str,
        *,
        stride: int = 1,
        episode_ends: Literal["pad", "pack"] = "pad",
        priority: float | Callable[[], float] = 1.0,
    ) -> None:
        self._rows = RowSpec(data_spec)
        self._length = storage.optional_positive_int("sequence_length", sequence_length)
        self._stride = storage.positive_int("stride", stride)
        if not self._rows.is_trajectory or self._length == 1:
            raise ValueError("Pass a Trajectory spec, and a sequence_length of at least 2 or None.")
        if episode_ends not in (("pad", "pack") if self._length else ("pad",)):
            raise ValueError(
                f"episode_ends is {episode_ends!r}. Use 'pad', or 'pack' with a sequence_length."
            )
        storage.check_fits(self._length or 1, self._rows.row_bytes, "sequence_length")
        self._priority = priority if callable(priority) else lambda: priority
        self._connection = Connection(server_address, table_name)
        _check_signature(self._connection, self._rows, self._length)
        self._padder = Padder(self._rows)
        self._cutters: list[Cutter] = []
        self._filler = None
        if self._length and episode_ends == "pack":
            self._filler = Filler(self._padder.step_type, self._length)
        self._writer: Any = None
        self._unconfirmed = 0

    @_graph.no_autograph
    def __call__(self, items: Nest) -> tf.Tensor | None:
        """Takes one row from each environment.

        Args:
          items: `[B, ...]` tensors or arrays, with the same B in every call, or one unbatched row.

        Returns:
          `None`, or inside a graph a tensor for the driver to group.

        Raises:
          ValueError: If a field does not fit its spec, or B has changed.
          ConnectionError: If the server does not answer.
        """
        if tf.executing_eagerly():
            self._add(*self._rows.arrays(items))
            return None
        return _graph.on_host(self._add, self._rows.tensors(items), tf.bool)

    def flush(self) -> None:
        """Waits until the server has every window or episode that is complete.

        Raises:
          ConnectionError: If the server does not answer.
        """
        if self._unconfirmed:
            self._connection.call(self._writer.flush)
            self._unconfirmed = 0

    def reset(self) -> None:
        """Flushes, and forgets the rows of unfinished windows and episodes.

        Raises:
          ConnectionError: If the server does not answer.
        """
        self.flush()
        self._cutters = []

    def _add(self, *fields: np.ndarray) -> bool:
        size = len(fields[0])
        if not self._cutters:
            self._cutters = [Cutter(self._padder, self._length, self._stride) for _ in range(size)]
        if size != len(self._cutters):
            raise ValueError(
                f"This batch has the size {size}, but earlier ones had {len(self._cutters)}. Add "
                "one row from each environment, or use one observer for each batch."
            )
        # The caller may reuse its arrays.
        for cutter, row in zip(self._cutters, zip(*map(np.array, fields))):
            for sequence in cutter.add(row):
                self._take(sequence)
        if self._unconfirmed >= _MOST_UNCONFIRMED:
            self.flush()
        return True

    def _take(self, sequence: Fields) -> None:
        sequence = self._filler.filled(sequence) if self._filler else sequence
        self._write(self._padder.padded(sequence, self._length or 0))

    def _write(self, sequence: Fields) -> None:
        # A writer keeps the shapes that it first saw, so each episode needs its own.
        if self._writer is None or self._length is None:
            self.flush()
            self._writer = self._connection.client.trajectory_writer(1, validate_items=False)
        # One step that holds the whole sequence costs as much as one row would.
        self._writer.append(sequence)
        item = [column[-1] for column in self._writer.history]
        self._writer.create_item(self._connection.table, float(self._priority()), item)
        self._unconfirmed += 1


def _check_signature(connection: Connection, rows: RowSpec, length: int | None) -> None:
    signature = connection.info().signature
    stored: Sequence[tf.TensorSpec] = tf.nest.flatten(signature)
    wanted = [tf.TensorSpec([length, *spec.shape], spec.dtype) for spec in rows.specs]
    if signature is not None and (
        len(stored) != len(wanted) or not all(map(tf.TensorSpec.is_compatible_with, wanted, stored))
    ):
        raise ValueError(
            f"The table {connection.table!r} holds {_described(stored)}, but this data_spec gives "
            f"{_described(wanted)}. Build both from the same agent and settings."
        )


def _described(specs: Sequence[tf.TensorSpec]) -> str:
    return ", ".join(f"{spec.dtype.name}{spec.shape}" for spec in specs)
