"""Refuses sizes that no memory can hold, by the names of their settings."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tfa_ext._system import _memory
from tfa_ext._system._setting import settings_of
from tfa_ext.training.presets._base import Preset

# A float32 activation is held beside its gradient.
_BYTES_A_UNIT = 8
_MOST_UNITS = 2**24


def layer_sizes(preset: Preset) -> dict[str, tuple[int, ...]]:
    """The settings that size layers, the one with the widest first."""
    sizes = {
        name: getattr(preset, name)
        for name, rule in settings_of(type(preset)).items()
        if name.endswith("_sizes") and rule.is_tuple and getattr(preset, name)
    }
    return dict(sorted(sizes.items(), key=lambda item: -max(item[1])))


def check_layers(preset: Preset) -> None:
    """A recurrent state is allocated before any weight, whose size could be checked."""
    for name, sizes in layer_sizes(preset).items():
        if sum(sizes) > _MOST_UNITS:
            raise ValueError(f"{name} may add up to {_MOST_UNITS:,} units, not {sum(sizes):,}.")


def check_batch(preset: Preset, spec: Any, rows: int, advice: str) -> None:
    """`rows` of `spec` go through the networks at once. The estimate is a lower bound."""
    import tensorflow as tf

    stored = sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in tf.nest.flatten(spec))
    units = sum(map(sum, layer_sizes(preset).values()))
    _memory.check_fits(rows * (stored + _BYTES_A_UNIT * units), f"A batch of {rows:,} rows", advice)


def glossed(preset: Preset, message: str) -> str:
    """A buffer's `message`, with the settings behind the arguments that it names."""
    pairs = [f"{name} is {own}" for name, own in preset.inner_names.items() if name in message]
    return f"{message} In a run, {' and '.join(pairs)}." if pairs else message


@contextlib.contextmanager
def sized_by(preset: Preset, setting: str) -> Iterator[None]:
    """Around the making of a buffer, whose size that setting gives."""
    try:
        yield
    except _memory.TooLargeError as error:
        raise _memory.TooLargeError(error.problem, setting) from None
    except ValueError as error:
        raise ValueError(glossed(preset, str(error))) from None
