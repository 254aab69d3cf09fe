"""The base of every memory."""

from typing import Any

import gin
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest


@gin.configurable(module="tfa_ext.networks")
class MemoryCell(tf.keras.layers.Layer):
    """A memory: a state, one step, and a sequence with resets. Give a subclass as `cell=`.

    A subclass needs only `step`, and its layers. Every episode starts from a state of zeros,
    and this class does the resetting. Sequences are time-major, `[T, B, ...]`.

    Args:
      size: One entry of the network's `rnn_size`: by default, the floats of state.
      name: The layer's name.

    Attributes:
      marks_first: If a subclass sets this to `True`, its inputs get one more feature, which is
        1 on an episode's first step and 0 elsewhere.

    Raises:
      ValueError: If `size` is not positive.
    """

    marks_first = False

    def __init__(self, size: int, name: str | None = None) -> None:
        super().__init__(name=name, autocast=False)
        if size < 1:
            raise ValueError(f"A cell's size must be positive, not {size}.")
        self.size = size

    @property
    def state_spec(self) -> Nest:
        """The nest of `TensorSpec`s of one row's state. By default it is one of `[size]` floats."""
        return tf.TensorSpec([self.size])

    def step(self, inputs: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Advances by one step.

        Args:
          inputs: Floats `[B, features]`.
          state: A nest like `state_spec`, each leaf `[B, ...]`, and zero where an episode starts.

        Returns:
          The outputs `[B, outputs]`, of any fixed width, and the next state.

        Raises:
          NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step(inputs, state).")

    def sequence(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Loops over `step`. Override it if there is a faster way to the same result.

        Args:
          inputs: Floats `[T, B, features]`.
          first: Booleans `[T, B]`, true where the state becomes zero before the step.
          state: The state before the first step, each leaf `[B, ...]`.

        Returns:
          The outputs `[T, B, outputs]`, and the state after the last step.
        """
        # The first step stays outside the loop, where it builds the layers and shows the shapes.
        opening, state = self._reset_and_step(inputs[0], first[0], state)
        shapes = [part.shape for part in tf.nest.flatten(state)]

        def advance(step: tf.Tensor, state: Nest, outputs: tf.TensorArray) -> Any:
            output, state = self._reset_and_step(steps.read(step), first[step], state)
            parts = list(map(tf.ensure_shape, tf.nest.flatten(state), shapes))
            return step + 1, tf.nest.pack_sequence_as(state, parts), outputs.write(step, output)

        length = _graph.dimension(inputs, 0)
        steps = tf.TensorArray(inputs.dtype, length).unstack(inputs)
        outputs = tf.TensorArray(opening.dtype, length, element_shape=opening.shape)
        _, state, outputs = tf.while_loop(
            lambda step, *_: step < length,
            advance,
            (tf.constant(1), state, outputs.write(0, opening)),
            maximum_iterations=length,
        )
        return tf.ensure_shape(outputs.stack(), [inputs.shape[0], *opening.shape]), state

    def call(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        """What `cell(inputs, first, state)` runs: `step` if `T` is 1, and otherwise `sequence`.

        Args:
          inputs: Floats `[T, B, features]`.
          first: Booleans `[T, B]`, true on an episode's first step.
          state: The state before the first step, each leaf `[B, ...]`.

        Returns:
          The outputs `[T, B, outputs]`, and the state after the last step.

        Raises:
          ValueError: If `step` gives the wrong shapes.
        """
        if self.marks_first:
            inputs = tf.concat([inputs, tf.cast(first, inputs.dtype)[..., None]], axis=2)
        if inputs.shape[0] != 1:
            return self.sequence(inputs, first, state)
        outputs, state = self._reset_and_step(tf.squeeze(inputs, 0), tf.squeeze(first, 0), state)
        return tf.expand_dims(outputs, 0), state

    def _reset_and_step(
        self, inputs: tf.Tensor, first: tf.Tensor, state: Nest
    ) -> tuple[tf.Tensor, Nest]:
        result = self.step(
            inputs, tf.nest.map_structure(lambda s: _graph.where(first, 0, s), state)
        )
        specs, batch_size = tf.nest.flatten(self.state_spec), inputs.shape[0]
        wanted = [[batch_size, None], *([batch_size, *spec.shape] for spec in specs)]
        leaves = tf.nest.flatten(result)
        found = [getattr(leaf, "shape", None) for leaf in leaves]
        if len(found) != len(wanted) or not all(
            tf.is_tensor(leaf) and leaf.shape.is_compatible_with(shape)
            for leaf, shape in zip(leaves, wanted)
        ):
            raise ValueError(
                f"{type(self).__name__}.step must give (outputs, state) with the shapes {wanted}, "
                f"but gave {found}. For another kind of state, override state_spec."
            )
        return leaves[0], tf.nest.pack_sequence_as(state, leaves[1:])


def normalised(values: tf.Tensor) -> tf.Tensor:
    """Scales the last axis to a root mean square of 1."""
    # The gradient of `reduce_mean` would divide every value, and not only their sum.
    mean_square = tf.reduce_sum(values * values, -1, keepdims=True) / values.shape[-1]
    return values * tf.math.rsqrt(mean_square + 1e-5)


def for_each_row(function: Any, values: tf.Tensor) -> tf.Tensor:
    """Applies a function of `[N, features]` to `[T, B, features]`, in one product, not `T`."""
    return as_sequence(function(as_rows(values)), values)


def as_rows(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, values.shape[-1]])


def as_sequence(rows: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(rows, [_graph.dimension(like, 0), _graph.dimension(like, 1), rows.shape[1]])
