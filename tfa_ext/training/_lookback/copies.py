"""Runs many copies of a policy's state side by side, each with a past of its own."""

from typing import Any

import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes._padding import FIRST


class Copies:
    """A state is a list of arrays `[copies * B, ...]`, copy after copy.

    Every copy is told the action that was taken, whatever it would have chosen itself.
    """

    def __init__(self, policy: Any, time_step_spec: TimeStep, sees_actions: bool) -> None:
        self._policy, self._sees_actions = policy, sees_actions
        self._structure = policy.get_initial_state(1)
        rows = _graph.any_batch(_graph.plain(tensor_spec.from_spec(time_step_spec)))
        state = [tf.TensorSpec([None, *part.shape[1:]], part.dtype) for part in self.initial(1)]
        number = tf.TensorSpec([], tf.int32)
        self.act = tf.function(self._act, [rows, state, number], autograph=False)
        self.slide = tf.function(self._slide, [rows, state, number, number], autograph=False)

    def initial(self, rows: int) -> list[tf.Tensor]:
        return tf.nest.flatten(self._policy.get_initial_state(rows))

    def _act(self, rows: TimeStep, state: list[tf.Tensor], size: tf.Tensor) -> tuple[Nest, Any]:
        """All copies' actions and states. The first copy, of `size` rows, is the one that acts."""
        step = self._policy.action(rows, tf.nest.pack_sequence_as(self._structure, state))
        after = step.state
        if self._sees_actions:
            count = tf.size(rows.step_type) // size
            taken = tf.nest.map_structure(lambda part: tiled(part[:size], count), after[1])
            after = after[0], taken
        return step.action, tf.nest.flatten(after)

    def _slide(
        self, time_step: TimeStep, state: list[tf.Tensor], dropped: tf.Tensor, added: tf.Tensor
    ) -> tuple[Nest, Any]:
        """Drops the oldest copies, adds some that start here, and gives the oldest one's action."""
        size = tf.size(time_step.step_type)
        state = [
            tf.concat([old[dropped * size :], new], 0)
            for old, new in zip(
                state, tf.nest.flatten(self._policy.get_initial_state(added * size))
            )
        ]
        count = tf.shape(state[0])[0] // size if state else 1
        rows = tf.nest.map_structure(lambda part: tiled(part, count), time_step)
        is_new = tf.range(count * size) >= (count - added) * size
        rows = rows._replace(step_type=tf.where(is_new, FIRST, rows.step_type))
        action, state = self._act(rows, state, size)
        return tf.nest.map_structure(lambda part: part[:size], action), state


def tiled(part: tf.Tensor, count: Any) -> tf.Tensor:
    return tf.tile(part, [count, *[1] * (part.shape.rank - 1)])
