"""Running means of what an update sees, kept inside the graph and read from Python."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from tfa_ext import _graph

_MOST_NAMES = 64

_Pairs = Sequence[tuple[Any, tf.Variable]]


@gin.configurable(module="tfa_ext.agents")
class Diagnostics:
    """Collects scalars from inside a graph, and gives their means to Python.

    Pass one to an agent as `diagnostics=`, and call `take()` whenever you log. It is no
    `tf.Module`, so neither a checkpoint nor `agent.variables` holds it. All names share one
    variable, because a compiled call pays for each variable that it touches.
    """

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        # Row 0 has each name's sum, and row 1 its count.
        self._totals = _graph.local_variable("diagnostics", np.zeros([2, _MOST_NAMES]), tf.float64)
        # TensorFlow never frees a graph that holds a custom gradient, so it must not be the
        # caller's. Nor can objects share one: its gradient keeps the first variable that it saw.
        self._noting = tf.function(functools.partial(_noting, self._totals), autograph=False)

    @_graph.no_autograph
    def record(self, **scalars: Any) -> None:
        """Adds one value to each name's mean. It works eagerly, in loops and under XLA.

        Args:
          **scalars: Numbers or scalar tensors, by name. One call for several costs less.

        Raises:
          ValueError: If a value is no scalar, or with more than 64 names in all.
        """
        values = [tf.cast(value, tf.float32) for value in scalars.values()]
        for name, value in zip(scalars, values):
            if value.shape.rank:
                raise ValueError(f"{name} has shape {value.shape}. Record a scalar, like its mean.")
        if values:
            _add(self._totals, self._sources(list(scalars)), tf.stack(values), np.ones(len(values)))

    def take(self) -> dict[str, float]:
        """Reads the means, and starts them anew. Call it from Python, between updates.

        Returns:
          The mean of each name that was recorded since the last call.
        """
        sums, counts = self._totals.numpy()
        self._totals.assign(np.zeros(self._totals.shape))
        places = self._places.items()
        return {name: float(sums[at] / counts[at]) for name, at in places if counts[at]}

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
        sources = tf.constant(self._sources(["q_mean", "td_error"]))
        noting = self._noting.python_function if tf.executing_eagerly() else self._noting
        losses = noting(tf.reshape(tf.square(errors), [-1]), figures, sources)
        return tf.reshape(losses, tf.shape(errors))

    def _sources(self, names: list[str]) -> np.ndarray:
        """For each place in the totals, its name's index in `names`, or one past their end."""
        if len({*self._places, *names}) > _MOST_NAMES:
            raise ValueError(
                f"One Diagnostics holds {_MOST_NAMES} names, and {names} would be more. Use a "
                "second one."
            )
        places = [self._places.setdefault(name, len(self._places)) for name in names]
        sources = np.full(_MOST_NAMES, len(names))
        sources[places] = np.arange(len(names))
        return sources


def unmasked_squared_error(diagnostics: Diagnostics, targets: Any, values: Any) -> tf.Tensor:
    """`squared_error` for batches in which every row is a real transition, at less cost."""
    errors = targets - values
    diagnostics.record(q_mean=tf.reduce_mean(values), td_error=tf.reduce_mean(tf.abs(errors)))
    return tf.square(errors)


def _add(totals: tf.Variable, sources: Any, sums: tf.Tensor, counts: Any) -> None:
    both = tf.stack([tf.cast(sums, tf.float64), tf.cast(counts, tf.float64)])
    # A gather spreads them to their places. A product would spread a NaN to all names.
    totals.assign_add(tf.gather(tf.pad(both, [[0, 0], [0, 1]]), sources, axis=1), read_value=False)


def _noting(totals: tf.Variable, losses: tf.Tensor, figures: tf.Tensor, sources: Any) -> tf.Tensor:
    """`[N]` losses, whose gradient adds up the `[2, N]` figures of the rows that it reaches."""

    @tf.custom_gradient
    def passed(losses: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            counted = tf.cast(tf.not_equal(upstream, 0), figures.dtype)
            sums, count = tf.reduce_sum(counted * figures, axis=1), tf.reduce_sum(counted)
            _add(totals, sources, sums, tf.stack([count, count]))
            return upstream

        return tf.identity(losses), backward

    return passed(losses)
