"""The memory cells, one to a file, and the names that `cell=` knows them by."""

import functools
from collections.abc import Callable

from tfa_ext._system import _defaults
from tfa_ext.networks._cells._attention import AttentionCell
from tfa_ext.networks._cells._base import MemoryCell
from tfa_ext.networks._cells._classic import Gru, Lstm, twice_differentiable
from tfa_ext.networks._cells._clock import Clock
from tfa_ext.networks._cells._combined import Combined
from tfa_ext.networks._cells._delta import Delta
from tfa_ext.networks._cells._ffm import Ffm
from tfa_ext.networks._cells._hybrid import Hybrid
from tfa_ext.networks._cells._keras import KerasCell
from tfa_ext.networks._cells._linear import LinearCell
from tfa_ext.networks._cells._lru import Lru
from tfa_ext.networks._cells._min_gru import MinGru
from tfa_ext.networks._cells._tally import Tally
from tfa_ext.networks._cells._tape import Tape
from tfa_ext.networks._parts import LayerSource, own_layer

__all__ = [
    "CELLS",
    "AttentionCell",
    "Combined",
    "LinearCell",
    "MemoryCell",
    "check_name",
    "make",
    "twice_differentiable",
]

CELLS: dict[str, Callable[..., MemoryCell]] = {
    "lstm": Lstm,
    "gru": Gru,
    "lru": Lru,
    "min_gru": functools.partial(MinGru, floats_per_gate=4),
    "ffm": Ffm,
    "hybrid": Hybrid,
    "attention": AttentionCell,
    "delta": Delta,
    "clock": Clock,
    "tally": Tally,
    "tape": Tape,
    "combined": lambda size: Combined(size, Clock(8)),
    "taped": lambda size, **reach: Combined(size, Tape(4, **reach)),
}


def check_name(cell: LayerSource) -> None:
    if isinstance(cell, str) and ":" not in cell and cell not in CELLS:
        raise ValueError(
            f"cell must be 'module:Class', a class, or a name: 'lstm' or 'gru', or one of "
            f"{list(CELLS)[2:]} for long memory. It is {cell!r}."
        )


def make(cell: LayerSource, size: int, reach: int | None = None) -> MemoryCell:
    """A new layer of memory, from anything that `cell=` accepts."""
    if reach is not None:
        if cell not in _defaults.Memory.with_reach:
            raise ValueError(f"reach is that of a tape, and cell={cell!r} has none. Leave it out.")
        return CELLS[str(cell)](size, reach=reach)
    layer = own_layer(CELLS.get(cell, cell) if isinstance(cell, str) else cell, size, "cell")
    if isinstance(layer, MemoryCell):
        return layer
    if not hasattr(layer, "state_size"):
        raise TypeError(
            f"cell must give a MemoryCell or a Keras RNN cell, not a {type(layer).__name__}. "
            "For example, use tf.keras.layers.GRUCell in place of tf.keras.layers.GRU."
        )
    return KerasCell(size, layer)
