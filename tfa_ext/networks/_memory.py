"""The trunk that all our networks share: an encoder, then recurrent layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.networks import network
from tf_agents.specs import tensor_spec
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._checkpoints import RestoredWhole
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _cells, _changes, _record
from tfa_ext.networks._cells._base import as_rows, for_each_row, normalised
from tfa_ext.networks._cells._classic import ClassicCell, State
from tfa_ext.networks._encoder import Encoder
from tfa_ext.networks._encoding import Encoding, checked_rows
from tfa_ext.networks._fields import FieldEncoder
from tfa_ext.networks._parts import LayerSource
from tfa_ext.shapes import _batching, _padding

# Without a shortcut, the exact cells read the dense layers' output in place of more than these.
_MOST_PLAIN_FEATURES = 128


class _EncodersHead(tf.keras.layers.Layer):
    """Calls a head from `Encoder.action_head` on features that end in the encoder's output."""

    def __init__(
        self, head: Any, num_actions: int, dueling: bool, encoding_width: Callable[[], int]
    ) -> None:
        super().__init__()
        self.head = head
        self._state_value = tf.keras.layers.Dense(1) if dueling else None
        self._num_actions = num_actions
        self._encoding_width = encoding_width

    def call(self, features: tf.Tensor) -> tf.Tensor:
        start = features.shape[1] - self._encoding_width()
        inputs = (features[:, start:], features[:, :start]) if start else (features, None)
        values = checked_rows(self.head(*inputs), features, self._num_actions, "An action head")
        if self._state_value is None:
            return values
        return tf.concat([self._state_value(features), values], axis=1)


