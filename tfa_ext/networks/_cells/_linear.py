"""The base of cells whose next state is linear in the last one."""

from typing import Any

import gin
import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.networks._cells._base import MemoryCell, as_rows, as_sequence
from tfa_ext.networks._cells._sweep import Number, plus, sweep, times


@gin.configurable(module="tfa_ext.networks")
class LinearCell(MemoryCell):
    """A memory `state = decay * state + drive`, in which only the inputs set the coefficients.

    A subclass defines `coefficients`, and perhaps `read`. It gets the step, and sequences in one
    compiled sweep, with first and second derivatives.

    Args:
      size: The floats of state.
      rotates: Whether the state is complex, so that `decay` can turn it as well as shrink it.
        Two floats then make one mode, and an odd `size` is rounded up.
      name: The layer's name.

    Attributes:
      modes: How many numbers, real or complex, the state holds.

    Raises:
      ValueError: If `size` is not positive.
    """

    def __init__(self, size: int, rotates: bool = False, name: str | None = None) -> None:
        super().__init__(size + size % 2 * rotates, name)
        self.modes = self.size // 2 if rotates else size
        self._parts = 2 if rotates else 1

    def coefficients(self, inputs: tf.Tensor) -> tuple[Any, Any]:
        """The recurrence of each of `N` steps, from that step's inputs alone.

        Args:
          inputs: Floats `[N, features]`.

        Returns:
          `decay`, which is `[N, modes]`, or `[modes]` or a scalar if no input changes it, and
          `drive` `[N, modes]`. If the cell rotates, each is a pair `(real, imaginary)`. Keep the
          magnitude of `decay` at most 1, or long episodes overflow.

        Raises:
          NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define coefficients(inputs).")

    def read(self, states: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
        """The outputs of `N` steps. By default they are the states.

        Args:
          states: The states `[N, size]` after the steps: real parts, then any imaginary ones.
          inputs: The steps' inputs `[N, features]`.

        Returns:
          Floats `[N, outputs]`.
        """
        return states

    def step(self, inputs: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Advances by one step.

        Args:
          inputs: Floats `[B, features]`.
          state: Floats `[B, size]`.

        Returns:
          The outputs `[B, outputs]`, and the next state.

        Raises:
          ValueError: If `coefficients` gives the wrong shapes.
        """
        decay, drive = self._checked_coefficients(inputs)
        state = tf.concat(plus(times(decay, self._split(state)), drive), axis=1)
        return self.read(state, inputs), state

    def sequence(self, inputs: tf.Tensor, first: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Sweeps over a sequence.

        Args:
          inputs: Floats `[T, B, features]`.
          first: Booleans `[T, B]`, true where the state becomes zero before the step.
          state: The state `[B, size]` before the first step.

        Returns:
          The outputs `[T, B, outputs]`, and the state after the last step.

        Raises:
          ValueError: If `coefficients` gives the wrong shapes.
        """
        rows = as_rows(inputs)
        decay, drive = (
            [part if part.shape.rank == 1 else as_sequence(part, inputs) for part in number]
            for number in self._checked_coefficients(rows)
        )
        states = tf.concat(sweep(decay, drive, first[..., None], self._split(state)), axis=2)
        return as_sequence(self.read(as_rows(states), rows), inputs), states[-1]

    def _split(self, state: tf.Tensor) -> Number:
        return tf.split(state, 2, axis=1) if self._parts == 2 else [tf.convert_to_tensor(state)]

    def _checked_coefficients(self, inputs: tf.Tensor) -> tuple[Number, Number]:
        decay, drive = (
            [tf.convert_to_tensor(part, tf.float32) for part in tf.nest.flatten(number)]
            for number in self.coefficients(inputs)
        )
        shape = tf.TensorShape([inputs.shape[0], self.modes])
        if not (
            len(decay) == len(drive) == self._parts
            and all(shape.is_compatible_with(part.shape) for part in drive)
            and all(shape[2 - part.shape.rank :].is_compatible_with(part.shape) for part in decay)
        ):
            pairs = ", each as a pair (real, imaginary)" if self._parts == 2 else ""
            found = [[tuple(part.shape) for part in number] for number in (decay, drive)]
            raise ValueError(
                f"{type(self).__name__}.coefficients must give decay [N, {self.modes}] or "
                f"[{self.modes}], and drive [N, {self.modes}]{pairs}, but gave the shapes {found}."
            )
        rank = max(1, *(part.shape.rank for part in decay))
        full = tf.shape(drive[0]) if rank == 2 else [self.modes]
        return [p if p.shape.rank == rank else tf.broadcast_to(p, full) for p in decay], drive
