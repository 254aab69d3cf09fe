"""Scores a policy on episodes of its own."""

import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.policies import TFPolicy

from tfa_ext._tf import _graph
from tfa_ext.shapes import _padding
from tfa_ext.training import _randomness
from tfa_ext.training._loop.bridge import bridge_to

MOST_ENVS = 16
"""More episodes than this are played in rounds."""


class Evaluation(NamedTuple):
    """The score of a greedy policy.

    Attributes:
      mean: The mean return.
      std: The returns' (population) deviation.
      returns: Each episode's return.
      success_rate: The share of episodes that ended with `info["is_success"]` or
        `info["success"]`, or `None` where the environment reports neither.
      attempt_returns: Under `attempts`, the mean return of the first attempt, the second and so on.
    """

    mean: float
    std: float
    returns: tuple[float, ...]
    success_rate: float | None = None
    attempt_returns: tuple[float, ...] = ()


class Evaluator:
    """Plays one episode in each environment of a batch, so that short ones are not favoured."""

    def __init__(
        self,
        env: PyEnvironment | TFEnvironment,
        policy: TFPolicy,
        max_steps: int,
        observer: Callable[..., None] | None = None,
    ) -> None:
        """`observer` is given each time step, its action and the next one, inside the graph."""
        self._observer = observer or (lambda *_: None)
        self._bridge = bridge_to(env)
        self._policy = policy
        self._max_steps = max_steps
        self._play = tf.function(self._play_once, autograph=False)

    def evaluate(self, episodes: int, seed: int, max_steps: int | None = None) -> Evaluation:
        """Episode `i` has the seed `seed + i`."""
        cut_at = max_steps or self._max_steps
        if episodes < 1:
            raise ValueError(f"episodes must be at least 1, not {episodes}.")
        returns: list[float] = []
        successes: list[bool | None] = []
        unfinished: list[bool] = []
        attempts: list[Sequence[float]] = []
        while len(returns) < episodes:
            self._bridge.env.seed(seed + len(returns))
            running, totals, fault = self._bridge.call(
                self._play, self._bridge.reset(), tf.constant(cut_at)
            )
            self._bridge.raise_for(int(fault))
            unfinished += running.numpy().tolist()
            returns += totals.numpy().tolist()
            successes += self._bridge.batch.first_successes() if self._bridge.batch else []
            attempts += self._bridge.batch.first_attempt_returns() if self._bridge.batch else []
        returns, successes = returns[:episodes], successes[:episodes]
        if cut := sum(unfinished[:episodes]):
            warnings.warn(
                f"{cut} of {episodes} evaluation episodes had not ended after eval_max_steps="
                f"{cut_at}, and count with their return so far.",
                stacklevel=1,
            )
        rate = successes.count(True) / episodes if set(successes) - {None} else None
        by_attempt = tuple(map(statistics.fmean, zip(*filter(None, attempts[:episodes]))))
        mean, std = float(np.mean(returns)), float(np.std(returns))
        return Evaluation(mean, std, tuple(returns), rate, by_attempt)

    def _play_once(self, time_step: Any, max_steps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, Any]:
        # A user's policy may sample.
        _randomness.seed_graph(0)
        size = self._bridge.batch_size

        def body(time_step: Any, state: Any, running: tf.Tensor, returns: tf.Tensor) -> Any:
            action = self._policy.action(time_step, state)
            before, time_step = time_step, self._bridge.step(action.action)
            self._observer(before, action.action, time_step)
            returns += tf.cast(tf.where(running, time_step.reward, 0.0), tf.float64)
            running &= tf.not_equal(time_step.step_type, _padding.LAST)
            if (fault := self._bridge.fault(time_step)) is not None:
                running &= tf.equal(fault, 0)
            return time_step, _like(state, action.state), running, returns

        state = _graph.plain(self._policy.get_initial_state(size))
        state = tf.nest.map_structure(
            lambda part: tf.ensure_shape(part, [size, *part.shape[1:]]), state
        )
        last, _, running, returns = tf.while_loop(
            lambda _, __, running, ___: tf.reduce_any(running),
            body,
            (time_step, state, tf.ones(size, tf.bool), tf.zeros(size, tf.float64)),
            parallel_iterations=1,
            maximum_iterations=max_steps,
        )
        fault = self._bridge.fault(last)
        return running, returns, 0 if fault is None else fault


def _like(state: Any, new_state: Any) -> Any:
    """`new_state` in the structure and static shapes of `state`, which a saved policy forgets."""
    parts = map(
        tf.ensure_shape, tf.nest.flatten(new_state), [p.shape for p in tf.nest.flatten(state)]
    )
    return tf.nest.pack_sequence_as(state, list(parts))
