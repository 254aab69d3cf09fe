"""What the fused loop does with the rows that it collects."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.typing import types

from tfa_ext._tf import _graph, _xla
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers import PrioritizedInfo, SequenceReplayBuffer
from tfa_ext.replay_buffers._sequence import fitting


class Learner(abc.ABC):
    """All of it is graph code. `steps` and `updates` are the loop's totals so far."""

    may_lag = True
    """Whether an action may be chosen before the updates that are due."""

    may_idle = False
    """Whether `learn` may be called when nothing is due."""

    @abc.abstractmethod
    def add(self, rows: Trajectory) -> None: ...

    @abc.abstractmethod
    def is_due(self, steps: tf.Tensor, updates: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def learn(
        self, steps: tf.Tensor, updates: tf.Tensor, now: TimeStep
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Makes the updates that are due, and returns their number and their summed loss."""

    def period(self, batch_size: int) -> float:
        """Roughly how many adds lie between two calls of `learn`."""
        return math.inf

    def refit_period(self, batch_size: int) -> int | None:
        """The steps between two calls of `refit`, if it needs any."""
        return None

    def refit(self) -> bool:
        """From Python. Whether its batches have changed their shape, so that it needs tracing."""
        return False

    def compile_updates(self) -> None:  # noqa: B027
        """Has XLA compile them inside a loop that it does not compile."""

    def restart_schedule(self, steps: tf.Tensor, updates: tf.Tensor) -> None:  # noqa: B027
        """Or a new rate would apply to the past steps too, as a burst or a long pause."""


class Replay(Protocol):
    """What a `ReplayLearner` needs of a buffer."""

    @property
    def sample_shape(self) -> tuple[int, int] | None: ...

    def add_batch(self, items: Trajectory) -> Any: ...

    def can_sample(self, num_steps: int | None) -> tf.Tensor: ...

    def sample(self, batch_size: int, num_steps: int | None) -> tuple[Trajectory, Any]: ...


class Schedule(NamedTuple):
    updates_per_step: float
    warmup_steps: int
    updates_at_once: int


class ReplayLearner(Learner):
    """Samples, trains, and hands priorities back."""

    may_idle = True

    def __init__(
        self,
        agent: TFAgent,
        buffer: Replay,
        batch_size: int,
        num_steps: int | None,
        schedule: Schedule,
        prepare: Callable[[Nest], Nest],
        fitted_steps: Callable[[], int] | None = None,
    ) -> None:
        if not schedule.updates_per_step > 0:
            raise ValueError(f"updates_per_step must be above 0, not {schedule.updates_per_step}.")
        if num_steps is None and isinstance(buffer, SequenceReplayBuffer):
            raise ValueError(
                "A recurrent agent on a sequence buffer needs num_steps. For whole episodes, use "
                "an EpisodicReplayBuffer."
            )
        self._agent = agent
        self._buffer = buffer
        self._batch_size = batch_size
        self._num_steps = num_steps
        self._schedule = schedule
        self._prepare = prepare
        self._forgiven = _graph.local_variable("forgiven_updates", 0, tf.int64)
        self._train, self._run = self._train_on, self._update_often
        self._fitted_steps = fitted_steps

    def refit_period(self, batch_size: int) -> int | None:
        return fitting.COLUMNS_BETWEEN_LOOKS * batch_size if self._fitted_steps else None

    def refit(self) -> bool:
        if not self._fitted_steps or (num_steps := self._fitted_steps()) == self._num_steps:
            return False
        self._num_steps = num_steps
        self._train, self._run = self._train_on, self._update_often
        return True

    def compile_updates(self) -> None:
        # One XLA computation cannot reach two devices, so then sampling stays outside it.
        sample = _graph.compiled(lambda: self._buffer.sample(self._batch_size, self._num_steps))
        stored = sample.get_concrete_function().variables
        if len({each.device for each in (*stored, *self._agent.policy.variables())}) > 1:
            self._train = _graph.compiled(self._train_on)
        else:
            self._run = _graph.compiled(self._update_often)

    def add(self, rows: Trajectory) -> None:
        self._buffer.add_batch(rows)

    def is_due(self, steps: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
        return self._owed(steps, updates) >= self._schedule.updates_at_once

    def period(self, batch_size: int) -> float:
        return self._schedule.updates_at_once / self._schedule.updates_per_step / batch_size

    def learn(
        self, steps: tf.Tensor, updates: tf.Tensor, now: TimeStep
    ) -> tuple[tf.Tensor, tf.Tensor]:
        is_ready = self._buffer.can_sample(self._num_steps) & self.is_due(steps, updates)
        count = tf.where(is_ready, self._owed(steps, updates), 0)
        return count, (self._update_often if _xla.is_compiling() else self._run)(count)

    def restart_schedule(self, steps: tf.Tensor, updates: tf.Tensor) -> None:
        self._forgiven.assign(tf.maximum(self._scheduled(steps), 0) - updates)

    def _owed(self, steps: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
        return self._scheduled(steps) - updates - self._forgiven

    def _scheduled(self, steps: tf.Tensor) -> tf.Tensor:
        trained_steps = tf.cast(steps - self._schedule.warmup_steps, tf.float64)
        return tf.cast(trained_steps * self._schedule.updates_per_step, tf.int64)

    def _update_often(self, count: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(
            lambda left, _: left > 0,
            lambda left, loss: (left - 1, loss + self._update()),
            (count, 0.0),
            parallel_iterations=1,
        )[1]

    def _update(self) -> tf.Tensor:
        experience, info = self._buffer.sample(self._batch_size, self._num_steps)
        loss, priorities = self._train(experience, weights_of(info))
        if priorities is not None:
            # A NaN loss gets its own error, after the call.
            priorities = tf.where(tf.math.is_finite(loss), priorities, 0.0)
            self._buffer.update_priorities(info.keys, priorities)  # type: ignore[attr-defined]
        return loss

    def _train_on(self, experience: Nest, weights: types.Tensor | None) -> tuple[tf.Tensor, Any]:
        return train_on(self._agent, self._prepare(experience), weights)


def weights_of(info: Any) -> tf.Tensor | None:
    return info.weights if isinstance(info, PrioritizedInfo) else None


def train_on(
    agent: TFAgent, experience: Nest, weights: types.Tensor | None
) -> tuple[tf.Tensor, Any]:
    """The loss and, where there are importance weights, the new priorities."""
    loss, extra = agent.train(experience, weights=weights)
    if weights is None:
        return loss, None
    if hasattr(extra, "priorities"):
        return loss, extra.priorities
    if not hasattr(extra, "td_error"):
        raise ValueError(
            f"{type(agent).__name__} reports neither priorities nor td_error, so it cannot use a "
            "prioritized buffer."
        )
    return loss, tf.reduce_max(tf.reshape(tf.abs(extra.td_error), [weights.shape[0], -1]), 1)


@runtime_checkable
class Cache(Protocol):
    """What a loop asks of a `LambdaReturnCache`."""

    @property
    def updates_per_refresh(self) -> int: ...

    def add_batch(self, items: Trajectory) -> Any: ...

    def refresh_due(self) -> tf.Tensor: ...

    def train(self) -> tf.Tensor: ...


class CacheLearner(Learner):
    """Follows a `LambdaReturnCache`'s own schedule."""

    def __init__(self, cache: Cache, warmup_steps: int) -> None:
        self._cache = cache
        self._warmup_steps = warmup_steps

    def add(self, rows: Trajectory) -> None:
        self._cache.add_batch(rows)

    def is_due(self, steps: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
        return self._cache.refresh_due() & (steps >= self._warmup_steps)

    def learn(
        self, steps: tf.Tensor, updates: tf.Tensor, now: TimeStep
    ) -> tuple[tf.Tensor, tf.Tensor]:
        count = self._cache.updates_per_refresh
        return tf.constant(count, tf.int64), self._cache.train() * count


class RolloutLearner(Learner):
    """Trains an on-policy agent on a full buffer, and empties it."""

    may_lag = False

    def __init__(self, agent: TFAgent, buffer: Replay, prepare: Callable[[Nest], Nest]) -> None:
        if not isinstance(buffer, SequenceReplayBuffer):
            raise ValueError(
                "An on-policy agent needs a SequenceReplayBuffer, whose max_length is the length "
                "of a rollout."
            )
        self._agent = agent
        self._buffer = buffer
        self._prepare = prepare

    def add(self, rows: Trajectory) -> None:
        self._buffer.add_batch(rows)

    def is_due(self, steps: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
        return self._buffer.num_frames() >= self._buffer.capacity

    def period(self, batch_size: int) -> float:
        return self._buffer.capacity / batch_size

    def learn(
        self, steps: tf.Tensor, updates: tf.Tensor, now: TimeStep
    ) -> tuple[tf.Tensor, tf.Tensor]:
        rows = self._buffer._full_ring() if _xla.is_compiling() else self._buffer.gather_all()
        self._buffer.clear()
        # The row to bootstrap from is made of the present time step. A stored one would have an
        # action from before this update, and so be off-policy in the next rollout.
        last = tf.nest.map_structure(lambda field: field[:, -1], rows)
        last = last._replace(step_type=now.step_type, observation=now.observation)
        joined = [
            tf.concat([stored, added[:, None]], axis=1)
            for stored, added in zip(tf.nest.flatten(rows), tf.nest.flatten(last))
        ]
        loss, _ = self._agent.train(self._prepare(tf.nest.pack_sequence_as(rows, joined)))
        return tf.constant(1, tf.int64), loss
