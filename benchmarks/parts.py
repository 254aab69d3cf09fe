"""The default cell without one of its parts, for --cell=benchmarks.parts:NoDelta and the like."""

from tfa_ext.networks import _cells


def without(kind: type) -> type:
    class Fewer(_cells.Combined):
        def __init__(self, size: int) -> None:
            super().__init__(size)
            self.parts = [part for part in self.parts if not isinstance(part, kind)]

    return Fewer


NoDelta, NoClock, NoTally = map(without, (_cells.Delta, _cells.Clock, _cells.Tally))