class _Link(tf.keras.layers.Layer):
    """Joins two cells: a norm and a dense layer before the upper one, and a residual round it."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mix = tf.keras.layers.Dense(size, "relu")

    def call(self, below: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        return for_each_row(self.mix, tf.concat([normalised(below), inputs], axis=2))

    def add(self, below: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        """The sum. The narrower of the two is padded with zeros."""
        width = max(below.shape[2], outputs.shape[2])
        return tf.add_n(
            [
                tf.pad(part, [[0, 0], [0, 0], [0, width - part.shape[2]]])
                for part in (below, outputs)
            ]
        )


class Memory(tf.keras.layers.Layer):
    """Gives each row the top layer's output, joined with the row's own encoding.

    Attributes:
      width: The floats in a row of the output, once it has been called.
    """

    def __init__(
        self,
        spec: Nest,
        *,
        input_fc_layer_params: Sequence[int] | None,
        rnn_size: int | Sequence[int] | None,
        cell: LayerSource,
        encoder: LayerSource | None,
        recorded_actions: Nest = None,
        changes: bool = False,
        shortcut: bool = False,
        shortcut_width: int = 0,
        gains: tuple[float, float] = (1.0, 1.0),
        reach: int | None = None,
    ) -> None:
        """`recorded_actions` is the spec of the actions that are to have a record, if they can."""
        super().__init__(autocast=False)
        _cells.check_name(cell)
        rnn_size = _defaults.Memory.rnn_sizes(cell) if rnn_size is None else rnn_size
        sizes = [rnn_size] if isinstance(rnn_size, int) else list(rnn_size)
        if any(size < 1 for size in sizes):
            raise ValueError(f"rnn_size must hold positive sizes, or be () for none: {rnn_size}.")
        spec = _graph.plain(tensor_spec.from_spec(spec))
        rank = tf.nest.flatten(spec)[0].shape.rank

        def outer_shape(observation: Nest) -> list[Any]:
            leaf = tf.convert_to_tensor(_batching.leaves_for(observation, spec, exact=False)[0])
            return [_graph.dimension(leaf, axis) for axis in range(leaf.shape.rank - rank)]

        self.outer_shape = outer_shape
        self._encoder = Encoding(spec, encoder, input_fc_layer_params)
        self._shortcut = self._shows_encoding = shortcut and bool(sizes)
        self._shortcut_width = shortcut_width * self._shortcut
        self._gain, self._exact_gain = gains
        self._projects = bool(input_fc_layer_params)
        self._cells = [_cells.make(cell, size, reach) for size in sizes]
        # LSTMs and GRUs stack with nothing between them, as their checkpoints expect.
        are_classic = all(isinstance(cell, ClassicCell) for cell in self._cells)
        self._links = [] if are_classic else [_Link(cell.size) for cell in self._cells[1:]]
        actions = _record.previous_actions(spec, recorded_actions) if sizes else ()
        self.record = _record.ActionRecord(spec, actions) if actions else None
        # A user's encoder may hide a field on purpose, so nothing goes around it.
        has_floats = isinstance(self._encoder.encoder, FieldEncoder) and _changes.float_fields(spec)
        self._changes = _changes.Changes(spec) if changes and sizes and has_floats else None

    def encoders_head(
        self,
        action_spec: types.NestedTensorSpec,
        sizes: Sequence[int] | None,
        dueling: bool = False,
    ) -> list[Any]:
        """The encoder's own head for discrete actions, if it has one, as layers over `call`."""
        encoder = self._encoder.encoder
        if not (isinstance(encoder, Encoder) and action_spec is not None):
            return []
        spec, *others = tf.nest.flatten(action_spec)
        if others or not tf.as_dtype(spec.dtype).is_integer:
            return []
        count = _actions.count(spec)
        head = encoder.action_head(count, tuple(sizes or ()))
        if head is None:
            return []
        self._shows_encoding, self._shortcut_width, self.record = True, 0, None
        return [_EncodersHead(head, count, dueling, lambda: self._encoding_width)]

    def state_spec(self) -> tuple[tf.TensorSpec, ...]:
        parts = *self._cells, self.record, self._changes
        specs = tf.nest.flatten([part.state_spec for part in parts if part])
        return tuple(tf.TensorSpec(s.shape, s.dtype, f"state_{i}") for i, s in enumerate(specs))

    def recurrent_variables(self) -> list[tf.Variable]:
        layers: list[Any] = [*self._cells, *self._links]
        return [variable for layer in layers for variable in layer.trainable_variables]

    def feature_readers(self) -> list[Any]:
        """The layers that take the encoder's features as they are, and may lose some of them."""
        cells = [cell for cell in self._cells[:1] if isinstance(cell, _cells.Combined)]
        parts = [part for cell in cells for part in cell.feature_readers()]
        return [*self._encoder._dense[:1], *parts, *([self.record] if self.record else [])]

    def call(
        self, observation: Nest, step_type: types.NestedTensor | None, state: State
    ) -> tuple[tf.Tensor, State]:
        """Maps `[B]` or `[B, T]` rows to `[rows, features]`, and gives the state after them."""
        outer = self.outer_shape(observation)
        if len(outer) not in (1, 2):
            raise ValueError(
                f"The observation has {len(outer)} outer dimensions, but must be [B] or [B, T]."
            )
        encoding = self._encoder.encode(observation)
        self._encoding_width = encoding.shape[1]
        if not self._cells:
            return self._joined(self._shown(encoding, encoding)), ()
        batch_size, length = outer if len(outer) == 2 else (outer[0], 1)
        if step_type is None or isinstance(step_type, tuple):
            first = tf.zeros([batch_size, length], tf.bool)
        else:
            first = tf.reshape(tf.equal(step_type, _padding.FIRST), [batch_size, length])
        parts = tf.nest.flatten(() if state is None else state) or [
            tf.zeros([batch_size, *spec.shape], spec.dtype) for spec in self.state_spec()
        ]
        latest = []
        if self._changes:
            changes, floats = self._changes(observation, first, parts.pop())
            encoding, latest = tf.concat([changes, encoding], 1), [floats]
        direct = self._direct(encoding)
        shown = self._shown(encoding, direct)
        # Counts and keys are linear in the task's own features, and learned far sooner from them.
        plain = self._encoder.of_task(direct)
        is_too_wide = plain.shape[1] > _MOST_PLAIN_FEATURES and not self._shortcut
        plain = shown[0] if is_too_wide or not plain.shape[1] else plain
        inputs, fields = (
            _swap_outer(tf.reshape(rows, [batch_size, length, rows.shape[1]]))
            for rows in (shown[0], plain)
        )
        outputs, state = self._remember(inputs, fields, _swap_outer(first), parts)
        if self.record:
            rows, sums = self.record(observation, plain, first, parts[-1])
            shown, state = [*shown, rows], (*state, sums)
        return self._joined([as_rows(_swap_outer(outputs)), *shown]), (*state, *latest)

    def _shown(self, encoding: tf.Tensor, direct: tf.Tensor) -> list[tf.Tensor]:
        """The dense layers' output, and then what they read if the head is to see that too."""
        encoded = self._encoder.project(encoding)
        return [encoded, direct] if self._shows_encoding and self._projects else [encoded]

    def _direct(self, encoding: tf.Tensor) -> tf.Tensor:
        """Adam moves every weight alike, so a step would move a sum of many inputs too far."""
        gain = self._shortcut_width / encoding.shape[1]
        return gain * encoding if 0 < gain < 1 else encoding

    def _joined(self, parts: list[tf.Tensor]) -> tf.Tensor:
        self.width = sum(part.shape[1] for part in parts)
        return tf.concat(parts, axis=1)

    def _remember(
        self, inputs: tf.Tensor, fields: tf.Tensor, first: tf.Tensor, parts: Any
    ) -> tuple[tf.Tensor, State]:
        values = inputs
        after: list[tf.Tensor] = []
        for depth, cell in enumerate(self._cells):
            own = parts[len(after) : len(after) + len(tf.nest.flatten(cell.state_spec))]
            before = tf.nest.pack_sequence_as(cell.state_spec, own)
            if depth and self._links:
                link = self._links[depth - 1]
                outputs, state = cell(link(values, inputs), first, before)
                values = link.add(values, outputs)
            elif isinstance(cell, _cells.Combined):
                values, state = cell(values, first, before, fields, (self._gain, self._exact_gain))
            else:
                values, state = cell(values, first, before)
            after += tf.nest.flatten(state)
        if self._gain != 1 and not isinstance(self._cells[0], _cells.Combined):
            values *= self._gain
        return values, tuple(after)


