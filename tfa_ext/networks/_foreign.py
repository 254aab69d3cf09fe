"""Checks the networks that users bring, and resets those that ignore `step_type`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import Network
from tf_agents.specs import tensor_spec

from tfa_ext._tf import _graph
from tfa_ext._tf._graph import Nest
from tfa_ext.networks._masked import unmasked
from tfa_ext.networks._memory import MemoryNetwork
from tfa_ext.shapes._padding import FIRST, MID


def check_kind(**networks: object) -> None:
    """Each keyword is an argument of the caller's, which may be `None`."""
    for name, network in networks.items():
        if network is not None and not isinstance(network, Network):
            raise TypeError(
                f"{name} must be a TF-Agents Network, not a {type(network).__name__}. Wrap a Keras "
                f"model as {name}=Sequential([SquashedOuterWrapper(model, inner_rank=1)]), with "
                "those of tf_agents.networks and tf_agents.keras_layers. inner_rank is the number "
                "of an observation's axes."
            )


def resets(network: Network, input_spec: Nest) -> bool:
    """Whether a built network forgets its state at a FIRST row inside a sequence."""
    if isinstance(unmasked(network), MemoryNetwork) or not tf.nest.flatten(network.state_spec):
        return True
    with tf.init_scope():
        blank = tensor_spec.zero_spec_nest(network.state_spec, [1])
        two_pasts = tf.nest.map_structure(lambda s: tf.concat([s, tf.ones_like(s)], 0), blank)
        _, after = network(
            tensor_spec.zero_spec_nest(input_spec, [2, 2]),
            step_type=tf.constant([[MID, FIRST]] * 2),
            network_state=two_pasts,
        )
        return all(np.allclose(part[0], part[1], atol=1e-6) for part in tf.nest.flatten(after))


def check_resets(input_spec: Nest, **networks: Network) -> None:
    for name, network in networks.items():
        if not resets(network, input_spec):
            raise ValueError(
                f"{name} does not reset its state where step_type is FIRST, so training would "
                "carry memory from one episode into the next. Use a network of tfa_ext.networks, "
                "or one of TF-Agents' own, such as ActorDistributionRnnNetwork or ValueRnnNetwork."
            )


def unroll_with_resets(
    network: Callable[..., Any],
    observation: Nest,
    step_type: tf.Tensor,
    network_state: Nest,
    training: bool = False,
) -> tuple[tf.Tensor, Nest]:
    """Calls a network with one tensor for its output on `[B, T]` rows, a column at a time."""
    state_leaves = tf.nest.flatten(network_state)
    length = _graph.dimension(step_type, 1)

    def step(at: tf.Tensor, outputs: tf.TensorArray, state: list[tf.Tensor]) -> Any:
        rows, types = tf.nest.map_structure(lambda f: f[:, at][:, None], (observation, step_type))
        state = [_graph.where(tf.equal(types[:, 0], FIRST), 0, part) for part in state]
        output, after = network(
            rows,
            step_type=types,
            network_state=tf.nest.pack_sequence_as(network_state, state),
            training=training,
        )
        after = [tf.ensure_shape(new, old.shape) for new, old in zip(tf.nest.flatten(after), state)]
        return at + 1, outputs.write(at, output[:, 0]), after

    start = 0, tf.TensorArray(tf.float32, length), state_leaves
    _, outputs, state = tf.while_loop(
        lambda at, *_: at < length, step, start, maximum_iterations=length
    )
    values = tf.experimental.numpy.swapaxes(outputs.stack(), 0, 1)
    return values, tf.nest.pack_sequence_as(network_state, state)
