"""What a buffer shows to a checkpoint."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.replay_buffers import replay_buffer

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._core.header import Header
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._core.snapshot import Snapshots
from tfa_ext.replay_buffers._core.tables import Table, Tables


class Checkpointed(replay_buffer.ReplayBuffer):
    """A buffer that is saved as a header and named tables, all read at one moment."""

    _rows: RowSpec
    _access: Access
    _random: _graph.RandomStream
    _streams_rows = False

    def _checkpoint(self, entries: Mapping[str, tf.Variable | Table], **layout: Any) -> None:
        """Names what a checkpoint holds. These names, not our attributes, are the format."""
        layout["fields"] = {
            name: [spec.dtype.name, spec.shape.as_list()]
            for name, spec in zip(self._rows.names, self._rows.specs)
        }
        self._header = Header(layout, self._before_restore)
        self._tables = Tables()
        self._saved: dict[str, tf.Variable] = {}
        self._keep({**entries, "random_state": self._random.state})

    def _keep(self, entries: Mapping[str, tf.Variable | Table]) -> None:
        for name, entry in entries.items():
            self._tables[name] = entry
            self._saved[name] = self._tables[name].variable

    @contextlib.contextmanager
    def _rows_apart(self) -> Iterator[dict[str, Table]]:
        """Has checkpoints leave out the large tables, which the caller streams in their place."""
        self._access.flush()
        self._streams_rows = True
        try:
            yield {name: table for name, table in self._tables.items() if table.streams}
        finally:
            self._streams_rows = False

    def _before_restore(self) -> None:
        self._access.discard_staged()

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> Any:
        children = super()._trackable_children(save_type, **kwargs)
        with tf.init_scope():
            if save_type != "checkpoint":
                # A SavedModel must find the variables themselves.
                self._access.flush()
                return children
        snapshots = self._snapshots()
        snapshots.begin()
        return {**children, "_saved": snapshots}

    def _snapshots(self) -> Snapshots:
        apart = self._streams_rows
        tables = {name: each for name, each in self._tables.items() if not (apart and each.streams)}
        with tf.init_scope():
            return self._access.built_once(
                lambda: Snapshots(tables, self._access), key=("snapshots", apart)
            )
