"""Makes a checkpoint read all of a buffer's variables at one moment.

TensorFlow reads variables one by one, and runs no public hook before it does. So a checkpoint
sees a stand-in for each variable, under the variable's own path. The first to be read takes the
buffer's lock, writes the staged rows and reads them all. That is graph code, so it also holds
inside a `tf.function` and for the copy that a background write makes.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.training.saving.saveable_object import SaveSpec

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._core.access import Access
from tfa_ext.replay_buffers._core.tables import Table

_VALUE = "VARIABLE_VALUE"
_Trackable: Any = tf.__internal__.tracking.Trackable


class Snapshots(_Trackable):
    """What a checkpoint sees in place of the dict of variables."""

    def __init__(self, tables: Mapping[str, Table], access: Access) -> None:
        self._tables = dict(tables)
        self._outside: dict[str, _StandIn] = {}
        self._access = access
        self._saves = threading.local()
        for name, table in self._tables.items():
            self._track_trackable(_StandIn(table, self, name), name)

    def include(self, variable: tf.Variable) -> Any:
        """A stand-in for a variable that lies outside the buffer, but changes under its lock."""
        name = f"outside_{id(variable)}"
        if name not in self._outside:
            self._tables[name] = Table(variable)
            self._outside[name] = _StandIn(self._tables[name], self, name)
        return self._outside[name]

    def begin(self) -> None:
        """Drops the moment that an earlier save, which left out such a variable, did not use up."""
        vars(self._saves).clear()

    def reader(self, name: str) -> Callable[[], tf.Tensor]:
        """Reads one variable, at the moment that it shares with the others of the same save."""
        # A save asks once for each name, so a name that is asked for again begins the next one.
        pending = vars(self._saves)
        if name not in pending:
            pending.update(dict.fromkeys(self._tables, _Moment(self._read_all)))
        moment = pending.pop(name)
        return lambda: moment.value(name)

    def _read_all(self) -> dict[str, tf.Tensor]:
        def read() -> dict[str, tf.Tensor]:
            own = [name for name in self._tables if name not in self._outside]
            values = {name: self._tables[name].read() for name in own}
            # Until the staged rows have been taken, a staged add may still change the others.
            with tf.control_dependencies(list(values.values())):
                return values | {name: self._tables[name].read() for name in self._outside}

        return self._access.run(read, key=("snapshot", *self._tables))


class _Moment:
    """Reads at the first demand. A restore asks for readers too, but never calls them."""

    def __init__(self, read_all: Callable[[], dict[str, tf.Tensor]]) -> None:
        self._read_all = read_all
        self._values: dict[str, tf.Tensor] = {}

    def value(self, name: str) -> tf.Tensor:
        self._values = self._values or self._read_all()
        return self._values[name]


class _StandIn(_Trackable):
    def __init__(self, table: Table, snapshots: Snapshots, name: str) -> None:
        self._table = table
        self._reader = lambda: snapshots.reader(name)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        table = self._table
        return {_VALUE: SaveSpec(self._reader(), "", "", table.dtype, table.variable.device)}

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> Any:
        with tf.device(self._table.variable.device):
            return self._table.restore(restored_tensors[_VALUE])

    @_graph.no_autograph
    def _copy_trackable_to_cpu(self, object_map: Any) -> None:
        value = self._reader()()
        with tf.device("cpu:0"):
            if self in object_map:
                object_map[self].assign(value, read_value=False)
            else:
                shape = self._table.shape
                object_map[self] = _graph.local_variable("copy", value, value.dtype, shape)
