"""The one guard against sizes for which the system would hang, or kill the process."""

import psutil

# Asking the system for its free memory costs more than a small sample.
_ALWAYS_FITS = 2**26
# Less growth than this says more about the allocator than about one object's size.
_TELLING_BYTES = 2**25


class TooLargeError(ValueError):
    """`problem` says what does not fit, so that a caller can name its own argument instead."""

    def __init__(self, problem: str, argument: str) -> None:
        super().__init__(f"{problem} Lower {argument}.")
        self.problem = problem


def available() -> int:
    return psutil.virtual_memory().available


def check_fits(needed: float, what: str, argument: str, held: int = 0) -> None:
    """Refuses `needed` bytes, of which the process has taken `held` already."""
    if needed > _ALWAYS_FITS and needed > (free := available() + held):
        raise TooLargeError(
            f"{what} would take {needed / 2**30:,.1f} GiB, but {free / 2**30:,.1f} GiB of memory "
            "are free.",
            argument,
        )


class Projection:
    """Judges the memory of `count` objects by the first few, before most of them are built."""

    def __init__(self, count: int, argument: str) -> None:
        self._count, self._argument = count, argument
        self._process = psutil.Process()
        self._start = self._process.memory_info().rss

    def check(self, built: int) -> None:
        """`built` counts the objects that were made since this one was."""
        grown = self._process.memory_info().rss - self._start
        if grown > _TELLING_BYTES and built < self._count:
            what = f"{self._argument}={self._count:,}"
            check_fits(grown / built * self._count, what, self._argument, grown)
