"""Makes a network's own layer from what a user gave as `encoder=` or `cell=`."""

import copy
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfa_ext._system import _imports

LayerSource: TypeAlias = tf.keras.layers.Layer | Callable[[Any], tf.keras.layers.Layer] | str
"""A layer to copy, a class or a function that makes one, or its name."""

_IN_USE: weakref.WeakSet[tf.keras.layers.Layer] = weakref.WeakSet()


def own_layer(given: LayerSource, argument: Any, role: str) -> tf.keras.layers.Layer:
    """A layer that no other network has: a factory's result for `argument`, or a layer's copy.

    `Network.copy` passes the same constructor arguments again, so a layer that was used as it
    came would tie a target network's weights to the online ones.
    """
    layer = new_layer(given, argument, role)
    if layer in _IN_USE:
        raise ValueError(
            f"The {role} factory gave the layer {layer.name!r} to two networks, which would then "
            "share weights. Make a new layer in each call, or pass the layer itself to be copied."
        )
    _IN_USE.add(layer)
    return layer


def new_layer(given: LayerSource, argument: Any, role: str) -> tf.keras.layers.Layer:
    if isinstance(given, str):
        given = _imports.resolve(given, role)
    if isinstance(given, tf.keras.layers.Layer):
        return _copy(given, role)
    if not callable(given):
        raise TypeError(
            f"{role} must be a class, a function, a Keras layer or 'module:Class', not {given!r}."
        )
    layer = given(argument)
    if not isinstance(layer, tf.keras.layers.Layer):
        raise TypeError(f"The {role} factory {given!r} must return a Keras layer, not {layer!r}.")
    return layer


def _copy(layer: tf.keras.layers.Layer, role: str) -> tf.keras.layers.Layer:
    """Weights that exist already, such as pretrained ones, are copied too."""
    advice = f"Pass a class or a function that makes a new {role} for each network."
    try:
        duplicate = copy.deepcopy(layer)
    except Exception as error:
        raise ValueError(
            f"The {role} {layer.name!r} cannot be copied: {error}. {advice}"
        ) from error
    originals = {id(part) for part in (layer, *layer.submodules)}
    if any(id(part) in originals for part in (duplicate, *duplicate.submodules)):
        raise ValueError(f"A copy of the {role} {layer.name!r} shares its layers. {advice}")
    return duplicate
