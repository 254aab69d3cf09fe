"""What differs between installations: versions that clash, and the optional packages."""

import importlib
import os
import re
import sys
import warnings
from importlib import metadata
from typing import Any


def _version(package: str) -> tuple[int, ...]:
    """The first two numbers, or `()` if it is not installed."""
    try:
        return tuple(map(int, re.findall(r"\d+", metadata.version(package))[:2]))
    except metadata.PackageNotFoundError:
        return ()


def select_keras_2() -> None:
    """Points `tf.keras` at Keras 2, the only one that TF-Agents can import."""
    # Beside Keras 2 the variable is harmful: TensorFlow 2.15 then demands tf-keras.
    if _version("keras") >= (3,):
        if "tensorflow" in sys.modules and "TF_USE_LEGACY_KERAS" not in os.environ:
            warnings.warn(
                "TensorFlow was imported first, so tf.keras may be Keras 3, on which TF-Agents' "
                "networks and agents fail. Put `import tfa_ext` before `import tensorflow`.",
                stacklevel=3,
            )
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")


def check_numpy() -> None:
    """Installers accept this pair, which crashes the process at its first tensor."""
    if _version("tensorflow") >= (2, 22) and () < _version("numpy") < (2, 0):
        raise ImportError(
            "TensorFlow 2.22 crashes beside NumPy 1. Run: pip install 'numpy>=2,<2.4'"
        )


def keeps_programs() -> bool:
    """Whether XLA can store what it compiles for a CPU. In 2.15, asking for that breaks it."""
    return _version("tensorflow") >= (2, 22)


def select_python_wrapt() -> None:
    """TensorFlow wraps dicts with wrapt, whose C version a newer typing-extensions cannot inspect.

    Exporting a policy then fails. wrapt reads the variable once, when TensorFlow imports it.
    """
    if _version("typing-extensions") >= (4, 6) and () < _version("wrapt") < (2, 0):
        os.environ.setdefault("WRAPT_DISABLE_EXTENSIONS", "true")


def check_export() -> None:
    """Raises before training the error that its export would end in."""
    tf = importlib.import_module("tensorflow")
    module = tf.Module()
    module.tracked = {}
    try:
        isinstance(module.tracked, tf.types.experimental.SupportsTracingProtocol)
    except TypeError as error:
        raise ImportError(
            "No policy can be exported, since this typing-extensions clashes with TensorFlow's "
            "wrapt. Put `import tfa_ext` before `import tensorflow`, or start Python with "
            "WRAPT_DISABLE_EXTENSIONS=true, or run: pip install typing-extensions==4.5.0"
        ) from error


def how_to_install(*extras: str) -> str:
    """From the source, since no index has this package."""
    return f"In tfa_ext's source folder, run: pip install '.[{','.join(extras)}]'"


def require(module: str, extra: str) -> Any:
    """Imports an optional module, or raises an error that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, which is not installed. {how_to_install(extra)}"
        ) from error


def require_reverb() -> Any:
    try:
        return require("reverb", "reverb")
    except Exception as error:
        if isinstance(error.__cause__, ModuleNotFoundError):
            raise
        raise ImportError(
            f"Reverb does not load here: {error}. It needs Linux, Python 3.10 or 3.11, and "
            "TensorFlow 2.15."
        ) from error
