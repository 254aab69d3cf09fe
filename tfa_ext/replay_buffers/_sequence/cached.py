"""A sequence buffer that draws from a λ-return cache of its own, for a loop that only samples."""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.trajectories import Trajectory
from tf_agents.typing import types

from tfa_ext._system import _defaults
from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.replay_buffers._core import datasets, storage
from tfa_ext.replay_buffers._sequence.buffer import SequenceReplayBuffer
from tfa_ext.replay_buffers._sequence.lambda_cache import LambdaReturnCache


class CachedReturns(NamedTuple):
    """The `policy_info` of `[B, T]` rows that bring their targets, and so need no successor."""

    returns: tf.Tensor
    valid: tf.Tensor
    info: Nest


def with_returns(rows: Trajectory, returns: Any, valid: Any) -> Trajectory:
    return rows._replace(policy_info=CachedReturns(returns, valid, rows.policy_info))


class CachedBuffer(SequenceReplayBuffer):
    """Refreshes its cache whenever `cache_size` steps have been drawn from that.

    With another `num_steps` than an entry's, it gives plain windows.
    """

    def __init__(
        self, agent: TFAgent, num_envs: int, max_length: int, entry_length: int, **options: Any
    ) -> None:
        shape = _defaults.Cache.batch_size, entry_length
        super().__init__(
            agent.collect_data_spec, num_envs, max_length, sample_shape=shape, **options
        )
        cache = LambdaReturnCache(
            self, agent, num_steps=entry_length, refresh_period=1, seed=options.get("seed")
        )
        with tf.device(self.device):
            drawn = storage.variable("drawn_steps")
        self._entry_length = entry_length
        # A function keeps them out of checkpoints. Entries are rebuilt at the next draw.
        self._cache = lambda: (cache, drawn)

    @_graph.no_autograph
    def sample(
        self, batch_size: types.Int | None = None, num_steps: int | None = None
    ) -> tuple[Nest, Any]:
        size, length = self._check_request(*self._or_own_shape(batch_size, num_steps))
        if length != self._entry_length:
            return super().sample(size, length)
        cache, drawn = self._cache()

        def refresh() -> None:
            cache._refresh()
            drawn.assign(0)

        def draw() -> Trajectory:
            is_used_up = drawn >= _defaults.Cache.cache_size
            _graph.when(is_used_up | ~cache._entries.any_live(), refresh)
            drawn.assign_add(tf.cast(size * length, tf.int64))
            return with_returns(*cache._sample(size))

        return self._access.run(draw, key=None if tf.is_tensor(size) else ("cached", size)), ()

    def _can_sample(self, num_steps: int | None) -> tf.Tensor:
        if num_steps != self._entry_length:
            return super()._can_sample(num_steps)
        return self._ring.head > _defaults.Cache.block_size

    def _own_dataset(self, draw: Any, key: Any) -> tf.data.Dataset:
        """A refresh runs the agent's network, which may need the default executor."""
        return self._access.built_once(lambda: datasets.endless_dataset(draw), key)
