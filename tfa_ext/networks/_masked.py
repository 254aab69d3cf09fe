"""Runs networks on observations that hold a mask of legal actions."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.networks import network
from tf_agents.typing import types

from tfa_ext._tf import _actions, _graph
from tfa_ext._tf._graph import Nest

Splitter = Callable[[Nest], tuple[Nest, Any]]


def fitted(splitter: Splitter | None, whole_spec: Nest, input_spec: Nest) -> Splitter:
    """`splitter`, but a network that was built on the whole observation is shown the whole."""
    if splitter is None:
        return lambda observation: (observation, None)
    if _graph.plain(input_spec) == whole_spec:
        return lambda observation: (observation, splitter(observation)[1])
    return splitter


def masked(inner: Any, splitter: Splitter | None, spec: Nest, action_spec: Nest = None) -> Any:
    """`inner` as a network of whole observations. With `action_spec` it is an actor."""
    if splitter is None:
        return inner
    return _Masked(inner, fitted(splitter, spec, inner.input_tensor_spec), spec, action_spec)


def unmasked(outer: network.Network) -> network.Network:
    return outer.inner if isinstance(outer, _Masked) else outer


class _Masked(network.Network):
    """Gives illegal actions no probability, so that all that reads the distribution obeys."""

    def __init__(self, inner: Any, splitter: Splitter, spec: Nest, action_spec: Nest) -> None:
        super().__init__(spec, inner.state_spec, f"Masked{inner.name}")
        integers = [leaf for leaf in tf.nest.flatten(action_spec or ()) if leaf.dtype.is_integer]
        if action_spec is not None and len(integers) != 1:
            raise ValueError(f"A mask needs one array of integer actions, not {action_spec}.")
        inner.create_variables(splitter(spec)[0])
        self.inner = inner
        self._splitter = splitter
        self._sizes = _actions.sizes(integers[0]) if integers else ()

    def call(
        self,
        observation: Nest,
        step_type: types.NestedTensor | None = None,
        network_state: types.NestedTensor = (),
        training: bool = False,
    ) -> tuple[Any, Any]:
        seen, mask = self._splitter(observation)
        output, state = self.inner(
            seen, step_type=step_type, network_state=network_state, training=training
        )
        if self._sizes:
            output = tf.nest.map_structure(lambda part: restricted(part, mask, self._sizes), output)
        return output, state


def restricted(distribution: Any, mask: tf.Tensor, sizes: Sequence[int]) -> Any:
    if not distribution.dtype.is_integer:
        return distribution
    if isinstance(distribution, tfp.distributions.Independent):
        return distribution.copy(distribution=restricted(distribution.distribution, mask, sizes))
    logits = distribution.logits_parameter()
    legal = _actions.by_part(tf.cast(mask, tf.bool), sizes, False)
    # A final observation often allows nothing.
    legal |= ~tf.reduce_any(legal, axis=-1, keepdims=True)
    logits = tf.where(tf.reshape(legal, _graph.dimensions(logits)), logits, _actions.EXCLUDED)
    return tfp.distributions.Categorical(logits, dtype=distribution.dtype)
