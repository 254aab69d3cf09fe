"""Tries a task that is written in TensorFlow before XLA compiles it."""

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _actions, _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.environments._backends.validator import CAREFUL_STEPS
from tfa_ext.training._reading.adapter import TaskAdapter

# Enough to show members that ignore their seeds.
_RESETS = 10


def step_at_random(task: TaskAdapter) -> None:
    """Uncompiled, an index out of range is an error, where XLA would clamp it without a word."""
    batch, split = task.batch, task.splitter_under()
    spec = _graph.plain(tensor_spec.from_spec(task.code.spec))

    @tf.function(autograph=False)
    def step(before: TimeStep, number: tf.Tensor) -> TimeStep:
        random = _draws.Draws(_draws.key(number, np.arange(batch.batch_size, dtype=np.int64)))

        def draw(leaf: tf.TensorSpec) -> Nest:
            if not leaf.dtype.is_integer:
                centre, half_range = _actions.centre_and_half_range(leaf)
                return centre + half_range * random.uniform(leaf.shape, -1, 1, leaf.dtype)
            mask = split(before.observation)[1] if split else None
            best = _actions.best(random.uniform([_actions.count(leaf)]), mask, _actions.sizes(leaf))
            return tf.cast(tf.reshape(best, [-1, *leaf.shape]), leaf.dtype) + leaf.minimum

        return batch.step(task.code.decode(tf.nest.map_structure(draw, spec)))

    def checked(time_step: TimeStep) -> TimeStep:
        batch.validator.see(tf.nest.map_structure(np.asarray, time_step), batch.member_infos)
        return time_step

    for _ in range(_RESETS):
        time_step = checked(batch.reset())
    for number in range(CAREFUL_STEPS):
        try:
            time_step = step(time_step, tf.constant(number, tf.int64))
        except tf.errors.InvalidArgumentError as error:
            cause = error.message.strip().splitlines()[-2:][0].strip()
            raise ValueError(
                f"The task fails on a random action within its bounds: {cause}"
            ) from error
        batch.raise_for_fault()
        checked(time_step)
