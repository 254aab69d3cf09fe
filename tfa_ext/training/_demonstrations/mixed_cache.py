"""Batches of λ-returns that are part demonstrations and part experience."""

from typing import Any

import tensorflow as tf

from tfa_ext.replay_buffers import LambdaReturnCache
from tfa_ext.replay_buffers._sequence.lambda_cache import CacheSample
from tfa_ext.training._demonstrations.mixture import Mixture, Share


class MixedCache:
    """Stands for a run's cache in its loop. Each refresh renews the demonstrations' returns too.

    Without an `own` cache it serves pretraining.
    """

    def __init__(
        self,
        agent: Any,
        own: LambdaReturnCache | None,
        shown: LambdaReturnCache,
        share: float,
        drawn: Share,
    ) -> None:
        self._agent, self._caches = agent, [cache for cache in (own, shown) if cache]
        self._mixture = Mixture(own and _Entries(own), _Entries(shown), share, drawn)
        self._batch_size = shown._batch_size
        self.updates_per_refresh: Any = shown.updates_per_refresh
        self.add_batch, self.refresh_due = self._caches[0].add_batch, self._caches[0].refresh_due

    def refresh(self) -> None:
        for cache in self._caches:
            cache.refresh()

    def can_sample(self) -> tf.Tensor:
        return tf.reduce_all([cache.can_sample() for cache in self._caches])

    def sample(self) -> CacheSample:
        return self._mixture.sample(self._batch_size, num_steps=1)[0]

    def train(self) -> tf.Tensor:
        return self._agent.train_on_cache(self)


class _Entries:
    """A cache, with the call by which a `Mixture` draws from a buffer."""

    def __init__(self, cache: LambdaReturnCache) -> None:
        self._cache = cache

    def sample(self, batch_size: int, _: int) -> tuple[CacheSample, None]:
        return self._cache._sample(batch_size), None
