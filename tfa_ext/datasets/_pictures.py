"""Fields that are stored as one picture file a row.

Each release of Minari has its own rule for which fields those are. So we read by what is stored,
and write only what every release reads alike.
"""

import io
from typing import Any

import numpy as np
from PIL import Image

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
# No picture file is shorter.
_FEWEST_BYTES = 60
_LEAST_SIDE = 32


class UnreadableError(ValueError):
    """The dataset is as its writer left it, so another copy would not help."""


def is_picture_to_some(space: Any) -> bool:
    """Minari 0.5.3's rule, which is the widest."""
    shape = space.shape or ()
    is_large = len(shape) in (2, 3) and min(shape[:2]) >= _LEAST_SIDE
    has_bytes = space.dtype == np.uint8 and hasattr(space, "low")
    return bool(is_large and has_bytes and (space.low == 0).all() and (space.high == 255).all())


def is_picture_to_all(space: Any) -> bool:
    return is_picture_to_some(space) and space.shape[2:] in ((), (3,))


def as_png(pixels: np.ndarray) -> np.ndarray:
    """Minari expects a picture file, and reads a lossless one just as well as its own JPEG."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return np.frombuffer(file.getvalue(), np.uint8)


def decoded(stored: np.ndarray, space: Any, name: str) -> np.ndarray:
    """The rows of a field: `stored` itself, unless those are picture files."""
    is_bytes = stored.dtype == object or (stored.dtype == np.uint8 and stored.ndim == 2)
    if not (is_bytes and len(stored) and all(map(_is_file, stored))):
        return stored
    if stored[0].tobytes().startswith(_JPEG) and not (space and is_picture_to_some(space)):
        raise UnreadableError(
            f"`{name}` holds numbers that Minari 0.5.3 took for a picture and stored as JPEG, "
            "which has changed them. Write the episodes with datasets.write, or with a later "
            "Minari."
        )
    files = (io.BytesIO(row.tobytes()) for row in stored)
    return np.stack([np.asarray(Image.open(file, formats=("PNG", "JPEG"))) for file in files])


def _is_file(row: Any) -> bool:
    is_long = isinstance(row, np.ndarray) and len(row) >= _FEWEST_BYTES
    return is_long and row[:4].tobytes().startswith((_JPEG, _PNG))