def _swap_outer(values: tf.Tensor) -> tf.Tensor:
    return tf.transpose(values, [1, 0, *range(2, values.shape.rank)])


def chosen_encoder(
    encoder: LayerSource | None, conv_layer_params: Sequence[tuple[int, ...]] | None
) -> Any:
    """The encoder of a recurrent network, from its two arguments."""
    if encoder is not None and conv_layer_params is not None:
        raise ValueError("conv_layer_params sizes the default encoder: give it or encoder.")
    return encoder or functools.partial(
        FieldEncoder,
        scale_symbols=True,
        embed=conv_layer_params is None,
        conv_layer_params=conv_layer_params,
    )


class MemoryNetwork(RestoredWhole, network.Network):
    """A network around a `Memory`."""

    _GATE = "_head"
    _memory: Memory
    _head: list[Any]

    @property
    def memory_variables(self) -> list[tf.Variable]:
        """The trainable variables of the recurrent layers, without the encoder's or the head's.

        An agent can give them a learning rate of their own. They exist after `create_variables()`.
        """
        return self._memory.recurrent_variables()

    def features(
        self,
        observation: Nest,
        step_type: types.NestedTensor | None = None,
        network_state: types.NestedTensor = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        """Runs the encoder and the memory alone, for a head of your own.

        Args:
          observation: A nest like the spec, each leaf `[B, ...]` or `[B, T, ...]`.
          step_type: `[B]` or `[B, T]`. FIRST resets the state before its row. `None` never resets.
          network_state: The state before the first row, each part `[B, ...]`, or `()` for zeros.
          training: Whether layers such as dropout act as they do in training.

        Returns:
          What the network's own head reads, `[B, F]` or `[B, T, F]`: the memory's output, then the
          row's own encoding. Also the state after the last row.

        Raises:
          ValueError: If there are not one or two outer dimensions, or a user's encoder or cell
            gives a wrong shape.
        """
        rows, state = self._memory(observation, step_type, network_state, training=training)
        return tf.reshape(rows, [*self._memory.outer_shape(observation), rows.shape[1]]), state

    def _feature_count(self) -> int:
        """The floats in a row of `features`, once the variables exist."""
        return self._memory.width

    def _head_variables(self) -> list[tf.Variable]:
        return [variable for layer in self._head for variable in layer.trainable_variables]

    def _splits(self) -> bool:
        """Whether `call` is `features` and then the head. A subclass's own may be anything."""
        return str(type(self).call.__module__).startswith("tfa_ext.")

    def _before_comparing(self) -> None:
        self.create_variables()
