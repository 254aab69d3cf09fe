"""What the adapters share: the batch in hand, for methods that stock does not pass it to."""

import contextvars
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _xla
from tfa_ext.shapes import _batching, _padding

# Each replica's thread has a value of its own.
_BATCH: contextvars.ContextVar[tuple[Any, Any]] = contextvars.ContextVar(
    "batch", default=(None, None)
)


class Adapter(_batching.AnyOuterDims):
    """Subclasses override methods of the stock class that follows them in the agent's bases."""

    trainable_variables: Any

    @property
    def _stock(self) -> Any:
        return super()

    def _call_on_sequences(
        self,
        method: Callable[..., LossInfo],
        experience: Trajectory,
        weights: types.Tensor | None,
        **kwargs: Any,
    ) -> LossInfo:
        token = _BATCH.set((self, experience))
        try:
            return method(experience, weights=weights, **kwargs)
        finally:
            _BATCH.reset(token)

    def _completed(
        self, experience: Trajectory, weights: tf.Tensor | None
    ) -> tuple[Trajectory, tf.Tensor | None]:
        """Stock never learns from the last row, so whole episodes get their boundary row."""
        if self.train_sequence_length is not None or self._learns_from_last_row:
            return experience, weights
        more = tf.cast(tf.reduce_any(_padding.ends_whole_episode(experience)), tf.int32)
        # XLA needs a shape that does not depend on the rows.
        width = tf.shape(experience.step_type)[1] + (1 if _xla.is_compiling() else more)
        if weights is not None and weights.shape.rank == 2:
            weights = _padding.repeating_last(weights, width)
        return _padding.padded_to(experience, width), weights

    def _batch_in_hand(self) -> Trajectory | None:
        """The `[B, T]` experience of the running `train` or `loss`. `None` outside them."""
        agent, experience = _BATCH.get()
        return experience if agent is self else None


def mean_weights(kept: tf.Tensor) -> tf.Tensor:
    """Weights that turn a mean over all elements into the mean over those that are `kept`."""
    weights = tf.cast(kept, tf.float32)
    return tf.math.divide_no_nan(weights, tf.reduce_mean(weights))
