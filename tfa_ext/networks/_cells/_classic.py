"""The LSTM and the GRU. Their size is their units, so an LSTM has twice as many floats of state."""

import abc
import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.networks._cells import _lstm_loop
from tfa_ext.networks._cells._base import MemoryCell, for_each_row

State = tuple[tf.Tensor, ...]

_SHUT = -1e4
_MAY_FUSE = contextvars.ContextVar("may_fuse", default=True)


@contextlib.contextmanager
def twice_differentiable() -> Iterator[None]:
    """Gives the networks that are called inside it a second derivative, which TRPO needs.

    It keeps LSTMs off their fused op, whose gradient has no gradient. Other cells do not need it.

    Returns:
      A context manager.
    """
    token = _MAY_FUSE.set(False)
    try:
        yield
    finally:
        _MAY_FUSE.reset(token)


class ClassicCell(MemoryCell):
    """The input's share of the gates is one product for all steps, outside the loop."""

    gates: int
    state_parts: int

    @property
    def state_spec(self) -> Nest:
        return (tf.TensorSpec([self.size]),) * self.state_parts

    def build(self, shape: tf.TensorShape) -> None:
        width = self.gates * self.size
        self.kernel = self.add_weight("kernel", [shape[-1], width], initializer="glorot_uniform")
        self.recurrent_kernel = self.add_weight(
            "recurrent_kernel", [self.size, width], initializer="orthogonal"
        )
        self.bias = self.add_weight("bias", [width], initializer=self._initial_bias())

    def step(self, inputs: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        state = self._step(tf.matmul(inputs, self.kernel) + self.bias, state, self.recurrent_kernel)
        return state[0], state

    def sequence(
        self, inputs: tf.Tensor, first: tf.Tensor, state: State
    ) -> tuple[tf.Tensor, State]:
        return self._unroll(inputs, tf.cast(~first, tf.float32)[..., None], state)

    def _unroll(self, inputs: tf.Tensor, keep: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        recurrent_kernel = tf.convert_to_tensor(self.recurrent_kernel)
        states = tf.scan(
            lambda before, row: self._step(
                row[0], tuple(part * row[1] for part in before), recurrent_kernel
            ),
            (tf.tensordot(inputs, self.kernel, 1) + self.bias, keep),
            tuple(tf.ensure_shape(part, [inputs.shape[1], self.size]) for part in state),
        )
        return states[0], tuple(part[-1] for part in states)

    def _initial_bias(self) -> Any:
        return "zeros"

    @abc.abstractmethod
    def _step(self, drive: tf.Tensor, state: State, recurrent_kernel: tf.Tensor) -> State:
        """The next state, whose first part is the output."""


class Gru(ClassicCell):
    gates, state_parts = 3, 1

    def _step(self, drive: tf.Tensor, state: State, recurrent_kernel: tf.Tensor) -> State:
        (hidden,) = state
        update, reset, candidate = tf.split(drive, 3, axis=1)
        echoes = tf.split(tf.matmul(hidden, recurrent_kernel), 3, axis=1)
        candidate = tf.tanh(candidate + tf.sigmoid(reset + echoes[1]) * echoes[2])
        return (candidate + tf.sigmoid(update + echoes[0]) * (hidden - candidate),)


class Lstm(ClassicCell):
    gates, state_parts = 4, 2

    def _initial_bias(self) -> Any:
        # The forget gate starts open.
        return tf.constant_initializer(np.repeat([0.0, 0.0, 1.0, 0.0], self.size))

    def _step(self, drive: tf.Tensor, state: State, recurrent_kernel: tf.Tensor) -> State:
        hidden, cell = state
        enter, candidate, forget, leave = tf.split(
            drive + tf.matmul(hidden, recurrent_kernel), 4, axis=1
        )
        cell = tf.sigmoid(forget) * cell + tf.sigmoid(enter) * tf.tanh(candidate)
        return tf.sigmoid(leave) * tf.tanh(cell), cell

    def _unroll(self, inputs: tf.Tensor, keep: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        if not _MAY_FUSE.get():
            return super()._unroll(inputs, keep, state)
        if _xla.is_compiling():
            drive = for_each_row(lambda rows: tf.matmul(rows, self.kernel), inputs)
            weights = map(tf.convert_to_tensor, (self.recurrent_kernel, self.bias))
            outputs, cell = _lstm_loop.unroll(drive, keep, *weights, *state)
            return outputs, (outputs[-1], cell)
        # TensorFlow's kernel runs a whole sequence as one op, but cannot reset inside it. So a
        # blank step goes before each later FIRST, with one more input that shuts every gate.
        length, batch_size = _graph.dimension(inputs, 0), _graph.dimension(inputs, 1)
        resets = tf.pad(tf.cast(keep[1:, :, 0] < 1, tf.int32), [[1, 0], [0, 0]])
        steps = tf.range(length)[:, None] + tf.cumsum(resets)
        longer = tf.reduce_max(steps) + 1
        places = steps * batch_size + tf.range(batch_size)
        spread = tf.math.unsorted_segment_sum(
            tf.pad(inputs, [[0, 0], [0, 0], [0, 1]], constant_values=1), places, longer * batch_size
        )
        # Real steps have 1 in the extra input and blank ones 0. This swaps the two.
        last = np.eye(inputs.shape[-1] + 1, dtype=np.float32)[-1]
        spread = tf.reshape(spread * (1 - 2 * last) + last, [longer, batch_size, len(last)])
        shut = np.full([1, self.gates * self.size], _SHUT, np.float32)
        no_peephole = tf.zeros([self.size])
        # Not BlockLSTMV2: its registered gradient assumes this op's order of gates, and is wrong.
        result = tf.raw_ops.BlockLSTM(
            forget_bias=0.0,
            cell_clip=-1.0,
            seq_len_max=tf.cast(longer, tf.int64),
            x=spread,
            h_prev=state[0] * keep[0],
            cs_prev=state[1] * keep[0],
            w=tf.concat([self.kernel, shut, self.recurrent_kernel], 0),
            b=self.bias,
            wci=no_peephole,
            wcf=no_peephole,
            wco=no_peephole,
        )
        outputs = tf.gather(tf.reshape(result.h, [-1, self.size]), places)
        return outputs, (
            outputs[-1],
            tf.gather(tf.reshape(result.cs, [-1, self.size]), places[-1]),
        )
