"""Refuses a batch of environments that memory cannot hold, before most of it is built."""

import psutil

MOST_ENVS = 2**20
# Less growth than this says more about the allocator than about one environment's size.
_TELLING_BYTES = 2**25


class MemoryWatch:
    """Projects the memory of `num_envs` environments from that of the first few."""

    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._process = psutil.Process()
        self._start = self._process.memory_info().rss
        self._available = psutil.virtual_memory().available

    def check(self, built: int) -> None:
        """`built` counts the environments that were made since this watch was."""
        grown = self._process.memory_info().rss - self._start
        needed = grown / built * self._num_envs
        if grown > _TELLING_BYTES and built < self._num_envs and needed > self._available:
            raise ValueError(
                f"num_envs={self._num_envs:,} would take about {needed / 2**30:,.1f} GB of memory, "
                f"and {self._available / 2**30:,.1f} GB is available. Lower num_envs to "
                f"{self._available * built // grown:,} or less."
            )
