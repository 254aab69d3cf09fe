"""Scores a policy on episodes of its own."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import TimeStep

from tfa_ext._tf import _draws, _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.shapes import _padding
from tfa_ext.training import _randomness
from tfa_ext.training._evaluation.scores import Episode, Evaluation, summarize
from tfa_ext.training._loop.bridge import bridge_to
from tfa_ext.training._rounds import whole_round

MOST_ENVS = 16
"""More episodes than this are played in rounds."""


class _Returns(NamedTuple):
    """So far, for each member. `weight` is the discount of the next reward."""

    total: tf.Tensor
    discounted: tf.Tensor
    weight: tf.Tensor


class Evaluator:
    """Plays one episode in each environment of a batch, so that short ones are not favoured."""

    def __init__(
        self,
        env: PyEnvironment | TFEnvironment,
        policy: TFPolicy,
        max_steps: int,
        gamma: float = 1.0,
    ) -> None:
        self._bridge = bridge_to(env)
        if self._bridge.batch is None:
            raise ValueError("Evaluation needs a batch from environments.load.")
        self._batch, self._policy, self._gamma = self._bridge.batch, policy, gamma
        self._max_steps = max_steps
        self._play = tf.function(self._play_once, autograph=False)

    def evaluate(self, episodes: int, seed: int, max_steps: int | None = None) -> Evaluation:
        max_steps = max_steps or self._max_steps
        return summarize(list(self.episodes(episodes, seed, max_steps)), max_steps)

    def episodes(self, count: int, seed: int, max_steps: int | None = None) -> Iterator[Episode]:
        """Episode `i` has the seed `seed + i`."""
        if count < 1:
            raise ValueError(f"episodes must be at least 1, not {count}.")
        for done in range(0, count, self._bridge.batch_size):
            play = functools.partial(self._round, seed + done, max_steps or self._max_steps)
            yield from whole_round(self._batch, play, count - done)

    def _round(self, seed: int, max_steps: int) -> list[Episode]:
        bridge, batch = self._bridge, self._batch
        bridge.env.seed(seed)
        first = bridge.reset()
        running, (totals, discounted, _), fault = bridge.call(
            self._play, first, tf.constant(seed, tf.int64), tf.constant(max_steps)
        )
        bridge.raise_for(int(fault))
        leaves = [leaf.numpy() for leaf in tf.nest.flatten(first.observation)]
        starts = [tf.nest.pack_sequence_as(first.observation, row) for row in zip(*leaves)]
        played = (
            totals.numpy().tolist(),
            discounted.numpy().tolist(),
            starts,
            running.numpy().tolist(),
        )
        endings = batch.first_successes(), batch.first_attempt_returns(), batch.first_metrics()
        return [Episode(*fields) for fields in zip(*played, *endings)]

    def _observe(self, before: TimeStep, action: Nest, after: TimeStep) -> None:
        """Is given each step, inside the graph."""

    def _play_once(
        self, time_step: TimeStep, seed: tf.Tensor, max_steps: tf.Tensor
    ) -> tuple[tf.Tensor, _Returns, Any]:
        # A user's policy may sample. Ours draw from a key, so that a seed repeats their actions.
        _randomness.seed_graph(0)
        size = self._bridge.batch_size

        def body(
            now: tf.Tensor, time_step: TimeStep, state: Nest, running: tf.Tensor, returns: _Returns
        ) -> Any:
            with _draws.keyed(_draws.key(seed, now)):
                action = self._policy.action(time_step, state)
            before, time_step = time_step, self._bridge.step(action.action)
            self._observe(before, action.action, time_step)
            reward = tf.cast(tf.where(running, time_step.reward, 0.0), tf.float64)
            returns = _Returns(
                returns.total + reward,
                returns.discounted + returns.weight * reward,
                returns.weight * self._gamma * tf.cast(time_step.discount, tf.float64),
            )
            running &= tf.not_equal(time_step.step_type, _padding.LAST)
            if (fault := self._bridge.fault(time_step)) is not None:
                running &= tf.equal(fault, 0)
            return now + 1, time_step, _like(state, action.state), running, returns

        state = _graph.plain(self._policy.get_initial_state(size))
        state = tf.nest.map_structure(
            lambda part: tf.ensure_shape(part, [size, *part.shape[1:]]), state
        )
        zeros = tf.zeros(size, tf.float64)
        _, last, _, running, returns = tf.while_loop(
            lambda now, _, __, running, ___: (now < max_steps) & tf.reduce_any(running),
            body,
            (0, time_step, state, tf.ones(size, tf.bool), _Returns(zeros, zeros, zeros + 1)),
            parallel_iterations=1,
        )
        fault = self._bridge.fault(last)
        return running, returns, 0 if fault is None else fault


def _like(state: Any, new_state: Any) -> Any:
    """`new_state` in the structure and static shapes of `state`, which a saved policy forgets."""
    parts = map(
        tf.ensure_shape, tf.nest.flatten(new_state), [p.shape for p in tf.nest.flatten(state)]
    )
    return tf.nest.pack_sequence_as(state, list(parts))
