"""Adapters between `[T]`, `[B, T]` and lists of episodes, and the mask of real transitions."""

from collections.abc import Sequence
from typing import Literal

import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.trajectories import Trajectory

from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _batching, _stock_agents

__all__ = ["accept_any_outer_dims", "pad_and_stack", "to_batch_time", "valid_mask"]


def to_batch_time(nest: Nest, spec: Nest, outer: Literal["time", "batch"] = "time") -> Nest:
    """Gives `[...]`, `[T, ...]` or `[B, T, ...]` values the shape `[B, T, ...]`.

    Args:
      nest: Tensors or arrays. Fields that `spec` lacks are dropped.
      spec: The specs of one row.
      outer: What a single outer dimension is: `'time'` gives `[1, T]`, `'batch'` `[B, 1]`.

    Returns:
      Tensors in the structure of `spec`.

    Raises:
      ValueError: If a field is missing, or its shape fits neither its spec nor the other fields.
    """
    if outer not in ("time", "batch"):
        raise ValueError(f"outer must be 'time' or 'batch', not {outer!r}.")
    return _batching.to_batch_time(nest, spec, axis=0 if outer == "time" else 1)


def pad_and_stack(episodes: Sequence[Trajectory]) -> Trajectory:
    """Stacks episodes of different lengths into one batch, padded with boundary rows.

    Args:
      episodes: `[T_i, ...]` trajectories. Where a padded one has neither a boundary row nor a true
        end, its last row is marked as a boundary row, so that nothing bootstraps from the padding.

    Returns:
      A `[B, max T_i, ...]` trajectory.

    Raises:
      ValueError: If the list is empty, or an episode has no row or not one outer dimension.
      TypeError: If an episode is not a `Trajectory`.
    """
    return _batching.pad_and_stack(episodes)


def valid_mask(experience: Trajectory) -> tf.Tensor:
    """Marks the rows that are real transitions.

    Boundary rows and padding are not. Nor is a row whose episode was cut off (FIRST follows it),
    unless it is a true end, which needs no next observation.

    The last row only gives an observation to bootstrap from, since the next window starts with it.
    The exception is a true end in a sequence that holds the episode's FIRST row and no boundary
    row, as whole episodes from a loop that resets by hand do.

    Args:
      experience: A `[B, T, ...]` or `[T, ...]` trajectory.

    Returns:
      Bool `[B, T]` or `[T]`.

    Raises:
      ValueError: If `experience` is a single row.
    """
    return _batching.valid_mask(experience)


def accept_any_outer_dims(agent: TFAgent) -> TFAgent:
    """Makes `train()` and `loss()` take `[T]`, `[B, T]` or a list of episodes.

    The agent's update is traced once for all batch sizes and lengths. Stock DQN, C51, SAC, TD3,
    DDPG, PPO, REINFORCE and behavioural cloning, and their subclasses, also stop learning from
    padding. Any other agent gets the padded rows as they are.

    Args:
      agent: The agent to change. Other instances of its class stay as they were.

    Returns:
      The same agent.

    Raises:
      TypeError: If `agent` is not a `TFAgent`.
    """
    if not isinstance(agent, TFAgent):
        raise TypeError(f"accept_any_outer_dims needs a TFAgent, not {type(agent).__name__}.")
    return _stock_agents.adapt(agent)
