"""Hindsight replay (Andrychowicz et al., 2017)."""

from collections.abc import Callable
from typing import Any, Literal

import gin
import tensorflow as tf

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import stock_gin
from tfa_ext.replay_buffers._core.rows import STATE_FIELD
from tfa_ext.replay_buffers._sequence.buffer import SequenceReplayBuffer
from tfa_ext.replay_buffers._sequence.episode_bounds import EpisodeBounds
from tfa_ext.replay_buffers._sequence.goal_rules import GoalRules
from tfa_ext.replay_buffers._sequence.prioritized import PrioritizedSequenceReplayBuffer

_STRATEGIES = ("future", "final", "episode")
_PREVIOUS_REWARD = "observation.previous_reward"


@gin.configurable(module=stock_gin.MODULE)
class HindsightReplayBuffer(SequenceReplayBuffer):
    """A `SequenceReplayBuffer` whose samples aim at goals that their own episode reached.

    A relabelled window has one new `desired_goal` in all its rows, and the rewards for that
    goal. Step types stay, and without `compute_terminated` discounts. So do the stored rows,
    which `gather_all` and the deterministic pass give.

    Args:
      data_spec: A `Trajectory` whose observation is a dict with `achieved_goal` and
        `desired_goal`, with or without `PreviousActionRewardWrapper`.
      batch_size: The number of environments.
      max_length: The rows kept for each environment.
      compute_reward: The environment's `compute_reward(achieved_goal, desired_goal, info)`. It
        gets `[N, ...]` arrays and an empty `info`, and returns `[N]` rewards. Reading an entry
        of `info` is refused, and looking for one with `get` or `in` gets a warning.
      compute_terminated: The environment's function of that name, for one goal or a batch. A
        step that reaches its new goal then has discount 0, and one that had ended at the old goal
        no longer has.
      strategy: The new goal is that achieved in a row after the window's first (`'future'`), in
        the episode's last stored row (`'final'`), or in any of its stored rows (`'episode'`).
      goals_per_real: The paper's k: a window is relabelled with probability `k / (k + 1)`.
      **kwargs: Those of `SequenceReplayBuffer`. `episode_ends` must be `'pad'` or `'skip'`, and
        `jit_compile` has no effect, since XLA cannot call `compute_reward`.

    Raises:
      ValueError: If a size is not a positive whole number, free memory cannot hold the rows, a goal
        field is missing, `compute_reward` takes no batch, or an option is out of its range.
    """

    def __init__(
        self,
        data_spec: Nest,
        batch_size: int,
        max_length: int = 1000,
        *,
        compute_reward: Callable[[Any, Any, Any], Any],
        strategy: Literal["future", "final", "episode"] = "future",
        goals_per_real: float = 4,
        compute_terminated: Callable[[Any, Any, Any], Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if strategy not in _STRATEGIES:
            raise ValueError(f"strategy must be one of {_STRATEGIES}, not {strategy!r}.")
        if not goals_per_real >= 0:
            raise ValueError(f"goals_per_real must be at least 0, not {goals_per_real}.")
        # XLA cannot call the reward function.
        super().__init__(data_spec, batch_size, max_length, **{**kwargs, "jit_compile": False})
        self._achieved, self._desired = map(self._goal_field, ("achieved_goal", "desired_goal"))
        if self._episode_ends not in ("pad", "skip"):
            raise ValueError("A goal belongs to one episode: use episode_ends='pad' or 'skip'.")
        self._goal_spec = self._rows.specs[self._rows.index(self._desired)]
        achieved_spec = self._rows.specs[self._rows.index(self._achieved)]
        if achieved_spec.shape != self._goal_spec.shape:
            raise ValueError(
                f"achieved_goal has the shape {achieved_spec.shape} and desired_goal "
                f"{self._goal_spec.shape}. One replaces the other, so make them agree."
            )
        self._rules = GoalRules(compute_reward, compute_terminated, self._goal_spec)
        self._strategy = strategy
        self._share = 1 - 1 / (goals_per_real + 1)
        with tf.device(self._device):
            self._bounds = EpisodeBounds(self._ring)

    def _goal_field(self, key: str) -> str:
        for name in (f"observation.{key}", f"observation.observation.{key}"):
            if self._rows.is_trajectory and name in self._rows.names:
                return name
        raise ValueError(
            f"Hindsight replay needs a Trajectory whose observation is a dict with one array "
            f"`{key}`, but the fields are: {', '.join(self._rows.names)}."
        )

    def _windows(
        self, origins: tf.Tensor, starts: tf.Tensor, num_steps: int | None, head: tf.Tensor
    ) -> tuple[Nest, tf.Tensor]:
        rows, columns = super()._windows(origins, starts, num_steps or 1, head)
        rows = self._relabel(rows, origins, columns, head)
        if num_steps is None:
            return tf.nest.map_structure(lambda field: field[:, 0], (rows, columns))
        return rows, columns

    def _relabel(self, rows: Nest, origins: tf.Tensor, columns: tf.Tensor, head: tf.Tensor) -> Nest:
        size, starts = _graph.dimension(origins, 0), columns[:, 0]
        first, last = self._bounds.of(origins, starts, head)
        lowest = {"future": tf.minimum(starts + 1, last), "final": last, "episode": first}
        low = lowest[self._strategy]
        goals = self._achieved_at(origins, low + self._random.below(last - low + 1, size))

        # A true end with no boundary row after it achieved a goal that nobody stored.
        has_next = columns < last[:, None]
        unknown = tf.reduce_any(rows.is_last() & ~has_next, axis=1)
        chosen = (self._random.uniform([size]) < self._share) & ~unknown

        fields = dict(zip(self._rows.names, tf.nest.flatten(rows)))
        old_goals = fields[self._desired]
        desired = fields[self._desired] = _graph.where(chosen, goals[:, None], old_goals)
        reached = self._achieved_at(origins[:, None], tf.minimum(columns + 1, last[:, None]))
        fields["reward"] = self._rewards(
            chosen[:, None] & has_next, reached, old_goals, desired, rows.reward
        )
        if self._rules.has_ends:
            discount = self._discounts(reached, old_goals, desired, rows.discount)
            fields["discount"] = tf.where(chosen[:, None] & has_next, discount, rows.discount)
        if _PREVIOUS_REWARD in fields:
            fields[_PREVIOUS_REWARD] = self._rewards(
                chosen[:, None] & ~rows.is_first(),
                fields[self._achieved],
                old_goals,
                desired,
                fields[_PREVIOUS_REWARD],
            )
        for name in fields:
            if name.startswith(STATE_FIELD):
                # It saw the old goal.
                fields[name] = _graph.where(chosen, 0, fields[name])
        return self._rows.pack(list(fields.values()))

    def _achieved_at(self, origins: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        return self._ring.field(self._achieved, origins + columns % self._ring.max_length)

    def _discounts(
        self, reached: tf.Tensor, old: tf.Tensor, new: tf.Tensor, stored: tf.Tensor
    ) -> tf.Tensor:
        """An end for another reason than the goal, such as a fall, stays one."""
        goals = [tf.reshape(goal, [-1, *self._goal_spec.shape]) for goal in (reached, old, new)]
        found = _graph.on_host(
            self._rules.discounts, [*goals, tf.reshape(stored, [-1])], tf.float32
        )
        return tf.ensure_shape(tf.reshape(found, tf.shape(stored)), stored.shape)

    def _rewards(
        self,
        where: tf.Tensor,
        achieved: tf.Tensor,
        old: tf.Tensor,
        new: tf.Tensor,
        stored: tf.Tensor,
    ) -> tf.Tensor:
        goals = [tf.reshape(goal, [-1, *self._goal_spec.shape]) for goal in (achieved, old, new)]
        rows = [tf.reshape(part, [-1]) for part in (stored, where)]
        rewards = _graph.on_host(self._rules.relabelled, [*goals, *rows], tf.float32)
        rewards = _graph.where(where, tf.reshape(rewards, tf.shape(stored)), stored)
        return tf.ensure_shape(rewards, stored.shape)


class PrioritizedHindsightReplayBuffer(HindsightReplayBuffer, PrioritizedSequenceReplayBuffer):
    """A start's priority is that of the goal with which it was last drawn."""
