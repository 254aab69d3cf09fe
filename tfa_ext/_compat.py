"""What differs between installations: the Keras version and the optional packages."""

import importlib
import os
import sys
import warnings
from importlib import metadata
from typing import Any


def select_keras_2() -> None:
    """Points `tf.keras` at Keras 2, the only one that TF-Agents can import."""
    try:
        major = int(metadata.version("keras").split(".")[0])
    except metadata.PackageNotFoundError:
        return
    # Beside Keras 2 the variable is harmful: TensorFlow 2.15 then demands tf-keras.
    if major >= 3:
        if "tensorflow" in sys.modules and "TF_USE_LEGACY_KERAS" not in os.environ:
            warnings.warn(
                "TensorFlow was imported first, so tf.keras may be Keras 3, on which TF-Agents' "
                "networks and agents fail. Put `import tfa_ext` before `import tensorflow`.",
                stacklevel=3,
            )
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")


def check_numpy() -> None:
    """Installers accept this pair, which crashes the process at its first tensor."""
    try:
        tensorflow, numpy = (
            tuple(map(int, metadata.version(name).split(".")[:2]))
            for name in ("tensorflow", "numpy")
        )
    except metadata.PackageNotFoundError:
        return
    if tensorflow >= (2, 22) and numpy < (2, 0):
        raise ImportError(
            "TensorFlow 2.22 crashes beside NumPy 1. Run: pip install 'numpy>=2,<2.4'"
        )


def require(module: str, extra: str) -> Any:
    """Imports an optional module, or raises an error that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, which is not installed. Run: pip install 'tfa-ext[{extra}]'"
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
