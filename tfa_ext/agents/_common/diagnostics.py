"""Running means of what an update sees, kept inside the graph and read from Python."""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from tfa_ext._tf import _graph

_MOST_NAMES = 64
_SLOTS = 2 * _MOST_NAMES

_Pairs = Sequence[tuple[Any, tf.Variable]]


@gin.configurable(module="tfa_ext.agents")
class Diagnostics:
    """Collects scalars from inside a graph, and gives their means to Python.

    Pass one to an agent as `diagnostics=`, and call `take()` whenever you log. It is no
    `tf.Module`, so neither a checkpoint nor `agent.variables` holds it. All names share one
    variable, because a compiled call pays for each variable that it touches.
    """

    def __init__(self) -> None:
        # The names of one call have their sums side by side, and then their count. So adding to
        # them takes few ops, which outside XLA cost more than their arithmetic.
        self._starts: dict[tuple[str, ...], int] = {}
        self._totals = _graph.local_variable("diagnostics", np.zeros(_SLOTS), tf.float64)
        # TensorFlow never frees a graph that holds a custom gradient, so it must not be the
        # caller's. Nor can objects share one: its gradient keeps the first variable that it saw.
        self._noting = tf.function(functools.partial(_noting, self._totals), autograph=False)

    @_graph.no_autograph
    def record(self, **scalars: Any) -> None:
        """Adds one value to each name's mean. It works eagerly, in loops and under XLA.

        Args:
          **scalars: Numbers or scalar tensors, by name. One call for several costs less.

        Raises:
          ValueError: If a value is not a scalar, or with more than 64 names in all.
        """
        values = [tf.cast(value, tf.float32) for value in scalars.values()]
        for name, value in zip(scalars, values):
            if value.shape.rank:
                raise ValueError(f"{name} has shape {value.shape}. Record a scalar, like its mean.")
        if values:
            _add(self._totals, self._start(tuple(scalars)), tf.stack([*values, 1.0]))

    def take(self) -> dict[str, float]:
        """Reads the means, and resets them. Call it from Python, between updates.

        Returns:
          The mean of each name that was recorded since the last call.
        """
        totals = self._totals.numpy()
        self._totals.assign(np.zeros(_SLOTS))
        found: dict[str, Any] = collections.defaultdict(lambda: np.zeros(2))
        for names, start in self._starts.items():
            for index, name in enumerate(names):
                found[name] += totals[start + index], totals[start + len(names)]
        return {name: float(total / count) for name, (total, count) in found.items() if count}

    def gradient_norm(self, name: str = "gradient_norm") -> Callable[[_Pairs], _Pairs]:
        """Makes a stock agent report its gradient, through a legacy Keras optimiser.

        Args:
          name: The name under which the global norm is recorded.

        Returns:
          A function for the optimiser's `gradient_transformers=[...]`, which changes nothing.
          It sees the gradient after any clipping by the agent or by `clipnorm`.
        """

        def note(pairs: _Pairs) -> _Pairs:
            pairs = list(pairs)
            self.record(**{name: tf.linalg.global_norm([gradient for gradient, _ in pairs])})
            return pairs

        return note

    @_graph.no_autograph
    def squared_error(self, targets: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """A `td_errors_loss_fn` for stock agents, which records `q_mean` and `td_error`.

        It records when the gradient is taken, and only the rows that get one. So the boundary
        rows and padding that the agent masks afterwards are left out.

        Args:
          targets: The TD targets, of any shape.
          values: The values of the actions taken, of the same shape.

        Returns:
          The squared error of each.
        """
        errors = targets - values
        figures = tf.stop_gradient(tf.reshape(tf.stack([values, tf.abs(errors)]), [2, -1]))
        start = self._start(("q_mean", "td_error"))
        noting = self._noting.python_function if tf.executing_eagerly() else self._noting
        losses = noting(tf.reshape(tf.square(errors), [-1]), figures, start)
        return tf.reshape(losses, tf.shape(errors))

    def _start(self, names: tuple[str, ...]) -> int:
        if names not in self._starts:
            start = sum(len(others) + 1 for others in self._starts)
            if len(set(names).union(*self._starts)) > _MOST_NAMES or start + len(names) >= _SLOTS:
                raise ValueError(
                    f"One Diagnostics holds {_MOST_NAMES} names, and {list(names)} would be more. "
                    "Use a second one."
                )
            self._starts[names] = start
        return self._starts[names]


def unmasked_squared_error(diagnostics: Diagnostics, targets: Any, values: Any) -> tf.Tensor:
    """`squared_error` for batches in which every row is a real transition, at less cost."""
    errors = targets - values
    diagnostics.record(q_mean=tf.reduce_mean(values), td_error=tf.reduce_mean(tf.abs(errors)))
    return tf.square(errors)


def _add(totals: tf.Variable, start: int, sums_and_count: tf.Tensor) -> None:
    around = [[start, _SLOTS - start - sums_and_count.shape[0]]]
    totals.assign_add(tf.pad(tf.cast(sums_and_count, tf.float64), around), read_value=False)


def _noting(totals: tf.Variable, losses: tf.Tensor, figures: tf.Tensor, start: int) -> tf.Tensor:
    """`[N]` losses, whose gradient adds up the `[2, N]` figures of the rows that it reaches."""

    @tf.custom_gradient
    def passed(losses: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            counted = tf.cast(tf.not_equal(upstream, 0), figures.dtype)
            rows = tf.concat([counted * figures, counted[None]], axis=0)
            _add(totals, start, tf.ensure_shape(tf.reduce_sum(rows, axis=1), [3]))
            return upstream

        return tf.identity(losses), backward

    return passed(losses)
