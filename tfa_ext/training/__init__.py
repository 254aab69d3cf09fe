"""Training: the fused loop, and runs that log, resume and export.

The names load on first use, so that the command line can read settings without TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfa_ext.training._loop import FusedLoop
    from tfa_ext.training._run import Run

__all__ = ["FusedLoop", "Run"]

_HOMES = {"FusedLoop": "_loop", "Run": "_run"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
