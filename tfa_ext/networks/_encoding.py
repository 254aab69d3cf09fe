"""Turns any nest of observations into one vector."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.specs import tensor_spec

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks import _dense
from tfa_ext.networks._encoder import Encoder
from tfa_ext.networks._fields import FieldEncoder
from tfa_ext.networks._parts import LayerSource, own_layer
from tfa_ext.shapes import _batching


class Encoding(tf.keras.layers.Layer):
    """Maps observations with any outer shape to `[rows, features]`: an encoder, then dense layers.

    It can also be a stock network's `preprocessing_combiner`, which stock copies by its config.
    """

    def __init__(
        self, spec: Nest, encoder: LayerSource | None = None, sizes: Sequence[int] | None = ()
    ) -> None:
        super().__init__(autocast=False)
        structure = _graph.plain(tensor_spec.from_spec(spec))
        self._arguments = lambda: {"spec": structure, "encoder": encoder, "sizes": sizes}
        self.encoder = own_layer(encoder or FieldEncoder, structure, "encoder")
        if isinstance(self.encoder, FieldEncoder):
            # Checkpoints have the fields' variables at either path.
            self._fields = self.encoder._fields
        self._dense = _dense.dense_layers(sizes)

    def get_config(self) -> dict[str, Any]:
        return self._arguments()

    def call(self, observation: Nest) -> tf.Tensor:
        return self.project(self.encode(observation))

    def of_task(self, encoding: tf.Tensor) -> tf.Tensor:
        """Without the previous action and reward, where the encoder tells them apart."""
        history = self.encoder._history_width if isinstance(self.encoder, Encoder) else 0
        return encoding[:, : encoding.shape[1] - history]

    def project(self, encoding: tf.Tensor) -> tf.Tensor:
        return _dense.apply(self._dense, encoding)

    def encode(self, observation: Nest) -> tf.Tensor:
        spec = self._arguments()["spec"]
        leaves = _batching.leaves_for(observation, spec, exact=False)
        rows = [
            tf.reshape(leaf, [-1, *part.shape]) for leaf, part in zip(leaves, tf.nest.flatten(spec))
        ]
        features = self.encoder(tf.nest.pack_sequence_as(spec, rows))
        return checked_rows(features, rows[0], None, f"The encoder {type(self.encoder).__name__}")


def checked_rows(output: Any, inputs: tf.Tensor, width: int | None, source: str) -> tf.Tensor:
    """A user's layer's `output` as float32, if it has one row of `width` for each of `inputs`."""
    wanted = tf.TensorShape([inputs.shape[0], width])
    shape = output.shape if tf.is_tensor(output) else None
    if shape is None or shape.rank != 2 or not shape[1] or not shape.is_compatible_with(wanted):
        found = f"a {type(output).__name__}" if shape is None else f"the shape {shape}"
        raise ValueError(
            f"{source} must give one tensor [N, {width or 'features'}] of a known width for N "
            f"observations, but gave {found} for N = {inputs.shape[0]}. Flatten and join its "
            "outputs, and keep their first dimension."
        )
    return tf.cast(tf.ensure_shape(output, wanted), tf.float32)
