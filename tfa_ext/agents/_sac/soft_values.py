"""What SAC expects of its policy's actions: their value, and their entropy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.distributions.utils import SquashToSpecNormal
from tf_agents.specs import tensor_spec
from tf_agents.typing import types
from tf_agents.utils import common

from tfa_ext._system import _defaults
from tfa_ext._tf import _actions, _graph, _replicas
from tfa_ext.agents._on_policy.rollout import for_each_row
from tfa_ext.agents._sac.unrolled_critics import Scorer

Critics = Sequence[Scorer]


class Expectation(NamedTuple):
    """Under the policy, for `[B, L]` rows, in the units that the critics learn in."""

    # The `[K, B, L]` values of the lower of two critics.
    values: Callable[[Critics], tf.Tensor]
    # Those under the longest discount, with a gradient for the actor and none for the critics.
    for_actor: Callable[[Critics], tf.Tensor]
    entropy: tf.Tensor


def _exact(values: Callable[[Critics], tf.Tensor], entropy: tf.Tensor) -> Expectation:
    return Expectation(values, lambda critics: values(critics)[-1], entropy)


def expectation(
    distribution: types.Distribution, spec: types.TensorSpec, key: tf.Tensor
) -> Expectation:
    if spec.dtype.is_integer:
        return _over_all_actions(distribution, spec)
    return _over_a_sample(distribution, spec, key)


def _over_a_sample(
    distribution: types.Distribution, spec: types.TensorSpec, key: tf.Tensor
) -> Expectation:
    """From one draw of float actions for each row."""
    if isinstance(distribution, SquashToSpecNormal):
        actions, log_probability = squashed_sample(distribution, spec, key)
    else:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        actions = distribution.sample(seed=key + tf.stack([replica, 0]))
        log_probability = common.log_probability(distribution, actions, spec)
    fixed = tf.stop_gradient(actions)

    def values(critics: Critics) -> tf.Tensor:
        return tf.minimum(*[critic.score(fixed) for critic in critics])

    def for_actor(critics: Critics) -> tf.Tensor:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(fixed)
            value = values(critics)[-1]
        slope = tf.stop_gradient(tape.gradient(value, fixed))
        return tf.stop_gradient(value) + for_each_row(slope * (actions - fixed))

    return Expectation(values, for_actor, -tf.cast(log_probability, tf.float32))


def _over_all_actions(distribution: types.Distribution, spec: types.TensorSpec) -> Expectation:
    """As exact sums over discrete actions."""
    logits, sizes = _logits(distribution), _actions.sizes(spec)
    if len(sizes) > 1:
        return _over_all_parts(logits, sizes)
    log_policy = tf.nn.log_softmax(logits[:, :, 0] if logits.shape.rank == 4 else logits)
    policy = tf.exp(log_policy)

    def expected(critics: Critics) -> tf.Tensor:
        values = tf.minimum(*[critic.all for critic in critics])
        return tf.reduce_sum(policy * tf.stop_gradient(values), axis=-1)

    return _exact(expected, -tf.reduce_sum(policy * log_policy, axis=-1))


def _over_all_parts(logits: tf.Tensor, sizes: Any) -> Expectation:
    """Critics may share a value out among parts differently, so only whole values compare."""
    shape = [*_graph.dimensions(logits)[:2], len(sizes), max(sizes)]
    log_policy = tf.nn.log_softmax(tf.reshape(logits, shape))
    policy = tf.exp(log_policy)

    def expected(critic: Scorer) -> tf.Tensor:
        values = _actions.by_part(tf.stop_gradient(critic.all), sizes, 0.0)
        return tf.reduce_sum(policy * values, axis=[-2, -1]) / len(sizes)

    return _exact(
        lambda critics: tf.minimum(*map(expected, critics)),
        -tf.reduce_sum(policy * log_policy, axis=[-2, -1]),
    )


def share_left(distribution: types.Distribution, spec: types.TensorSpec) -> Any:
    """Of the most entropy, under each row's mask. More could never be reached."""
    legal = tf.cast(_logits(distribution) > _actions.EXCLUDED, tf.float32)
    most = for_each_row(tf.math.log(tf.reduce_sum(legal, axis=-1)))
    return most / (_actions.most_entropy(spec) or 1.0)


def _logits(distribution: types.Distribution) -> tf.Tensor:
    """Of a categorical, or of an `Independent` around one."""
    return getattr(distribution, "distribution", distribution).logits_parameter()


def squashed_sample(
    distribution: types.Distribution, spec: types.TensorSpec, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Actions, and their `[B, L]` log densities. Replicas draw what one device would."""
    normal = distribution.input_distribution
    mean, deviation = normal.mean(), normal.stddev()
    noise = _replicas.normal_like(mean, seed)
    raw = mean + deviation * noise
    centre, half_range = _actions.centre_and_half_range(spec)
    log_slope = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw)) + np.log(half_range)
    log_density = -0.5 * (noise**2 + math.log(2 * math.pi)) - tf.math.log(deviation) - log_slope
    return centre + half_range * tf.tanh(raw), for_each_row(log_density)


def default_entropy(spec: tensor_spec.BoundedTensorSpec) -> float:
    if spec.dtype.is_integer:
        return _defaults.RecurrentSac.entropy_share * _actions.most_entropy(spec)
    _, half_range = _actions.centre_and_half_range(spec)
    return float(np.sum(np.log(half_range) - 1))
