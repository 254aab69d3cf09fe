"""The last few batches, for a critic to be fitted on."""

import tensorflow as tf

from tfa_ext._tf._graph import Nest
from tfa_ext.agents._on_policy.rollout import Rollout


class ValueMemory(tf.Module):
    """Holds the usable sequences of `batches` rollouts, newest first, padded to one length."""

    def __init__(self, batches: int, observation_spec: Nest, state_spec: Nest) -> None:
        super().__init__()
        self._batches = batches
        row = tf.TensorSpec([], tf.float32)
        rows = tf.nest.flatten([observation_spec, tf.TensorSpec([], tf.int32), row, row, row])
        self._rows = [_empty(spec, 2) for spec in rows]
        self._states = [_empty(spec, 1) for spec in tf.nest.flatten(state_spec)]
        self._ages = _empty(tf.TensorSpec([], tf.int32), 1)

    def extended_by(self, units: Rollout) -> Rollout:
        """Takes in `units`, and gives all that is held, with the fields that a critic needs."""
        kept = self._ages + 1 < self._batches
        fields = [units.observation, units.step_type, units.valid, units.weights, units.targets]
        length = tf.maximum(tf.shape(units.valid)[1], tf.shape(self._rows[0])[1])

        def padded(rows: tf.Tensor) -> tf.Tensor:
            inner = [[0, 0]] * (rows.shape.rank - 2)
            return tf.pad(rows, [[0, 0], [0, length - tf.shape(rows)[1]], *inner])

        def joined(variable: tf.Variable, new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
            both = tf.concat([new, tf.boolean_mask(old, kept)], axis=0)
            variable.assign(both, read_value=False)
            return both

        rows = [
            joined(variable, padded(new), padded(variable))
            for variable, new in zip(self._rows, tf.nest.flatten(fields))
        ]
        states = [
            joined(variable, new, variable)
            for variable, new in zip(self._states, tf.nest.flatten(units.critic_state))
        ]
        joined(self._ages, tf.zeros(tf.shape(units.valid)[:1], tf.int32), self._ages + 1)
        observation, step_type, valid, weights, targets = tf.nest.pack_sequence_as(fields, rows)
        state = tf.nest.pack_sequence_as(units.critic_state, states)
        return Rollout(
            observation, step_type, (), (), (), valid, weights, (), (), targets, (), state
        )


def _empty(spec: tf.TensorSpec, outer_rank: int) -> tf.Variable:
    return tf.Variable(
        tf.zeros([0] * outer_rank + list(spec.shape), spec.dtype),
        trainable=False,
        shape=[None] * outer_rank + list(spec.shape),
    )
