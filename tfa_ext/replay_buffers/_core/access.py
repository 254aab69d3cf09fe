"""The one way into a buffer's variables: under its lock, after its staged rows."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext.replay_buffers._core import inline, storage
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._core.staging import StagedRows


class Access:
    """Runs a buffer's graph code, from a graph or from Python."""

    def __init__(
        self,
        rows: RowSpec,
        device: str,
        thread_safe: bool,
        write_staged: Callable[[Sequence[tf.Tensor]], None] | None,
    ) -> None:
        self.stages = thread_safe and write_staged is not None
        self.stage = StagedRows(rows)
        self.openings = storage.variable("openings")
        self._rows = rows
        self._device = device
        self._write_staged: Any = write_staged
        self._lock = tf.CriticalSection() if thread_safe else None
        # One trace serves every graph that touches the buffer.
        self._shared_flush = inline.in_pool(self._flush_in_graph, tf.TensorSpec([], tf.bool))
        self._calls: dict[Hashable, _Call] = {}
        self._built: dict[Hashable, Any] = {}

    def run(self, body: Callable[..., Any], *args: Any, key: Hashable, writes: bool = True) -> Any:
        """Returns `body(*args)`. From Python, `body` is traced once for each `key`.

        Arguments are arrays or tensors, whose first dimension may differ between calls. `writes`
        is whether it may change the rows, and so what the host knew when it opened the stage.
        """

        def guarded(*tensors: Any) -> Any:
            return self._guard(lambda: body(*tensors), writes)

        if not tf.executing_eagerly():
            return guarded(*args)
        call = self._calls.get(key)
        if call is None:
            call = self._calls[key] = _Call(guarded, args)
        return call(args)

    def draw(self, body: Callable[[], Any], key: Hashable) -> Any:
        """A read for which all graphs call one trace. TensorFlow never frees what XLA compiled."""
        # Without the lock one graph does all the work, and gains from having the ops inline.
        if tf.executing_eagerly() or self._lock is None or inline.is_tracing():
            return self.run(body, key=key, writes=False)
        with tf.init_scope():
            function = self.built_once(
                lambda: tf.function(lambda: self._guard(body, False), autograph=False), key
            )
        return function()

    def built_once(self, build: Callable[[], Any], key: Hashable) -> Any:
        """Keeps what `build` gives where no checkpoint looks. What a graph builds is its own."""
        if not tf.executing_eagerly():
            return build()
        if key not in self._built:
            self._built.setdefault(key, build())
        return self._built[key]

    def flush(self) -> None:
        if self.stage.steps:
            self.run(lambda: None, key="flush")

    def discard_staged(self) -> None:
        with self.stage.lock:
            self.stage.take(closes=True)
            self.openings.assign(0)

    def _guard(self, body: Callable[[], Any], writes: bool) -> Any:
        with tf.device(self._device):
            if self._lock is None:
                return body()
            results = []

            def locked() -> tf.Tensor:
                graph = tf.compat.v1.get_default_graph()
                earlier = len(graph.get_operations())
                if self.stages:
                    flush = self._flush_in_graph if inline.is_tracing() else self._shared_flush
                    inline.when(self.openings > 0, lambda: flush(tf.constant(writes)))
                results.append(body())
                # The lock is released when the result exists, so that must follow every access.
                accesses = [
                    op
                    for op in graph.get_operations()[earlier:]
                    if any(tensor.dtype == tf.resource for tensor in op.inputs)
                ]
                with tf.control_dependencies(accesses):
                    return tf.constant(True)

            self._lock.execute(locked, exclusive_resource_access=False)
            return results[0]

    def _flush_in_graph(self, closes: tf.Tensor) -> tf.Tensor:
        dtypes = [tf.int64, *(spec.dtype for spec in self._rows.specs)]
        ended, *fields = _graph.on_host(self.stage.take, [closes], dtypes)
        ended.set_shape([])
        # A count, unlike a flag, cannot miss that the host has opened the stage again meanwhile.
        self.openings.assign_sub(ended, read_value=False)
        for field, shape in zip(fields, self._rows.shapes):
            field.set_shape([None, None, *shape])

        def write() -> tf.Tensor:
            self._write_staged(fields)
            return tf.constant(True)

        return inline.when(tf.shape(fields[0])[0] > 0, write)


class _Call:
    """A traced function, called as one op. `tf.function` spends longer binding arguments."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self._pack: Callable[[Any], Any] = lambda _: None

        def flat(*inputs: tf.Tensor) -> list[tf.Tensor]:
            result = function(*inputs)
            if result is None:
                return [tf.constant(True)]
            self._pack = _graph.packer(tf.nest.map_structure(lambda _: 0, result))
            return [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(result)]

        signature = [
            tf.TensorSpec([None, *arg.shape[1:]] if len(arg.shape) else [], arg.dtype)
            for arg in map(tf.convert_to_tensor, args)
        ]
        self._function = tf.function(flat, signature, autograph=False).get_concrete_function()
        self._function.add_to_graph()
        self._captures = list(self._function.captured_inputs)
        self._dtypes = [output.dtype.as_datatype_enum for output in self._function.outputs]

    def __call__(self, args: Sequence[Any]) -> Any:
        outputs = tf.raw_ops.StatefulPartitionedCall(
            args=[*map(tf.convert_to_tensor, args), *self._captures],
            Tout=self._dtypes,
            f=self._function.name,
        )
        return self._pack(iter(outputs))
