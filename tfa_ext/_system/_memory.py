"""The one guard against sizes for which the system would hang, or kill the process."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

# Asking the system for its free memory costs more than a small sample.
_ALWAYS_FITS = 2**26
# Less growth than this says more about the allocator than about one object's size.
_TELLING_BYTES = 2**25
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For versions 2 and 1: the limit, the use, and the part of that which the system can take back.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


class TooLargeError(ValueError):
    """`problem` says what does not fit, so that a caller can name its own argument instead."""

    def __init__(self, problem: str, argument: str = "") -> None:
        # Keras rebuilds an error from its message alone.
        super().__init__(f"{problem} Lower {argument}." if argument else problem)
        self.problem = problem


def available() -> int:
    """What the machine has free, or less where a container's or a job's limit comes first."""
    return min([psutil.virtual_memory().available, *_room_in_cgroups()])


def _room_in_cgroups() -> Iterator[int]:
    for line in _lines(_OWN_CGROUPS):
        _, controllers, path = line.split(":", 2)
        if controllers not in _CGROUP_FILES:
            continue
        *names, cache = _CGROUP_FILES[controllers]
        own = PurePosixPath(path.lstrip("/"))
        # A limit on any ancestor holds too, and a container sees its own group as the root.
        for folder in (_CGROUPS / controllers / group for group in (own, *own.parents)):
            limit, used = ("".join(_lines(folder / name)) for name in names)
            if limit.isdecimal() and used.isdecimal():
                statistics = dict(map(str.split, _lines(folder / "memory.stat")))
                yield max(int(limit) - int(used) + int(statistics.get(cache, 0)), 0)


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8").splitlines()
    except OSError:
        return []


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
