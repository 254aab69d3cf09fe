"""Training: runs that log, resume and export, the presets that they build, and the fused loop.

The names load on first use, so that the command line can read settings without TensorFlow.
"""

from typing import TYPE_CHECKING

import lazy_loader

from tfa_ext.training import presets
from tfa_ext.training._storage.records import EvalRow

if TYPE_CHECKING:
    from tfa_ext.training._baseline import Baseline
    from tfa_ext.training._callbacks import Callback, StopAtReturn
    from tfa_ext.training._evaluation.scores import Comparison, Evaluation
    from tfa_ext.training._judging import compare, estimate, evaluate
    from tfa_ext.training._logs.estimates import Estimate
    from tfa_ext.training._lookback.profile import MemoryProfile
    from tfa_ext.training._loop.fused import FusedLoop
    from tfa_ext.training._loop.progress import Progress
    from tfa_ext.training._run import Run

__all__ = [
    "Baseline",
    "Callback",
    "Comparison",
    "Estimate",
    "EvalRow",
    "Evaluation",
    "FusedLoop",
    "MemoryProfile",
    "Progress",
    "Run",
    "StopAtReturn",
    "compare",
    "estimate",
    "evaluate",
    "presets",
]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "_baseline": ["Baseline"],
        "_callbacks": ["Callback", "StopAtReturn"],
        "_evaluation.scores": ["Comparison", "Evaluation"],
        "_judging": ["compare", "estimate", "evaluate"],
        "_logs.estimates": ["Estimate"],
        "_lookback.profile": ["MemoryProfile"],
        "_loop.fused": ["FusedLoop"],
        "_loop.progress": ["Progress"],
        "_run": ["Run"],
    },
)
