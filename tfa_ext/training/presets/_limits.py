"""Refuses sizes that no memory can hold, and words errors as the user's settings."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import psutil

from tfa_ext.training.presets._setting import settings_of

# A float32 activation is held beside its gradient.
_BYTES_A_UNIT = 8
_MOST_UNITS = 2**24


def check_fits(needed: float, what: str, advice: str) -> None:
    available = psutil.virtual_memory().available
    if needed > available:
        raise ValueError(
            f"{what} would take {needed / 2**30:,.1f} GiB, but {available / 2**30:,.1f} GiB of "
            f"memory are free. Lower {advice}."
        )


def layer_sizes(preset: Any) -> dict[str, tuple[int, ...]]:
    """The settings that size layers, the one with the widest first."""
    sizes = {
        name: getattr(preset, name)
        for name, rule in settings_of(type(preset)).items()
        if name.endswith("_sizes") and rule.is_tuple and getattr(preset, name)
    }
    return dict(sorted(sizes.items(), key=lambda item: -max(item[1])))


def check_layers(preset: Any) -> None:
    """A recurrent state is allocated before any weight, whose size could be checked."""
    for name, sizes in layer_sizes(preset).items():
        if sum(sizes) > _MOST_UNITS:
            raise ValueError(f"{name} may add up to {_MOST_UNITS:,} units, not {sum(sizes):,}.")


def check_batch(preset: Any, spec: Any, rows: int, advice: str) -> None:
    """`rows` of `spec` go through the networks at once. The estimate is a lower bound."""
    import tensorflow as tf

    stored = sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in tf.nest.flatten(spec))
    units = sum(map(sum, layer_sizes(preset).values()))
    check_fits(rows * (stored + _BYTES_A_UNIT * units), f"A batch of {rows:,} rows", advice)


def in_settings_words(preset: Any, message: str) -> str:
    return re.sub(r"\w+", lambda word: preset.inner_names.get(word[0], word[0]), message)


@contextlib.contextmanager
def reworded_errors(preset: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(in_settings_words(preset, str(error))) from None
