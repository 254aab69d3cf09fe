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


def require(module: str, extra: str) -> Any:
    """Imports an optional module, or raises an error that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, which is not installed. Run: pip install 'tfa-ext[{extra}]'"
        ) from error
