"""The one way into a buffer's variables: under its lock, after its staged rows."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from tfa_ext import _graph
from tfa_ext.replay_buffers._core import storage
from tfa_ext.replay_buffers._core.rows import RowSpec
from tfa_ext.replay_buffers._core.staging import Stage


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
        self.stage = Stage(rows)
        self.staged = storage.variable("staged", False, tf.bool)
        self._rows = rows
        self._device = device
        self._write_staged: Any = write_staged
        self._lock = tf.CriticalSection() if thread_safe else None
        # One trace serves every graph that touches the buffer.
        self._flush_op = _graph.out_of_line(self._flush_in_graph)
        self._calls: dict[Hashable, _Call] = {}
        self._built: dict[Hashable, Any] = {}

    def run(self, body: Callable[..., Any], *args: Any, key: Hashable) -> Any:
        """Returns `body(*args)`. From Python, `body` is traced once for each `key`.

        Arguments are arrays or tensors, whose first dimension may differ between calls.
        """
        if not tf.executing_eagerly():
            return self._guard(lambda: body(*args))
        call = self._calls.get(key)
        if call is None:
            call = self._calls[key] = _Call(lambda *xs: self._guard(lambda: body(*xs)), args)
        return call(args)

    def run_shared(self, body: Callable[[], Any], key: Hashable) -> Any:
        """As `run`, but all graphs call one trace. TensorFlow never frees what XLA compiled."""
        # Without the lock one graph does all the work, and gains from having the ops inline.
        if tf.executing_eagerly() or self._lock is None:
            return self.run(body, key=key)
        with tf.init_scope():
            function = self.built_once(
                lambda: tf.function(lambda: self._guard(body), autograph=False), key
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
            self.stage.take()
            self.staged.assign(False)

    def _guard(self, body: Callable[[], Any]) -> Any:
        with tf.device(self._device):
            if self._lock is None:
                return body()
            results = []

            def locked() -> tf.Tensor:
                graph = tf.compat.v1.get_default_graph()
                earlier = len(graph.get_operations())
                if self.stages:
                    tf.cond(self.staged, self._flush_op, lambda: tf.constant(False))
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

    def _flush_in_graph(self) -> tf.Tensor:
        # Lowering the flag first means that a row staged meanwhile is taken or flagged anew.
        with tf.control_dependencies([self.staged.assign(False, read_value=False)]):
            dtypes = [spec.dtype for spec in self._rows.specs]
            fields = tf.nest.flatten(_graph.on_host(self.stage.take, [], dtypes))
        for field, shape in zip(fields, self._rows.shapes):
            field.set_shape([None, None, *shape])
        tf.cond(tf.shape(fields[0])[0] > 0, lambda: self._write_staged(fields), lambda: None)
        return tf.constant(True)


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
