"""Decides how a field of an observation is read, from its shape and bounds."""

import math
from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

MOST_CATEGORIES = 64
SMALLEST_IMAGE = 5
SMALLEST_PICTURE = 28
# An optimiser visits every row of a table in every update.
MOST_ROWS = 2**16
# Up to here, one dense layer over all cells costs far less than a convolution.
_MOST_CELLS_FLAT = 49
_NAMELESS_RANGE = 2**31 - 1

Values = Literal["floats", "pixels", "flags", "one-hot", "embedded", "embedded and scaled"]


class Plan(NamedTuple):
    values: Values
    # The axis of the height, with the width after it, if the field is convolved.
    height_axis: int | None = None
    # Multiplies floats and pixels.
    scale: float = 1.0

    @property
    def is_symbol(self) -> bool:
        return self.values in ("one-hot", "flags") and self.height_axis is None

    def __str__(self) -> str:
        if self.height_axis is None:
            return self.values
        return f"{self.values}, convolved over axes {self.height_axis} and {self.height_axis + 1}"


def plan(spec: tf.TensorSpec, embed: bool = True) -> Plan:
    """Without `embed`, integers are one-hot or numbers, and images have their channels last."""
    shape, (low, count) = tuple(spec.shape), value_range(spec)
    if not embed:
        axis = 0 if len(shape) == 3 and min(shape[:2]) >= SMALLEST_IMAGE else None
        if axis is None and spec.dtype.is_integer and count <= MOST_CATEGORIES:
            return Plan("one-hot")
        if spec.dtype == tf.uint8 and low + count == 256:
            return Plan("pixels", axis, 1 / 255)
        return Plan("flags" if (low, count) == (0, 2) else "floats", axis)
    axis = _height_axis(shape)
    sides = () if axis is None else shape[axis : axis + 2]
    values = _values(spec, sides)
    if len(shape) == 2 and values in ("floats", "one-hot", "flags"):
        # As likely a table as a picture.
        axis = None
    if values not in ("floats", "pixels") and math.prod(sides) <= _MOST_CELLS_FLAT:
        axis = None
    return Plan(values, axis, 1 / (count - 1) if values == "pixels" else 1.0)


def needs_embedding(spec: tf.TensorSpec) -> bool:
    return plan(spec) != plan(spec, embed=False)


def value_range(spec: tf.TensorSpec) -> tuple[int, float]:
    """The lowest value and the number of values."""
    if spec.dtype == tf.bool:
        return 0, 2
    if not spec.dtype.is_integer:
        return 0, math.inf
    low = int(np.min(getattr(spec, "minimum", spec.dtype.min)))
    return low, int(np.max(getattr(spec, "maximum", spec.dtype.max))) - low + 1


def _values(spec: tf.TensorSpec, sides: tuple[int, ...]) -> Values:
    (low, count), size = value_range(spec), spec.shape.num_elements()
    is_grid = bool(sides) and spec.shape.rank > 2
    if spec.dtype == tf.bool or (is_grid and (low, count) == (0, 2)):
        return "flags"
    if count <= MOST_CATEGORIES:
        planes = count * size // math.prod(sides) if is_grid else 0
        return "embedded" if planes > 2 * MOST_CATEGORIES else "one-hot"
    if not spec.shape.rank and count < _NAMELESS_RANGE:
        return "embedded"
    is_large = bool(sides) and min(sides) >= SMALLEST_PICTURE
    if (low, count) == (0, 2**8) and (spec.dtype == tf.uint8 or is_large):
        return "pixels"
    if (low, count) == (0, 2**16) and is_large:
        return "pixels"
    # A spec does not say whether these are codes or amounts, so the network gets both readings.
    return "embedded and scaled" if count <= MOST_ROWS else "floats"


def _height_axis(shape: tuple[int, ...]) -> int | None:
    if len(shape) == 4:
        axis = _height_axis(shape[1:])
        return None if axis is None else axis + 1
    if len(shape) == 3 and min(shape[1:]) >= SMALLEST_IMAGE:
        first, middle, last = shape
        squarer = abs(math.log(middle / last)) < abs(math.log(first / middle))
        if first < SMALLEST_IMAGE or (squarer and (middle == last or first < min(middle, last))):
            return 1
    return 0 if len(shape) in (2, 3) and min(shape[:2]) >= SMALLEST_IMAGE else None
