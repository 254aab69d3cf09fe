"""Batches that are part demonstrations and part experience."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers import PrioritizedInfo
from tfa_ext.shapes import _padding


class Share:
    """How many sequences, at the front of the batch that was drawn last, are demonstrations."""

    def __init__(self, cloning: float) -> None:
        self.cloning = cloning
        self.count = _graph.local_variable("demonstrations", 0, tf.int64)

    def cloning_weights(self, batch_size: types.Int) -> tf.Tensor:
        return tf.where(tf.range(batch_size, dtype=tf.int64) < self.count, self.cloning, 0.0)


class Mixture:
    """Stands for a run's buffer in its loop. Adds and priorities go to `experience` alone.

    Where `share` of a batch is no whole number, the odd sequence takes turns.
    """

    def __init__(self, experience: Any, demonstrations: Any, share: float, drawn: Share) -> None:
        self._experience, self._demonstrations = experience, demonstrations
        self._share, self._drawn = share, drawn
        self._owed = _graph.local_variable("owed", 0.5, tf.float32)

    @property
    def sample_shape(self) -> tuple[int, int] | None:
        """The one that holds the episodes of both."""
        shapes = [part.sample_shape for part in (self._experience, self._demonstrations) if part]
        return max(shapes) if all(shapes) else None

    def add_batch(self, items: Trajectory) -> Any:
        return self._experience.add_batch(items)

    def update_priorities(self, keys: tf.Tensor, priorities: tf.Tensor) -> None:
        self._experience.update_priorities(keys, priorities)

    def can_sample(self, num_steps: int | None) -> tf.Tensor:
        return tf.constant(True) if self._share == 1 else self._experience.can_sample(num_steps)

    def sample(self, batch_size: int, num_steps: int | None) -> tuple[Nest, Any]:
        wanted = round(self._share * batch_size, 6)
        fewest, most = math.floor(wanted), math.ceil(wanted)
        owed = self._owed + (wanted - fewest)
        self._owed.assign(owed % 1, read_value=False)
        count = fewest + tf.cast(owed >= 1, tf.int64)
        self._drawn.count.assign(count, read_value=False)
        if fewest == batch_size:
            return self._demonstrations.sample(batch_size, num_steps)[0], None
        own, info = self._experience.sample(batch_size - fewest, num_steps)
        if not most:
            return own, info
        shown = self._demonstrations.sample(most, num_steps)[0]
        if num_steps is None:
            shown, own = _as_wide_as(shown, own), _as_wide_as(own, shown)
        places = np.arange(batch_size, dtype=np.int64)
        places = tf.where(places < count, places, places + most - fewest)

        def mixed(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
            both = tf.concat([first, second], 0)
            return both if most == fewest else tf.gather(both, places)

        if isinstance(info, PrioritizedInfo):
            # No window has a negative key, and the mean weight keeps the share of the loss.
            info = info._replace(
                keys=mixed(tf.fill([most], np.int64(-1)), info.keys),
                weights=mixed(tf.fill([most], tf.reduce_mean(info.weights)), info.weights),
            )
        return tf.nest.map_structure(mixed, shown, own), info


def _as_wide_as(episodes: Nest, others: Nest) -> Nest:
    """`[B, T]` episodes, padded further if the others are longer."""
    widths = (tf.shape(rows.step_type)[1] for rows in (episodes, others))
    return _padding.padded_to(episodes, tf.maximum(*widths))
