"""Adapters between `[T]`, `[B, T]` and lists of episodes, and the mask of real transitions."""

import types
from collections.abc import Sequence
from typing import Literal

import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.trajectories import Trajectory

from tfa_ext import _batching, _graph, _padding
from tfa_ext._graph import Nest

__all__ = ["accept_any_outer_dims", "pad_and_stack", "to_batch_time", "valid_mask"]


def to_batch_time(nest: Nest, spec: Nest, outer: Literal["time", "batch"] = "time") -> Nest:
    """Gives `[...]`, `[T, ...]` or `[B, T, ...]` values the shape `[B, T, ...]`.

    Args:
      nest: Tensors or arrays. Fields that `spec` lacks are dropped.
      spec: The specs of one row.
      outer: What a single outer dimension is: `'time'` gives `[1, T]`, `'batch'` `[B, 1]`.
    """
    if outer not in ("time", "batch"):
        raise ValueError(f"outer must be 'time' or 'batch', not {outer!r}.")
    return _batching.to_batch_time(nest, spec, axis=0 if outer == "time" else 1)


def pad_and_stack(episodes: Sequence[Trajectory]) -> Trajectory:
    """Stacks `[T_i, ...]` episodes into `[B, max T, ...]`, padded with boundary rows."""
    return _batching.pad_and_stack(episodes)


@_graph.no_autograph
def valid_mask(experience: Trajectory) -> tf.Tensor:
    """Bool `[B, T]` (or `[T]`): the rows that are real transitions.

    Boundary rows, padding and the last row are not. Nor is a row whose episode was cut off
    (FIRST follows it), unless it is a true end, which needs no next observation.
    """
    step_type = tf.convert_to_tensor(experience.step_type)
    if step_type.shape.rank == 0:
        raise ValueError("valid_mask needs [T] or [B, T] experience, but got a single row.")
    true_end = _padding.is_true_end(experience.next_step_type, experience.discount)
    followed = tf.not_equal(step_type[..., 1:], _padding.FIRST) | true_end[..., :-1]
    valid = tf.not_equal(step_type[..., :-1], _padding.LAST) & followed
    return tf.concat([valid, tf.zeros_like(step_type[..., :1], tf.bool)], axis=-1)


def accept_any_outer_dims(agent: TFAgent) -> TFAgent:
    """Makes `train()` and `loss()` take `[T]`, `[B, T]` or a list of episodes.

    The agent's update is traced once for all batch sizes and lengths. Only this instance
    changes, so `accept_any_outer_dims(agent)` and `agent = accept_any_outer_dims(agent)` are
    the same.
    """
    if not isinstance(agent, TFAgent):
        raise TypeError(f"accept_any_outer_dims needs a TFAgent, not {type(agent).__name__}.")
    if not isinstance(agent, _batching.AnyOuterDims):
        agent.__class__ = types.new_class(
            type(agent).__name__, (_batching.AnyOuterDims, type(agent))
        )
    return agent
