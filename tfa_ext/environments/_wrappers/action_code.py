"""Turns any nest of actions into the arrays that agents choose, and back."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, PyEnvironmentBaseWrapper
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest

MOST_CHOICES = 2**24
_WIDEST = float(np.finfo(np.float32).max)


def _is_float(spec: Any) -> bool:
    return np.dtype(spec.dtype).kind == "f"


def _bounds(spec: Any) -> tuple[list[Any], list[Any]]:
    """Of each element, as Python numbers, which do not overflow."""
    if np.dtype(spec.dtype).kind == "b":
        widest: Any = 0, 1
    elif _is_float(spec):
        widest = -_WIDEST, _WIDEST
    else:
        widest = np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
    low, high = getattr(spec, "minimum", widest[0]), getattr(spec, "maximum", widest[1])
    return tuple(np.broadcast_to(bound, spec.shape).ravel().tolist() for bound in (low, high))


def part_sizes(action_spec: Nest) -> tuple[int, ...]:
    """How many values each integer of an action has, in the order of `tf.nest.flatten`."""
    leaves = [leaf for leaf in tf.nest.flatten(action_spec) if not _is_float(leaf)]
    return tuple(high - low + 1 for leaf in leaves for low, high in zip(*_bounds(leaf)))


class ActionCode:
    """The agent's form of an action: its integers, its floats, or the pair of both.

    Integers count from 0. With up to `most_joint` combinations they are numbered as one, the last
    fastest, and otherwise they form a vector. Floats form a vector, without those whose bounds are
    equal. With `most_joint=None`, the agent gets the environment's own form.

    Attributes:
      spec: The agent's array specs.
      sizes: How many values each of the environment's integers has.
      is_joint: Whether those are numbered as one.
      is_identity: Whether both forms are the same.
    """

    def __init__(self, action_spec: Nest, most_joint: int | None) -> None:
        self.outer_spec = self.spec = action_spec
        leaves = self._leaves = tf.nest.flatten(action_spec)
        self.sizes = part_sizes(action_spec)
        self.is_joint = len(self.sizes) == 1 or math.prod(self.sizes) <= (most_joint or 0)
        self.is_identity = True
        if not most_joint:
            return
        if sum(self.sizes) > MOST_CHOICES:
            raise ValueError(
                f"The integer actions {action_spec} have more than {MOST_CHOICES:,} values, and "
                "each needs an output. Give them tighter bounds, or declare them as floats."
            )
        lows = [low for leaf in leaves if not _is_float(leaf) for low in _bounds(leaf)[0]]
        self._lows, self._sizes = np.array(lows, np.int64), np.array(self.sizes, np.int64)
        if self.is_joint:
            self._strides = math.prod(self.sizes) // np.cumprod(self._sizes)
        floats = [pair for leaf in leaves if _is_float(leaf) for pair in zip(*_bounds(leaf))]
        self._float_lows, self._float_highs = np.reshape(floats, (-1, 2)).T
        self._is_free = self._float_lows < self._float_highs
        self.floats = int(self._is_free.sum())
        if not (self.sizes or self.floats):
            raise ValueError(
                f"The action {action_spec} leaves nothing to choose: its bounds are equal."
            )
        self.is_identity = not tf.nest.is_nested(action_spec) and self._suits_agents(action_spec)
        if not self.is_identity:
            self.spec = self._agent_spec()

    def __str__(self) -> str:
        parts = []
        if len(self.sizes) == 1:
            parts.append(f"one of {self.sizes[0]}")
        elif self.sizes:
            how = f"one of {math.prod(self.sizes)}" if self.is_joint else "a head each"
            parts.append(f"{len(self.sizes)} integers, as {how}")
        bounds = [pair for leaf in self._leaves if _is_float(leaf) for pair in zip(*_bounds(leaf))]
        if bounds:
            fixed = sum(low == high for low, high in bounds)
            text = f"{len(bounds)} float{'s' * (len(bounds) > 1)}"
            parts.append(text + f" ({fixed} fixed)" * bool(fixed))
        return " and ".join(parts)

    def decode(self, action: Nest) -> Nest:
        """From the agent's `[B, ...]` arrays or tensors to the environment's."""
        if self.is_identity:
            return action
        given = tf.nest.flatten(action)
        in_graph = tf.is_tensor(given[0])
        cast: Callable[..., Any] = tf.cast if in_graph else np.asarray
        take: Callable[..., Any] = tf.gather if in_graph else np.take
        reshape: Callable[..., Any] = tf.reshape if in_graph else np.reshape
        integers: Any = None
        floats: Any = None
        # No wider than needed, since TFLite has few ops for 64 bits.
        wide = np.float64 if any(leaf.dtype == np.float64 for leaf in self._leaves) else np.float32
        if self.sizes:
            integers = cast(given[0], np.int32)
            if self.is_joint:
                strides, sizes = self._strides.astype(np.int32), self._sizes.astype(np.int32)
                integers = reshape(integers, [-1, 1]) // strides % sizes
            integers = cast(integers, np.int64) + self._lows
        if self.floats:
            places = np.maximum(np.cumsum(self._is_free) - 1, 0)
            floats = take(cast(given[-1], wide), places, axis=1) * self._is_free.astype(wide)
            floats += np.where(self._is_free, 0, self._float_lows).astype(wide)
        elif len(self._is_free):
            floats = cast(integers[:, :1], wide) * 0 + self._float_lows.astype(wide)
        columns, used, leaves = {False: integers, True: floats}, {False: 0, True: 0}, []
        for leaf in self._leaves:
            kind, size = _is_float(leaf), math.prod(leaf.shape)
            values = columns[kind][:, used[kind] : used[kind] + size]
            leaves.append(cast(reshape(values, [-1, *leaf.shape]), leaf.dtype))
            used[kind] += size
        return tf.nest.pack_sequence_as(_graph.plain(self.outer_spec), leaves)

    def encode(self, action: Nest) -> Nest:
        """From the environment's `[B, ...]` arrays or tensors to the agent's."""
        if self.is_identity:
            return action
        given = tf.nest.flatten(action)
        columns: dict[bool, list[tf.Tensor]] = {False: [], True: []}
        for leaf, values in zip(self._leaves, given):
            values = tf.cast(values, tf.float32 if _is_float(leaf) else tf.int64)
            columns[_is_float(leaf)].append(tf.reshape(values, [-1, math.prod(leaf.shape)]))
        parts = []
        if self.sizes:
            # No wider than needed, as in `decode`.
            integers = tf.cast(tf.concat(columns[False], 1) - self._lows, tf.int32)
            if self.is_joint:
                integers = tf.reduce_sum(integers * self._strides.astype(np.int32), 1)
            parts.append(tf.cast(integers, tf.int64))
        if self.floats:
            floats = tf.concat(columns[True], 1)
            parts.append(tf.gather(floats, np.flatnonzero(self._is_free), axis=1))
        if not tf.is_tensor(given[0]):
            parts = [part.numpy() for part in parts]
        return tuple(parts) if len(parts) > 1 else parts[0]

    def _suits_agents(self, spec: Any) -> bool:
        if _is_float(spec):
            return bool(self._is_free.all()) and spec.dtype != np.float16
        rank = 0 if self.is_joint else 1
        return len(spec.shape) == rank and not self._lows.any() and spec.dtype in ("i4", "i8")

    def _agent_spec(self) -> Nest:
        parts = []
        if self.sizes and self.is_joint:
            parts.append(BoundedArraySpec((), np.int64, 0, math.prod(self.sizes) - 1))
        elif self.sizes:
            shape = self._sizes.shape
            parts.append(BoundedArraySpec(shape, np.int64, 0 * self._sizes, self._sizes - 1))
        if self.floats:
            low, high = self._float_lows[self._is_free], self._float_highs[self._is_free]
            parts.append(BoundedArraySpec(low.shape, np.float32, low, high))
        return tuple(parts) if len(parts) > 1 else parts[0]


class CodedActions(PyEnvironmentBaseWrapper):
    """A batch that takes actions in the agent's form."""

    def __init__(self, env: PyEnvironment, code: ActionCode) -> None:
        super().__init__(env)
        self._code = code

    def action_spec(self) -> Nest:
        return self._code.spec

    def time_step_spec(self) -> TimeStep:
        return self._env.time_step_spec()

    def _step(self, action: Nest) -> TimeStep:
        return self._env.step(self._code.decode(action))
