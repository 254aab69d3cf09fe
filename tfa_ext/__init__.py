"""Replay buffers, recurrent agents and training tools for TF-Agents.

Subpackages load on first use, so importing `tfa_ext` does not import TensorFlow.
"""

import lazy_loader

from tfa_ext._system import _threads, _versions

__version__ = "0.3.0"

_SUBMODULES = (
    "agents",
    "datasets",
    "environments",
    "networks",
    "policies",
    "replay_buffers",
    "reports",
    "returns",
    "shapes",
    "training",
)

_versions.check_numpy()
_versions.select_keras_2()
_versions.select_python_wrapt()
_threads.keep_a_second_thread()


__getattr__, __dir__, _ = lazy_loader.attach(__name__, _SUBMODULES)
